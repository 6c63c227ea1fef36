"""ONNX Runtime's own operators, in the domain com.microsoft.

onnx has no schemas for them, so each decomposition states its attributes' defaults itself.
"""

from onnx_importer._ops.decomposition import defined_in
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

DECOMPOSITIONS = defined_in(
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
