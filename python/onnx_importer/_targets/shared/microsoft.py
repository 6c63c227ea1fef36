"""ONNX Runtime's own operators that have a lowering."""

from __future__ import annotations

from onnx_importer._builder import Operation
from onnx_importer._ops import operands
from onnx_importer._ops.microsoft import (
    fusions,
    group_query_attention,
    normalization,
    quantized,
    rotary_embedding,
)
from onnx_importer._proto.schemas import MICROSOFT
from onnx_importer._targets.limit import Effect, Limit, operators


def _rotates_whole_split_heads(n: Operation) -> bool:
    if n.attr("interleaved", 0) or n.attr("rotary_embedding_dim", 0) or n.attr("scale", 1) != 1:
        return False
    return n.x.rank == 4 and n.operand(1).rank == 2 and n.x.shape[-1] == 2 * n.operand(2).size(1)


def _scales_or_moves_batch(n: Operation) -> bool:
    return bool(n.attr("alpha", 1.0) != 1 or n.attr("transBatchA", 0) or n.attr("transBatchB", 0))


def _lacks_zero_point_or_is_transposed(n: Operation) -> bool:
    count = 8 if n.op_type in ("QLinearAdd", "QLinearMul") else 5
    return not all(map(n.has, range(count))) or n.attr("channels_last", 0) != 0


_QUANTIZED = """QLinearAdd QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul
    QLinearSigmoid"""

LIMITS = (
    Limit(
        id="fused-matmul-attributes",
        on=operators("FusedMatMul", MICROSOFT),
        effect=Effect.WRONG_NUMBERS,
        why="alpha and the batch transposes are ignored",
        when=_scales_or_moves_batch,
        fixes=[fusions.fused_matmul],
    ),
    Limit(
        id="rms-norm-results",
        on=operators("SimplifiedLayerNormalization", MICROSOFT),
        effect=Effect.FAILS,
        why="there can be only one result",
        when=lambda n: len(n.results) > 1,
        fixes=[normalization.rms_norm],
    ),
    Limit(
        id="qlinear-forms",
        on=operators(_QUANTIZED, MICROSOFT),
        effect=Effect.FAILS,
        why="every zero point is needed, and the channels must come first",
        when=_lacks_zero_point_or_is_transposed,
        fixes=[quantized.quantized_binary, quantized.quantized_unary],
    ),
    Limit(
        id="rotary-embedding-forms",
        on=operators("RotaryEmbedding", MICROSOFT),
        effect=Effect.WRONG_NUMBERS,
        why="only whole, split heads are rotated",
        when=lambda n: not _rotates_whole_split_heads(n),
        fixes=[rotary_embedding.rotary_embedding],
    ),
    Limit(
        id="group-query-attention-cache",
        on=operators("GroupQueryAttention", MICROSOFT),
        effect=Effect.WRONG_NUMBERS,
        why="the cache is mishandled",
        fixes=[group_query_attention.group_query_attention],
    ),
    Limit(
        id="leaky-relu-default",
        on=operators("QLinearLeakyRelu", MICROSOFT),
        effect=Effect.WRONG_NUMBERS,
        why="the default of alpha is taken to be 0",
        when=lambda n: n.attr("alpha") is None,
        fixes=[operands.with_attributes(alpha=0.01)],
    ),
    Limit(
        id="skip-rms-norm-default",
        on=operators("SkipSimplifiedLayerNormalization", MICROSOFT),
        effect=Effect.WRONG_NUMBERS,
        why="the default of epsilon is taken to be 1e-5",
        when=lambda n: n.attr("epsilon") is None,
        fixes=[operands.with_attributes(epsilon=1e-12)],
    ),
    Limit(
        id="rms-norm-dynamic",
        on=operators("SimplifiedLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT),
        effect=Effect.FAILS,
        why="the normalized sizes must be static",
        when=lambda n: not all(isinstance(size, int) for size in n.x.shape[n.attr("axis", -1) :]),
        fixes=[normalization.rms_norm, normalization.skip_rms_norm],
    ),
    Limit(
        id="fused-matmul-vector",
        on=operators("FusedMatMul", MICROSOFT),
        effect=Effect.FAILS,
        why="an operand cannot be a vector",
        when=lambda n: min(operand.rank for operand in n.operands) < 2,
        fixes=[fusions.fused_matmul],
    ),
)
