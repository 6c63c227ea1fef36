"""The limits of torch-mlir's pipelines to TOSA and StableHLO, which the default ignores."""

from __future__ import annotations

from onnx_importer._targets import shared, torch_mlir
from onnx_importer._targets.dialects import both, stablehlo, tosa

# Its fix needs constants of the very types that TOSA lacks.
_SHARED_WITH_TOSA = [limit for limit in shared.LIMITS if limit.id != "cast-to-wide-unsigned"]

# The shared fixes aim at linalg, so these come first. Warnings come last, for what is left.
TOSA = (*both.LIMITS, *tosa.LIMITS, *_SHARED_WITH_TOSA, *torch_mlir.LIMITS, *tosa.LAST, *both.LAST)
STABLEHLO = (*both.LIMITS, *stablehlo.LIMITS, *shared.LIMITS, *torch_mlir.LIMITS, *both.LAST)
