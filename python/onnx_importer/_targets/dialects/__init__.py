"""The limits of torch-mlir's pipelines to TOSA and StableHLO, which the default ignores."""

from __future__ import annotations

from onnx_importer._targets import shared, torch_mlir
from onnx_importer._targets.dialects import both, stablehlo, tosa
from onnx_importer._targets.limit import Effect
from onnx_importer._targets.shared.element_types import CAST_TO_WIDE_UNSIGNED
from onnx_importer._targets.shared.reductions import RUN_TIME_AXES

# This one reads the axes off the result's declared shape, which another fix would hide.
_FIRST = [*both.LIMITS, RUN_TIME_AXES]
# Neither dialect has an assertion, or needs these: its own operators broadcast a dynamic size or
# refuse it, and a shape that is computed does not lower.
_SHARED = [
    limit
    for limit in (*shared.LIMITS, *torch_mlir.LIMITS)
    if limit not in _FIRST and limit.effect is not Effect.UNCHECKED
]
# Its fix needs constants of the very types that TOSA lacks.
_SHARED_WITH_TOSA = [limit for limit in _SHARED if limit is not CAST_TO_WIDE_UNSIGNED]

# The shared fixes aim at linalg, so these come first. Warnings come last, for what is left.
TOSA = (*_FIRST, *tosa.LIMITS, *_SHARED_WITH_TOSA, *tosa.LAST, *both.LAST)
STABLEHLO = (*_FIRST, *stablehlo.LIMITS, *_SHARED, *both.LAST)
