"""Results on standard output, and messages and progress on stderr."""

from __future__ import annotations

import argparse
import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Any

from onnx_importer._support.diagnostics import Diagnostic
from onnx_importer._support.errors import os_errors, quote

_DELAY_SECONDS = 0.5  # quick work shows no bar


def say(message: str) -> None:
    if sys.stderr is not None:
        with contextlib.suppress(OSError):  # a closed stderr must not fail the import
            print(message, file=sys.stderr, flush=True)


def tell(result: str) -> None:
    """Print a result on standard output."""
    with os_errors("write standard output"):
        if sys.stdout is None or sys.stdout.closed:
            raise OSError("it is closed")
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        print(result.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def is_shown(diagnostic: Diagnostic, args: argparse.Namespace) -> bool:
    if diagnostic.severity == "note":
        return bool(args.verbose)
    if diagnostic.severity == "warning":
        # The error of --strict repeats those of the import.
        return not args.quiet and (not args.strict or diagnostic.code == "not-reached")
    return not args.quiet or bool(args.keep_temps)


def private_values(names: Sequence[str]) -> str:
    listed = ", ".join(map(quote, names))
    return f"These hold the model's own values, or ones made from them: {listed}"


class ProgressBar:
    """Appears only on a terminal, once the work has taken a while."""

    def __init__(self, label: str, unit: str, enabled: bool) -> None:
        self._settings: dict[str, Any] = {"desc": label, "unit": unit, "unit_scale": unit == "B"}
        self._enabled = enabled and sys.stderr is not None and sys.stderr.isatty()
        self._start: float | None = None
        self._bar: Any = None

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update(self, done: int, total: int) -> None:
        if not self._enabled:
            return
        if self._start is None:
            self._start = time.monotonic()
        if self._bar is not None:
            self._bar.update(done - self._bar.n)
        elif done < total and time.monotonic() - self._start > _DELAY_SECONDS:
            from tqdm import tqdm

            self._bar = tqdm(total=total, initial=done, leave=False, **self._settings)
        if done >= total:
            self.close()

    def close(self) -> None:
        """Clear the bar's line. A later update draws it again."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None
