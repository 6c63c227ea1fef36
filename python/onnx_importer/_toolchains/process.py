"""Runs a compiler in a process of its own, since it may crash."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from onnx_importer._reporting.errors import OnnxImportError, one_line


def run_compiler(command: Sequence[str], module: Path, failure: str, timeout: float | None) -> None:
    done = subprocess.run(command, capture_output=True, check=False, timeout=timeout)
    if done.returncode:
        log = done.stderr.decode(errors="replace")
        found = re.search(r"^(.*error:|LLVM ERROR:|.*Assertion).*", log, re.MULTILINE)
        reason = found[0].removeprefix(str(module)) if found else f"exit status {done.returncode}"
        raise OnnxImportError(f"{failure}: {one_line(reason[:300])}", code="compile-failed")
