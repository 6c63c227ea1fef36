"""The limits of torch-mlir's pipelines to TOSA and StableHLO, which the default ignores."""

from onnx_importer._targets import shared, torch_mlir
from onnx_importer._targets.dialects import both, stablehlo, tosa
from onnx_importer._targets.limit import Effect
from onnx_importer._targets.shared import between_nodes
from onnx_importer._targets.shared.element_types import CAST_TO_WIDE_UNSIGNED

# Neither dialect has an assertion, or needs ours: its own operators broadcast a dynamic size or
# refuse it, and a computed shape does not lower. Nor does it depend on IREE's passes.
_SHARED = [
    limit
    for limit in (*shared.LIMITS, *torch_mlir.LIMITS)
    if limit.effect is not Effect.UNCHECKED and limit not in between_nodes.LIMITS
]
# Its fix needs constants of the very types that TOSA lacks.
_SHARED_WITH_TOSA = [limit for limit in _SHARED if limit is not CAST_TO_WIDE_UNSIGNED]

# The shared fixes aim at linalg, so these come first. Warnings come last, for what is left.
TOSA = (*both.LIMITS, *tosa.LIMITS, *_SHARED_WITH_TOSA, *tosa.LAST, *both.LAST)
STABLEHLO = (*both.LIMITS, *stablehlo.LIMITS, *_SHARED, *both.LAST)
