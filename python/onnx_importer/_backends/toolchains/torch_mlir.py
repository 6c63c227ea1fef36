"""Lowers a module with torch-mlir's own pipelines."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from onnx_importer._backends.toolchains.process import run_compiler

TO_TORCH = "torch-onnx-to-torch-backend-pipeline"
PIPELINES = {
    "linalg": "torch-backend-to-linalg-on-tensors-backend-pipeline",
    "tosa": "torch-backend-to-tosa-backend-pipeline",
    "stablehlo": "torch-backend-to-stablehlo-backend-pipeline",
}


def lower(
    module: Path,
    lowered: Path,
    target: str,
    timeout: float | None = None,
    form: Sequence[str] = ("--mlir-print-op-generic",),
) -> None:
    """Write it in the target's dialect, by default as generic text, which other builds read."""
    command = [_find_tool(), str(module), pipeline_flag(target), *form, "-o", str(lowered)]
    run_compiler(command, module, f"torch-mlir cannot lower the module to {target}", timeout)


def pipeline_flag(target: str) -> str:
    return f"--pass-pipeline=builtin.module({TO_TORCH},{PIPELINES[target]})"


def _find_tool() -> str:
    spec = find_spec("torch_mlir._mlir_libs")
    assert spec is not None
    assert spec.origin is not None
    return str(Path(spec.origin).with_name("torch-mlir-opt"))
