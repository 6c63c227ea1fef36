"""Lowers, compiles and runs a module with each target's own tools."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from onnx_importer._backends.targets import TARGETS
from onnx_importer._backends.toolchains import iree, torch_mlir
from onnx_importer._backends.toolchains.process import CompileError
from onnx_importer._ir.model import Model

__all__ = [
    "BASE_SECONDS",
    "CompileError",
    "compile_module",
    "iree",
    "time_allowed",
    "time_for_size",
    "torch_mlir",
]

BASE_SECONDS = 120.0


def time_allowed(model: Model, timeout: float | None) -> float:
    """Return the seconds after which a compile or a run has hung, unless the user has said."""
    if timeout is not None:
        return timeout
    nodes = sum(1 for _ in model.graph.walk())
    return BASE_SECONDS + time_for_size(nodes, model.constant_bytes)


def time_for_size(nodes: int, weight_bytes: int) -> float:
    return nodes + weight_bytes / 1e7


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
    iree.compile_module(module, binary, timeout, iree.compile_flags(flags, TARGETS[target]))
