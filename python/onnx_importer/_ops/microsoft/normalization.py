"""Normalization, with the additions and lookups that are fused into it."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import Results, decomposition, unsupported
from onnx_importer._ops.formulas.packing import merge_last, split_last
from onnx_importer._ops.formulas.quantization import dequantize
from onnx_importer._ops.formulas.statistics import normalized
from onnx_importer._proto.schemas import MICROSOFT


@decomposition("SkipLayerNormalization", domain=MICROSOFT)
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


@decomposition("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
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
    return sum((term.widened() for term in others if term is not None), first.widened())


@decomposition("SimplifiedLayerNormalization", domain=MICROSOFT, neutral={"stash_type": [T.FLOAT]})
def rms_norm(
    b: Builder, x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5
) -> Results:
    normal, _, inverse = normalized(x, range(x.axis(axis), x.rank), epsilon, centres=False)
    return [normal.cast(scale.dtype) * scale, inverse]


# mask_index_type only says whether the second result is wanted.
@decomposition("EmbedLayerNormalization", domain=MICROSOFT, neutral={"mask_index_type": (0, 1)})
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
        total += segment_embedding.take(segment_ids, 0).widened()
    normal = normalized(total, [-1], epsilon, centres=True).value
    return [
        normal.cast(gamma.dtype) * gamma + beta,
        _lengths(b, input_ids, mask),
        total.cast(gamma.dtype),
    ]


@decomposition("QEmbedLayerNormalization", domain=MICROSOFT)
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


@decomposition("GatedRMSNorm", domain=MICROSOFT)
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
    groups, wide = split_last(x.widened(), max(scale.size(0), 1)), gate.widened()
    normal = merge_last(normalized(groups, [-1], epsilon, centres=False).value * scale.widened())
    opening = wide.apply("Sigmoid") if activation == "sigmoid" else wide * wide.apply("Sigmoid")
    return (normal * opening).cast(x.dtype)


@decomposition("GroupNorm", domain=MICROSOFT)
def group_norm(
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


@decomposition("MeanVarianceNormalization", domain=MICROSOFT)
def mean_variance_norm(
    b: Builder, x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1
) -> Tensor:
    axes = [axis for axis in range(x.rank) if axis != 1 or across_channels]
    centred = x - x.reduce("Mean", axes)
    if not normalize_variance:
        return centred
    return centred / (centred * centred).reduce("Mean", axes).apply("Sqrt")
