"""Dependencies in the Make syntax that Ninja, CMake and Make read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from onnx_importer._reporting.errors import OnnxImportError, quote
from onnx_importer._settings.options import StrPath


def depfile_text(target: StrPath, dependencies: Iterable[StrPath]) -> bytes:
    lines = [f"{_escape(target)}:", *dict.fromkeys(f"  {_escape(path)}" for path in dependencies)]
    return os.fsencode(" \\\n".join(lines) + "\n")


def _escape(path: StrPath) -> str:
    text = os.fspath(path)
    # No escape makes these mere text to Make.
    if re.search(r"[\n\r;|]|\\$", text):
        raise OnnxImportError(
            f"a depfile cannot name {quote(path)}\nRename the file.", code="bad-output"
        )
    return re.sub(r"(\\*)([ \t#:])", r"\1\1\\\2", text).replace("$", "$$")
