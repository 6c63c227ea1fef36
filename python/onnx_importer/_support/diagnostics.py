"""The one list of diagnostics, which the API returns and the command line prints."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """Something the user may want to know about an import.

    A "warning" means that the result may not compile or may not be what was meant. An "info"
    is advice. A "note" records a repair or a rewrite; the command line shows it under -v.

    `code` is stable, while messages may be reworded. `nodes` has the names of all the ONNX nodes
    concerned, or of their first results if they have none. Neither takes part in comparisons.
    """

    severity: Literal["warning", "info", "note"]
    message: str
    code: str = field(default="", compare=False)
    nodes: tuple[str, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.severity}: {self.message}"


class Report:
    """Collects diagnostics, and passes them and the stage times on as they come."""

    def __init__(
        self,
        on_diagnostic: Callable[[Diagnostic], None] | None = None,
        on_stage: Callable[[str, float], None] | None = None,
    ) -> None:
        self._diagnostics: dict[Diagnostic, None] = {}
        self.seconds: dict[str, float] = {}  # of each stage, the first time
        self._on_diagnostic = on_diagnostic
        self._on_stage = on_stage

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return tuple(self._diagnostics)

    def warning(self, message: str, *, code: str, nodes: Iterable[str] = ()) -> None:
        self._add(Diagnostic("warning", message, code, tuple(dict.fromkeys(nodes))))

    def info(self, message: str, *, code: str, nodes: Iterable[str] = ()) -> None:
        self._add(Diagnostic("info", message, code, tuple(dict.fromkeys(nodes))))

    def note(self, message: str, *, code: str, nodes: Iterable[str] = ()) -> None:
        self._add(Diagnostic("note", message, code, tuple(dict.fromkeys(nodes))))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds.setdefault(name, seconds := time.perf_counter() - start)
        if self._on_stage is not None:
            self._on_stage(name, seconds)

    def _add(self, diagnostic: Diagnostic) -> None:
        if diagnostic in self._diagnostics:
            return
        self._diagnostics[diagnostic] = None
        if self._on_diagnostic is not None:
            self._on_diagnostic(diagnostic)
