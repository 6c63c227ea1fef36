"""The limits of the conversion from ONNX, and of its lowerings, which every target has.

They were last seen in torch-mlir 20261001 and IREE 3.14. Each fix is right whatever other limits
its node meets, so the order only decides which form is preferred.
"""

from __future__ import annotations

from onnx_importer._targets.shared import (
    arithmetic,
    between_nodes,
    broadcasting,
    control_flow,
    convolutions,
    element_types,
    empty,
    generators,
    layout,
    long_sums,
    lowerings,
    microsoft,
    numerics,
    pools,
    quantization,
    recurrent,
    reductions,
    sampling,
    selection,
)

# Literal operands and decided branches come first, since they make other limits moot.
LIMITS = (
    *lowerings.BEFORE_OTHERS,
    *control_flow.LIMITS,
    *empty.LIMITS,
    *broadcasting.LIMITS,
    *element_types.LIMITS,
    *arithmetic.LIMITS,
    *selection.LIMITS,
    *generators.LIMITS,
    *layout.LIMITS,
    *numerics.LIMITS,
    *reductions.LIMITS,
    *long_sums.LIMITS,
    *between_nodes.LIMITS,
    *convolutions.LIMITS,
    *pools.LIMITS,
    *sampling.LIMITS,
    *recurrent.LIMITS,
    *quantization.LIMITS,
    *microsoft.LIMITS,
    *lowerings.AFTER_OTHERS,
)
