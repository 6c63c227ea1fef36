"""The standard's normalization operators."""

from __future__ import annotations

from onnx_importer._builder import Builder, Tensor, product
from onnx_importer._ops.decomposition import ANY_VALUE, Results, decomposition, unsupported
from onnx_importer._ops.formulas.statistics import normalized
from onnx_importer._ops.formulas.windows import Taps


@decomposition("InstanceNormalization")
def instance_norm(b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    normal = normalized(x, range(2, x.rank), epsilon, centres=True).value
    return normal * scale.along(1, x.rank) + bias.along(1, x.rank)


@decomposition("LayerNormalization RMSNormalization", neutral={"stash_type": ANY_VALUE})
def layer_norm(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float
) -> Results:
    centres = b.node.op_type == "LayerNormalization"
    normal, mean, inverse = normalized(x, range(x.axis(axis), x.rank), epsilon, centres=centres)
    return [(normal.cast(scale.dtype) * scale).plus(bias), mean, inverse]


@decomposition("LpNormalization")
def guarded_lp_norm(b: Builder, x: Tensor, *, axis: int, p: int) -> Tensor:
    """A vector of zeros stays as it is."""
    if p not in (1, 2):
        raise unsupported(b.node, f"p = {p}")
    norm = x.widened().reduce(f"L{p}", [axis])
    return (x.widened() / norm.equals(0).where(1, norm)).cast(x.dtype)


@decomposition("GroupNormalization", since=21, neutral={"stash_type": ANY_VALUE})
def group_norm(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int
) -> Tensor:
    batch, channels, *rest = x.extents()
    grouped = x.reshape([batch, num_groups, product([channels // num_groups, *rest])])
    normal = normalized(grouped, [2], epsilon, centres=True).value.reshape(x.extents())
    return normal * scale.along(1, x.rank) + bias.along(1, x.rank)


@decomposition("LRN")
def local_response_norm(
    b: Builder, x: Tensor, *, alpha: float, beta: float, bias: float, size: int
) -> Tensor:
    wide, channels = x.widened(), x.extent(1)
    places = b.arange(channels).unsqueeze(1) + (b.arange(size) - (size - 1) // 2)
    inside = places.clamp(0, channels - 1)
    is_real = places.equals(inside)
    sums = Taps(1, inside, is_real, is_real).reduce(wide * wide, "Sum", 0)
    return (wide / (sums * (alpha / size) + bias).apply("Pow", beta)).cast(x.dtype)
