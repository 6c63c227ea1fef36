"""Runs a compiler in a process of its own, since it may crash or hang."""

from __future__ import annotations

import re
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from onnx_importer._support.errors import OnnxImportError, one_line
from onnx_importer._support.orphans import ends_with_parent

_LOG_BYTES = 1 << 20  # a compiler may print the whole module after each error


class CompileError(OnnxImportError):
    """`node` is the ONNX node that the compiler blames, if the module has locations."""

    code = "compile-failed"
    node: str | None = None
    log = ""


def run_compiler(command: Sequence[str], module: Path, failure: str, timeout: float | None) -> None:
    with tempfile.TemporaryFile() as file:
        try:
            done = subprocess.run(
                command,
                stdout=file,
                stderr=file,
                check=False,
                timeout=timeout,
                preexec_fn=ends_with_parent(signal.SIGKILL),
            )
        except subprocess.TimeoutExpired:
            raise OnnxImportError(
                f"{failure}: it was still running after {timeout:.0f} s (see --timeout)",
                code="timed-out",
            ) from None
        file.seek(0)
        log = file.read(_LOG_BYTES).decode(errors="replace")
    if done.returncode:
        raise _error(failure, log.replace(str(module), ""), done.returncode)


def _error(failure: str, log: str, status: int) -> CompileError:
    if found := re.search(
        r"^(.*error:|LLVM ERROR:|.*Assertion|iree-compile: ).*", log, re.MULTILINE
    ):
        reason = found[0].removeprefix("<unknown>:0: ")
    elif status < 0:
        # The first frame below the signal handler's tells one crash from another.
        frame = re.search(r"^ *#\d+ \S+ (?!\(|.*Signals\.cpp).*?(\w+\.cpp)", log, re.MULTILINE)
        reason = f"it crashed ({signal.Signals(-status).name}{f' in {frame[1]}' if frame else ''})"
    else:
        reason = f"exit status {status}"
    location = re.match(r'error: loc\([^"]*"((?:[^"\\]|\\.)*)".*?\): ', reason)
    reason = reason[location.end() :] if location else reason
    error = CompileError(f"{failure}: {one_line(reason[:300])}")
    error.log = log
    if location:
        error.node = unescaped(location[1])
    return error


def unescaped(text: str) -> str:
    """Return what a string of MLIR's holds."""
    return re.sub(rb"\\(\\|..)", _unescape, text.encode()).decode(errors="replace")


def _unescape(found: re.Match[bytes]) -> bytes:
    return b"\\" if found[1] == b"\\" else bytes.fromhex(found[1].decode())
