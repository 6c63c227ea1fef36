"""Normalization, with the additions and lookups that are fused into it."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._ops.formulas.packing import merge_last, split_last
from onnx_importer._ops.formulas.quantization import dequantize
from onnx_importer._ops.formulas.statistics import normalized
from onnx_importer._ops.long_sums import LONG_SUM
from onnx_importer._rewrite import Builder, NodeView, Tensor, ms
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, canonicalization, decomposition


@decomposition(ms.SkipLayerNormalization)
def skip_layer_norm(
    b: Builder,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = _wide_sum(x, skip, bias)
    normal, mean, inverse = normalized(total, [-1], epsilon, centres=True)
    return [(normal.cast(x.dtype) * gamma).plus(beta), mean, inverse, total.cast(x.dtype)]


@decomposition(ms.SkipSimplifiedLayerNormalization)
def skip_rms_norm(
    b: Builder,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    total = _wide_sum(x, skip, bias)
    normal, mean, inverse = normalized(total, [-1], epsilon, centres=False)
    return [normal.cast(x.dtype) * gamma, mean, inverse, total.cast(x.dtype)]


def _wide_sum(first: Tensor, *others: Tensor | None) -> Tensor:
    """A sum that 16 bits cannot hold is normalized all the same."""
    return sum((term.promoted() for term in others if term is not None), first.promoted())


@decomposition(ms.SimplifiedLayerNormalization, neutral={"stash_type": [T.FLOAT]})
def rms_norm(
    b: Builder, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5
) -> Results:
    normal, _, inverse = normalized(x, range(x.axis(axis), x.rank), epsilon, centres=False)
    return [normal.cast(scale.dtype) * scale, inverse]


# mask_index_type only says whether the second result is wanted.
@decomposition(ms.EmbedLayerNormalization, neutral={"mask_index_type": (0, 1)})
def embed_layer_norm(
    b: Builder,
    input_ids: Tensor,  # [batch, length]
    segment_ids: Tensor | None,
    word_embedding: Tensor,
    position_embedding: Tensor,
    segment_embedding: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    position_ids: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> Results:
    positions = b.arange(input_ids.extent(1)) if position_ids is None else position_ids
    total = _wide_sum(word_embedding.take(input_ids, 0), position_embedding.take(positions, 0))
    if segment_ids is not None and segment_embedding is not None:
        total += segment_embedding.take(segment_ids, 0).promoted()
    normal = normalized(total, [-1], epsilon, centres=True).value
    return [
        normal.cast(gamma.dtype) * gamma + beta,
        _lengths(b, input_ids, mask),
        total.cast(gamma.dtype),
    ]


@decomposition(ms.QEmbedLayerNormalization)
def quantized_embed_layer_norm(
    b: Builder,
    input_ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    *parameters: Tensor | None,  # the scales of those five tables, and then their zero points
    epsilon: float = 1e-12,
) -> Results:
    def real(table: int, codes: Tensor) -> Tensor:
        return dequantize(codes, b.node.operand(8 + table), b.node.operand(13 + table))

    total = real(0, words.take(input_ids, 0))
    total += real(1, positions.take(b.arange(input_ids.extent(1)), 0))
    if segment_ids is not None and segments is not None:
        total += real(2, segments.take(segment_ids, 0))
    normal = normalized(total, [-1], epsilon, centres=True).value
    return [normal * real(3, gamma) + real(4, beta), _lengths(b, input_ids, mask)]


def _lengths(b: Builder, input_ids: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return b.full([input_ids.extent(0)], 0, T.INT32)
    return mask.equals(1).cast(T.INT32).reduce("Sum", [1], keep=False)


@decomposition(ms.GatedRMSNorm)
def gated_rms_norm(
    b: Builder,
    x: Tensor,  # [..., groups * features]
    scale: Tensor,  # [features]
    gate: Tensor,
    *,
    activation: str = "silu",
    epsilon: float = 1e-5,
) -> Tensor:
    if activation not in ("silu", "swish", "sigmoid"):
        raise unsupported(b.node, f"the activation {activation}")
    groups, wide = split_last(x.promoted(), max(scale.size(0), 1)), gate.promoted()
    normal = merge_last(normalized(groups, [-1], epsilon, centres=False).value * scale.promoted())
    opening = wide.apply("Sigmoid") if activation == "sigmoid" else wide * wide.apply("Sigmoid")
    return (normal * opening).cast(x.dtype)


@decomposition(ms.GroupNorm)
def channels_last_group_norm(
    b: Builder,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    *,
    groups: int,
    activation: int = 0,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Tensor:
    first = x.move_axis(-1, 1) if channels_last else x
    normal = normalized(first.reshape([x.extent(0), groups, -1]), [2], epsilon, centres=True).value
    gain, shift = (value.cast(x.dtype).along(1, x.rank) for value in (gamma, beta))
    result = normal.reshape(first.extents()) * gain + shift
    if activation:
        result *= result.apply("Sigmoid")
    return result.move_axis(1, -1) if channels_last else result


@canonicalization(
    ms.SkipSimplifiedLayerNormalization,
    when=lambda n: n.attr("epsilon") is None,
    wrong="the default of epsilon is taken to be 1e-5",
    since=1,
    in_place=True,
)
def skip_rms_norm_default(_: NodeView) -> dict[str, float]:
    return {"epsilon": 1e-12}


def _has_dynamic_features(n: NodeView) -> bool:
    return not all(isinstance(size, int) for size in n.x.shape[n.attr("axis", -1) :])


_PARTS = LONG_SUM | {"rms-norm-dynamic": _has_dynamic_features}
_SKIP_PARTS = _PARTS | {"skip-rms-norm-results": lambda n: len(n.outputs) > 1}
FORMS = [
    form(
        ms.SimplifiedLayerNormalization,
        axis=ANY,
        epsilon=ANY,
        stash_type=[None, T.FLOAT],
        results=1,
        apart=_PARTS,
    ),
    form(ms.SkipSimplifiedLayerNormalization, epsilon=ANY, apart=_SKIP_PARTS),
]
