"""Compiles many modules at once, each as a function of its own, which halves the time for each."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path

from onnx_importer._backends.toolchains import CompileError, iree
from onnx_importer._support.errors import OnnxImportError

_BASE_SECONDS, _SECONDS_PER_MODULE = 90, 3
_QUICKER = ("--mlir-disable-threading", "--iree-llvmcpu-debug-symbols=false")


def function_name(number: int) -> str:
    return f"f{number}_main"


def compile_all(
    modules: Mapping[int, str], directory: Path, flags: Sequence[str] = ()
) -> Iterator[tuple[list[int], Path | str]]:
    """Yield modules' numbers with their binary, which lasts until the next, or with why not."""
    if not modules:
        return
    source, binary = directory / "pack.mlir", directory / "pack.vmfb"
    text, ends = _packed(modules)
    source.write_text(text)
    seconds = _BASE_SECONDS + _SECONDS_PER_MODULE * len(modules)
    try:
        iree.compile_module(source, binary, seconds, [*_QUICKER, *flags])
    except OnnxImportError as error:
        if len(modules) == 1:
            yield list(modules), str(error).partition("module: ")[2]
            return
        for part in _split(list(modules), ends, error):
            yield from compile_all({number: modules[number] for number in part}, directory, flags)
    else:
        yield list(modules), binary


def _packed(modules: Mapping[int, str]) -> tuple[str, list[int]]:
    """Return one module, and the line after each one's part. Every name gets its number."""
    parts, resources = [], []
    for number, module in modules.items():
        body, _, data = module.partition("{-#")
        body = re.sub(r'(?m)^(module\b.*|"builtin\.module".*|\}.*)$', "", body)
        body = re.sub(r'(@|sym_name = "|dense_resource<|#(?=map|set))', rf"\1f{number}_", body)
        parts.append(body)
        resources += (f"f{number}_{entry}" for entry in re.findall(r'\S+: "0x\w*"', data))
    section = f"{{-# dialect_resources: {{ builtin: {{ {', '.join(resources)} }} }} #-}}"
    return "".join([*parts, section]), list(accumulate(text.count("\n") for text in parts))


def _split(numbers: list[int], ends: list[int], error: Exception) -> list[list[int]]:
    """Take out those that the errors point at. A hang points at none, and is costly to meet."""
    if not isinstance(error, CompileError):
        return [[number] for number in numbers]
    lines = re.findall(r"^:(\d+):\d+: error", error.log, re.MULTILINE)
    blamed = {numbers[min(bisect_right(ends, int(line) - 1), len(numbers) - 1)] for line in lines}
    blamed = blamed or set(map(int, re.findall(r"referenced by .*?\bf(\d+)", error.log)))
    rest = [number for number in numbers if number not in blamed]
    if len(rest) == len(numbers):
        return [numbers[start::3] for start in range(3)]
    return [*([number] for number in numbers if number in blamed), rest]
