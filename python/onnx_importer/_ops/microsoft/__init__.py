"""ONNX Runtime's own operators, in the domain com.microsoft.

onnx has no schemas for them, so each decomposition states its attributes' defaults itself.
"""

from onnx_importer._ops.microsoft import (
    activations,
    attention,
    block_quantized,
    experts,
    fusions,
    group_query_attention,
    legacy,
    linear_attention,
    normalization,
    quantized,
    recurrent,
    rotary_embedding,
    tensor_ops,
)
from onnx_importer._rewrite.rules import defined_in

_LOWERED = (activations, fusions, group_query_attention, normalization, quantized, rotary_embedding)
FORMS = [item for module in _LOWERED for item in module.FORMS]
RULES = defined_in(
    activations,
    attention,
    block_quantized,
    experts,
    fusions,
    group_query_attention,
    legacy,
    linear_attention,
    normalization,
    quantized,
    recurrent,
    rotary_embedding,
    tensor_ops,
)
