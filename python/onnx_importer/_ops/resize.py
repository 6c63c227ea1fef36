"""Resize, one axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto as T

from onnx_importer._ir.tensors.arrays import numpy_dtype
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ops.formulas.interpolation import cubic_weights
from onnx_importer._rewrite import (
    Builder,
    DeclinedError,
    Extent,
    InvalidNodeError,
    NodeView,
    Tensor,
    op,
)
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, needs_opset
from onnx_importer._rewrite.view import is_float


class Sampling(NamedTuple):
    """The attributes that say where each new element lies, and how it is interpolated."""

    antialias: int = 0
    coordinate_transformation_mode: str = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    mode: str = "nearest"
    nearest_mode: str = "round_prefer_floor"


@decomposition(op.Resize)
def resize_by_axis(
    b: Builder,
    x: Tensor,
    roi: Tensor | None,
    scales: Tensor | None,
    sizes: Tensor | None,
    *,
    sampling: Sampling,
    extrapolation_value: float,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    if sampling.mode not in ("nearest", "linear", "cubic"):
        raise unsupported(b.node, f"the mode {sampling.mode}")
    is_crop = sampling.coordinate_transformation_mode == "tf_crop_and_resize"
    if is_crop and roi is None:
        raise InvalidNodeError("it lacks the operand roi")
    axes = list(map(x.axis, axes or range(x.rank)))
    sizes = None if sizes is None or sizes.shape == (0,) else sizes
    stretches = sizes is not None and keep_aspect_ratio_policy == "stretch"
    targets = _targets(b, x, axes, scales, sizes, keep_aspect_ratio_policy)
    is_copy = None if is_crop or sizes is not None else _is_copy(b, x, axes, targets)
    result, outside = x if sampling.mode == "nearest" else x.promoted(), []
    for position, (axis, (scale, length)) in enumerate(zip(axes, targets, strict=True)):
        keeps_size = x.shape[axis] != 0 and b.node.y.shape[axis] == x.shape[axis]
        if not is_crop and (scale.known == 1 or (keeps_size and stretches)):
            continue
        ends = (position, position + len(axes)) if is_crop else ()
        bounds = [] if roi is None else [roi.cast(T.FLOAT).take(index, 0) for index in ends]
        last = _real(b, x.extent(axis)) - 1
        source = _source_coordinates(b, sampling, length, scale, last, bounds)
        if is_copy is not None:
            source = is_copy.where(b.arange(length).cast(T.FLOAT), source)
        result = _sample(b, sampling, result, axis, source, scale)
        outside += [((source < 0) | (source > last)).along(axis, x.rank)] if is_crop else []
    for is_outside in outside:
        result = is_outside.where(extrapolation_value, result)
    if result.dtype != x.dtype and DTYPES[x.dtype].is_integer:
        limits = np.iinfo(numpy_dtype(x.dtype))
        result = (result + 0.5).apply("Floor") if sampling.antialias else result
        result = result.clamp(limits.min, limits.max) if limits.bits < 32 else result
    return result.cast(x.dtype)


def _is_copy(
    b: Builder, x: Tensor, axes: Sequence[int], targets: list[tuple[Tensor, Extent]]
) -> Tensor | None:
    """ONNX Runtime copies the data if no size changes, though a scale may be over 1."""
    known = [float(scale.known) for scale, _ in targets if scale.known is not None]
    if any(not 1 <= scale < 2 for scale in known) or known == [1] * len(targets):
        return None
    pairs = zip(axes, targets, strict=True)
    same = [b.as_tensor(length).equals(x.extent(axis)) for axis, (_, length) in pairs]
    is_copy: Tensor = reduce(Tensor.__and__, same)
    return None if is_copy.known is not None and not is_copy.known else is_copy


def _real(b: Builder, extent: Extent) -> Tensor:
    return extent.cast(T.FLOAT) if isinstance(extent, Tensor) else b.const(extent, T.FLOAT)


def _targets(
    b: Builder,
    x: Tensor,
    axes: Sequence[int],
    scales: Tensor | None,
    sizes: Tensor | None,
    policy: str,
) -> list[tuple[Tensor, Extent]]:
    """Return the scale and the new length of each axis."""
    old = [_real(b, x.extent(axis)) for axis in axes]
    if sizes is not None:
        lengths = [sizes.entry(i) for i in range(len(axes))]
        factors = [new.cast(T.FLOAT) / size for new, size in zip(lengths, old, strict=True)]
        if policy != "stretch":
            factors = [b.op("Min" if policy == "not_larger" else "Max", *factors)] * len(axes)
            lengths = [(size * factors[0] + 0.5).cast(T.INT64) for size in old]
    elif scales is not None:
        factors = [scales.entry(i) for i in range(len(axes))]
        lengths = [(size * factor).cast(T.INT64) for size, factor in zip(old, factors, strict=True)]
    else:
        raise InvalidNodeError("it has neither scales nor sizes")
    static = [b.node.y.shape[axis] for axis in axes]
    return [
        (factor, known if isinstance(known, int) else length)
        for factor, known, length in zip(factors, static, lengths, strict=True)
    ]


def _source_coordinates(
    b: Builder, sampling: Sampling, length: Extent, scale: Tensor, last: Tensor, roi: list[Tensor]
) -> Tensor:
    target, count = b.arange(length).cast(T.FLOAT), _real(b, length)
    gaps = (count - 1).apply("Max", 1)
    match sampling.coordinate_transformation_mode:
        case "asymmetric":
            return target / scale
        case "half_pixel":
            return (target + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (target + 0.5) / scale
        case "pytorch_half_pixel":
            return ((target + 0.5) / scale - 0.5) * (count > 1).cast(T.FLOAT)
        case "half_pixel_symmetric":
            return (last + 1 - count / scale) / 2 + (target + 0.5) / scale - 0.5
        case "align_corners":
            return target * last / gaps
        case "tf_crop_and_resize":
            steps = target + (count < 2).cast(T.FLOAT) / 2
            return roi[0] * last + steps * (roi[1] - roi[0]) * last / gaps
    raise unsupported(b.node, sampling.coordinate_transformation_mode)


def _sample(
    b: Builder, sampling: Sampling, x: Tensor, axis: int, source: Tensor, scale: Tensor
) -> Tensor:
    size = x.extent(axis)
    if sampling.mode == "nearest":
        rounding, nearest = sampling.nearest_mode, source.apply("Floor")
        # The least fraction that rounds up. ONNX Runtime takes one within 1e-6 of a half for a tie.
        least = {"round_prefer_floor": 0.5 + 1e-6, "round_prefer_ceil": 0.5 - 1e-6, "ceil": 0}
        if rounding in least:
            nearest = (source - nearest > least[rounding]).where(nearest + 1, nearest)
        return x.take(nearest.cast(T.INT64).clamp(0, size - 1), axis)

    # Each new element is a weighted sum of a few taps. Antialiasing stretches the filter.
    reach: Extent = 1 if sampling.mode == "linear" else 2
    stretch = scale.apply("Min", 1) if sampling.antialias else scale.like(1)
    if sampling.antialias:
        stretched = (reach / stretch).apply("Ceil").cast(T.INT64)
        reach = stretched.as_int() if stretched.is_known else stretched
    taps = source.apply("Floor").cast(T.INT64).unsqueeze(1) + (b.arange(reach * 2) - (reach - 1))
    distance = ((taps.cast(T.FLOAT) - source.unsqueeze(1)) * stretch).apply("Abs")
    if sampling.mode == "linear":
        weights = (1 - distance).apply("Relu")
    else:
        weights = cubic_weights(distance, sampling.cubic_coeff_a)
    inside = taps.clamp(0, size - 1)
    if sampling.exclude_outside:
        weights = taps.equals(inside).where(weights, 0)
    if sampling.exclude_outside or sampling.antialias:
        weights = weights / weights.reduce("Sum", [1])
    weights = weights.cast(x.dtype).unsqueeze(*range(2, x.rank + 1 - axis))
    return (x.take(inside, axis) * weights).reduce("Sum", [axis + 1], keep=False)


def _has_dynamic_scaled_size(n: NodeView) -> bool:
    return not n.has(3) and not n.y.is_static


@decomposition(op.Resize, when=_has_dynamic_scaled_size)
def resize_with_sizes(
    b: Builder, x: Tensor, roi: Tensor | None, scales: Tensor, **attributes: Any
) -> Results:
    """With whole scales, the sizes say the same."""
    factors = scales.known
    if factors is None or (factors % 1).any() or attributes.get("axes"):
        raise DeclinedError("its scales are not whole numbers")
    extents = [extent * int(factor) for extent, factor in zip(x.extents(), factors, strict=True)]
    result: Tensor = b.same_op(x, None, None, b.vector(extents), keep_aspect_ratio_policy=None)[0]
    if not b.is_legal(result):
        raise DeclinedError("sizes do no better")
    return result


def _keeps_batch_and_channels(n: NodeView) -> bool:
    scales = n.operand(2).known if n.has(2) else None
    if scales is not None and scales.size:
        return bool((scales[:2] == 1).all())
    return None not in n.x.shape[:2] and n.x.shape[:2] == n.y.shape[:2]


def _rounds_size_otherwise(n: NodeView) -> bool:
    if n.has(3) or not (n.x.is_static and n.y.is_static):
        return False
    lengths = zip(n.x.sizes, n.operand(2).array().tolist(), n.y.sizes, strict=False)
    return n.x.sizes == n.y.sizes or any(int(old * scale) != new for old, scale, new in lengths)


_PARTS = {
    "resize-dynamic-scales": _has_dynamic_scaled_size,
    "resize-rounded-size": _rounds_size_otherwise,
}
_OF_IMAGES: dict[str, Any] = {
    "where": _keeps_batch_and_channels,
    "apart": _PARTS,
    "promote": is_float,
}
_SMOOTH: dict[str, Any] = _OF_IMAGES | {
    "coordinate_transformation_mode": [
        "asymmetric",
        "half_pixel",
        "align_corners",
        "pytorch_half_pixel",
    ],
    "nearest_mode": ANY,
    "ranks": [4],
}
_OLD_FORM = needs_opset(
    "upsample-old-form", op.Upsample, 11, wrong="the samples lie elsewhere than in a Resize"
)
FORMS = [
    form(
        op.Resize,
        name="resize-nearest",
        coordinate_transformation_mode=["asymmetric"],
        cubic_coeff_a=ANY,
        nearest_mode=["floor"],
        ranks=[3, 4, 5],
        **_OF_IMAGES,
    ),
    form(op.Resize, name="resize-linear", mode=["linear"], cubic_coeff_a=ANY, **_SMOOTH),
    form(op.Resize, name="resize-cubic", mode=["cubic"], **_SMOOTH),
]
RULES = [_OLD_FORM, resize_with_sizes, resize_by_axis]
