"""ONNX Runtime's normalization operators, in plain ONNX."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._legalize.rule import rejects
from onnx_importer._legalize.rules.contrib_basic import contrib, plus
from onnx_importer._legalize.rules.elementwise import at_least_float
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value
from onnx_importer._proto.schemas import MICROSOFT


def normalized(x: Value, axes: range, epsilon: float, centres: bool) -> tuple[Value, Value, Value]:
    """Return the normalized value, the mean and the inverse deviation."""
    wide = at_least_float(x)
    mean = wide.reduce("Mean", axes)
    centred = wide - mean if centres else wide
    inverse = 1 / ((centred * centred).reduce("Mean", axes) + epsilon).apply("Sqrt")
    return (centred * inverse).cast(x.dtype), mean, inverse


def _last_axis(x: Value) -> range:
    return range(x.rank - 1, x.rank)


@contrib("SkipLayerNormalization")
def _skip_layer_norm(n: Site) -> list[Value]:
    x, skip, gain, shift, bias = n.operands(5)
    total = plus(x + skip, bias)
    normal, mean, inverse = normalized(total, _last_axis(x), n.attr("epsilon", 1e-12), True)
    return [plus(normal * gain, shift), mean, inverse, total]


@rejects(
    "SkipSimplifiedLayerNormalization",
    "mix up the further results of SkipSimplifiedLayerNormalization",
    lambda n: len(n.outputs) > 1 or n.input(3),
    domain=MICROSOFT,
)
def _skip_rms_norm(n: Site) -> list[Value]:
    x, skip, gain, bias = n.operands(4)
    total = plus(x + skip, bias)
    normal, mean, inverse = normalized(total, _last_axis(x), n.attr("epsilon", 1e-12), False)
    return [normal * gain, mean, inverse, total]


@rejects(
    "SimplifiedLayerNormalization",
    "normalize only the last axis, with one result",
    lambda n: n.attr("axis", -1) % n.x.rank != n.x.rank - 1 or n.output(1),
    domain=MICROSOFT,
)
def _rms_norm(n: Site) -> list[Value]:
    axes = range(n.attr("axis", -1) % n.x.rank, n.x.rank)
    normal, _, inverse = normalized(n.x, axes, n.attr("epsilon", 1e-5), False)
    return [normal.cast(n.input(1).dtype) * n.input(1), inverse]


@contrib("EmbedLayerNormalization")
def _embed_layer_norm(n: Site) -> list[Value]:
    ids, segment_ids, words, positions, segments, gain, shift, mask, position_ids = n.operands(9)
    total = words.take(ids, 0) + positions.take(position_ids or n.arange(ids.extent(1)), 0)
    if segment_ids:
        total += segments.take(segment_ids, 0)
    normal, _, _ = normalized(total, _last_axis(total), n.attr("epsilon", 1e-12), True)
    if mask:
        lengths = mask.equals(1).cast(T.INT32).reduce("Sum", [1], keep=False)
    else:
        lengths = n.full([ids.extent(0)], 0, T.INT32)
    return [normal * gain + shift, lengths, total]


@contrib("GroupNorm")
def _group_norm(n: Site) -> Value:
    x, gain, shift = n.operands(3)
    is_last = n.attr("channels_last", 1)
    first = x.move_axis(-1, 1) if is_last else x
    groups = first.reshape([x.extent(0), n.attr("groups"), -1])
    normal, _, _ = normalized(groups, range(2, 3), n.attr("epsilon", 1e-5), True)
    gain, shift = (value.cast(x.dtype).along(1, x.rank) for value in (gain, shift))
    result = normal.reshape(first.extents()) * gain + shift
    if n.attr("activation", 0):
        result *= result.apply("Sigmoid")
    return result.move_axis(1, -1) if is_last else result


@contrib("MeanVarianceNormalization")
def _mean_variance_norm(n: Site) -> Value:
    axes = [axis for axis in range(n.x.rank) if axis != 1 or n.attr("across_channels", 0)]
    centred = n.x - n.x.reduce("Mean", axes)
    if not n.attr("normalize_variance", 1):
        return centred
    return centred / (centred * centred).reduce("Mean", axes).apply("Sqrt")
