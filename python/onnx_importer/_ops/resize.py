"""Resize, one axis at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Extent, InvalidNodeError, Tensor
from onnx_importer._ops.decomposition import Results, decomposition, unsupported
from onnx_importer._ops.formulas.interpolation import cubic_weights


class Sampling(NamedTuple):
    """The attributes that say where each new element lies, and how it is interpolated."""

    antialias: int = 0
    coordinate_transformation_mode: str = "half_pixel"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    mode: str = "nearest"
    nearest_mode: str = "round_prefer_floor"


@decomposition("Resize")
def by_axis(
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
    result, outside = x if sampling.mode == "nearest" else x.widened(), []
    for position, (axis, (scale, length)) in enumerate(zip(axes, targets, strict=True)):
        keeps_size = x.shape[axis] != 0 and b.node.y.shape[axis] == x.shape[axis]
        if not is_crop and (scale.known == 1 or (keeps_size and stretches)):
            continue
        ends = (position, position + len(axes)) if is_crop else ()
        bounds = [] if roi is None else [roi.cast(T.FLOAT).take(index, 0) for index in ends]
        last = _real(b, x.extent(axis)) - 1
        source = _source_coordinates(b, sampling, length, scale, last, bounds)
        result = _sample(b, sampling, result, axis, source, scale)
        outside += [((source < 0) | (source > last)).along(axis, x.rank)] if is_crop else []
    for is_outside in outside:
        result = is_outside.where(extrapolation_value, result)
    return result.cast(x.dtype)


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
        rounding = sampling.nearest_mode
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
        is_up = rounding in ("ceil", "round_prefer_floor")
        nearest = (source + shift).apply("Ceil" if is_up else "Floor")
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


@decomposition("Resize")
def with_sizes(
    b: Builder, x: Tensor, roi: Tensor | None, scales: Tensor, **attributes: Any
) -> Results:
    """With whole scales, the sizes say the same."""
    factors = scales.known
    if factors is None or (factors % 1).any() or attributes.get("axes"):
        raise DeclinedError("its scales are not whole numbers")
    extents = [extent * int(factor) for extent, factor in zip(x.extents(), factors, strict=True)]
    return b.again(x, None, None, b.vector(extents), keep_aspect_ratio_policy=None)
