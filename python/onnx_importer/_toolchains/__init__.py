"""Lowers, compiles and runs a module with each target's own tools."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from onnx_importer._toolchains import iree, torch_mlir
from onnx_importer._toolchains.process import CompileError

__all__ = ["CompileError", "compile_module", "iree", "torch_mlir"]


def compile_module(
    target: str | None,
    module: Path,
    binary: Path,
    timeout: float | None = None,
    flags: Sequence[str] = (),
) -> None:
    """Make a binary for `iree.run_module`. IREE finishes what torch-mlir's pipelines begin."""
    if target in torch_mlir.PIPELINES:
        lowered = binary.with_suffix(f".{target}.mlir")
        torch_mlir.lower(module, lowered, target, timeout)
        module = lowered
    iree.compile_module(module, binary, timeout, flags)
