"""The standard's normalization operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto as T

from onnx_importer._ops.formulas.statistics import normalized
from onnx_importer._ops.formulas.windows import Taps
from onnx_importer._ops.long_sums import HALF_SUM, LONG_SUM
from onnx_importer._rewrite import Builder, Tensor, ms, op, product
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, needs_opset


@decomposition(op.InstanceNormalization)
def instance_norm_by_formula(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float
) -> Tensor:
    normal = normalized(x, range(2, x.rank), epsilon, centres=True).value
    return normal * scale.along(1, x.rank) + bias.along(1, x.rank)


@decomposition(op.LayerNormalization, neutral={"stash_type": ANY})
def layer_norm_by_formula(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float
) -> Results:
    normal, *statistics = normalized(x, range(x.axis(axis), x.rank), epsilon, centres=True)
    stashed = b.node.attr("stash_type", T.FLOAT)
    return [(normal * scale).plus(bias), *(item.cast(stashed) for item in statistics)]


@decomposition(op.BatchNormalization, since=14)
def batch_norm_by_formula(
    b: Builder, x: Tensor, *vectors: Tensor, epsilon: float, momentum: float, training_mode: int
) -> Results:
    scale, bias, *given = (vector.cast(x.promoted().dtype).along(1, x.rank) for vector in vectors)
    (mean, variance), axes = given, [0, *range(2, x.rank)]
    if training_mode:
        mean = x.promoted().reduce("Mean", axes)
        variance = ((x.promoted() - mean) * (x.promoted() - mean)).reduce("Mean", axes)
    result = (x.promoted() - mean) / (variance + epsilon).apply("Sqrt") * scale + bias
    pairs = zip(given, (mean, variance), strict=True)
    running = ((old * momentum + new * (1 - momentum)).reshape([-1]) for old, new in pairs)
    return [result.cast(x.dtype), *(item.cast(vectors[2].dtype) for item in running)]


@decomposition(op.MeanVarianceNormalization, ms.MeanVarianceNormalization)
def mean_variance_norm(
    b: Builder,
    x: Tensor,
    *,
    axes: Sequence[int] = (),
    across_channels: int = 0,
    normalize_variance: int = 1,
    epsilon: float = 1e-9,
) -> Tensor:
    axes = axes or [axis for axis in range(x.rank) if axis != 1 or across_channels]
    centred = x.promoted() - x.promoted().reduce("Mean", axes)
    deviation = (centred * centred).reduce("Mean", axes).apply("Sqrt") + epsilon
    return (centred / deviation if normalize_variance else centred).cast(x.dtype)


@decomposition(op.LpNormalization)
def lp_norm_guarded(b: Builder, x: Tensor, *, axis: int, p: int) -> Tensor:
    """A vector of zeros stays as it is."""
    if p not in (1, 2):
        raise unsupported(b.node, f"p = {p}")
    norm = x.promoted().reduce(f"L{p}", [axis])
    return (x.promoted() / norm.equals(0).where(1, norm)).cast(x.dtype)


@decomposition(op.GroupNormalization, since=21, neutral={"stash_type": ANY})
def group_norm_by_formula(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int
) -> Tensor:
    batch, channels, *rest = x.extents()
    grouped = x.reshape([batch, num_groups, product([channels // num_groups, *rest])])
    normal = normalized(grouped, [2], epsilon, centres=True).value.reshape(x.extents())
    return normal * scale.along(1, x.rank) + bias.along(1, x.rank)


@decomposition(op.LRN)
def lrn_by_gather(
    b: Builder, x: Tensor, *, alpha: float, beta: float, bias: float, size: int
) -> Tensor:
    wide, channels = x.promoted(), x.extent(1)
    places = b.arange(channels).unsqueeze(1) + (b.arange(size) - (size - 1) // 2)
    inside = places.clamp(0, channels - 1)
    is_real = places.equals(inside)
    sums = Taps(1, inside, is_real, is_real).reduce(wide * wide, "Sum", 0)
    return (wide / (sums * (alpha / size) + bias).apply("Pow", beta)).cast(x.dtype)


_NORMALIZING: dict[str, Any] = {"epsilon": ANY, "apart": LONG_SUM, "promote": True}
_OLD_FORM = needs_opset(
    "group-norm-old-form",
    op.GroupNormalization,
    21,
    fails="the scale and the bias need an entry for each channel",
)
FORMS = [
    form(op.BatchNormalization, epsilon=ANY, momentum=ANY, promote=True),
    form(
        op.BatchNormalization,
        name="batch-norm-training",
        training_mode=[1],
        momentum=ANY,
        **_NORMALIZING,
    ),
    form(op.LayerNormalization, axis=ANY, results=1, **_NORMALIZING),
    form(op.GroupNormalization, op.InstanceNormalization, num_groups=ANY, **_NORMALIZING),
    form(op.MeanVarianceNormalization, axes=ANY, apart=LONG_SUM, promote=True),
    form(op.LRN, alpha=ANY, beta=ANY, bias=ANY, size=ANY, apart=HALF_SUM, promote=True),
    form(op.LpNormalization, name="lp-norm-of-zero", axis=ANY, p=ANY),
]
RULES = [
    _OLD_FORM,
    instance_norm_by_formula,
    layer_norm_by_formula,
    batch_norm_by_formula,
    mean_variance_norm,
    lp_norm_guarded,
    group_norm_by_formula,
    lrn_by_gather,
]
