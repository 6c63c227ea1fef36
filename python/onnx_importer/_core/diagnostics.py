"""The one list of diagnostics, which the API returns and the command line prints."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Diagnostic:
    """Something the user may want to know about an import.

    A "warning" means that the result may not compile or may not be what was meant. An "info"
    is advice. A "note" records a repair or a rewrite; the command line shows it under -v.
    """

    severity: Literal["warning", "info", "note"]
    message: str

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
        self._on_diagnostic = on_diagnostic
        self._on_stage = on_stage

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return tuple(self._diagnostics)

    def warning(self, message: str) -> None:
        self._add(Diagnostic("warning", message))

    def info(self, message: str) -> None:
        self._add(Diagnostic("info", message))

    def note(self, message: str) -> None:
        self._add(Diagnostic("note", message))

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        if self._on_stage is not None:
            self._on_stage(name, time.perf_counter() - start)

    def _add(self, diagnostic: Diagnostic) -> None:
        if diagnostic in self._diagnostics:
            return
        self._diagnostics[diagnostic] = None
        if self._on_diagnostic is not None:
            self._on_diagnostic(diagnostic)
