"""The limits of torch-mlir's pipelines to TOSA and StableHLO, which the default ignores."""

from __future__ import annotations

from onnx_importer._targets import shared, torch_mlir
from onnx_importer._targets.dialects import both, stablehlo, tosa

# The shared fixes aim at linalg, so these come first. Warnings come last, for what is left.
TOSA = (*both.LIMITS, *tosa.LIMITS, *shared.LIMITS, *torch_mlir.LIMITS, *tosa.LAST, *both.LAST)
STABLEHLO = (*both.LIMITS, *stablehlo.LIMITS, *shared.LIMITS, *torch_mlir.LIMITS, *both.LAST)
