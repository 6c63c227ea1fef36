"""Dependencies in the Make syntax that Ninja, CMake and Make read."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator

from onnx_importer._support.errors import OnnxImportError, quote
from onnx_importer._support.options import StrPath

# What each tool misreads, where the escape that it wants would mislead the other.
_NINJA_MISREADS = r"""[\x00-\x1f\x7f*?"'&<>^`]|\\[$:]"""
_MAKE_MISREADS = r"[*?\[]|\(.*\)$|^~"
_MAKE_MISREADS_IN_TARGET = rf"{_MAKE_MISREADS}|[=%\t]"


def depfile_text(target: StrPath, dependencies: Iterable[str]) -> bytes:
    # Make takes "target: a=b" for an assignment, but not if another name comes first.
    names = sorted(dict.fromkeys(dependencies), key=lambda name: "=" in name)
    if names and "=" in names[0]:
        names.insert(0, __file__)
    lines = [f"{_escape(target)}:", *(f"  {_escape(name)}" for name in names)]
    return os.fsencode(" \\\n".join(lines) + "\n")


def misread_names(target: StrPath, dependencies: Iterable[str]) -> Iterator[str]:
    """Yield a message for each name that one of the tools may get wrong."""
    make_patterns = dict.fromkeys(dependencies, _MAKE_MISREADS)
    for name, for_make in {**make_patterns, os.fspath(target): _MAKE_MISREADS_IN_TARGET}.items():
        patterns = {"Make": for_make, "Ninja": _NINJA_MISREADS}
        if tools := [tool for tool, pattern in patterns.items() if re.search(pattern, name)]:
            yield (
                f"{' and '.join(tools)} may misread {quote(name)} in the depfile, and then always "
                "or never rebuild; rename it"
            )


def _escape(path: StrPath) -> str:
    text = os.fspath(path)
    # No escape makes these mere text to Make.
    if re.search(r"[\n\r;|]|\\$", text):
        raise OnnxImportError(
            f"a depfile cannot name {quote(path)}\nRename the file.", code="bad-output"
        )
    return re.sub(r"(\\*)([ \t#:])", r"\1\1\\\2", text).replace("$", "$$")
