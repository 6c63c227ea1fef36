"""Resize, one axis at a time, for the forms that its lowering lacks."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto as T

from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.rules.elementwise import at_least_float
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Size, Value
from onnx_importer._tensors.dtypes import DTYPES

_LOWERED_TRANSFORMS = {
    "nearest": ("asymmetric", "half_pixel"),
    "linear": (
        "asymmetric",
        "half_pixel",
        "align_corners",
        "pytorch_half_pixel",
        "half_pixel_symmetric",
    ),
    "cubic": ("asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel"),
}
_LOWERED_RANKS = {"nearest": (3, 4, 5), "linear": (4,), "cubic": (4,)}


def _transform(n: Site) -> str:
    return str(n.attr("coordinate_transformation_mode", "half_pixel"))


def _is_rejected(n: Site) -> bool:
    mode, scales = n.attr("mode", "nearest"), n.input(2).known
    leading = zip(n.x.shape[:2], n.y.shape[:2], strict=True)
    return n.model.opset > 10 and bool(
        any(
            n.attr(name) for name in ("axes", "antialias", "exclude_outside", "extrapolation_value")
        )
        or _transform(n) not in _LOWERED_TRANSFORMS.get(mode, ())
        or n.x.rank not in _LOWERED_RANKS[mode]
        or (mode == "cubic" and n.attr("cubic_coeff_a", -0.75) != -0.75)
        or (mode != "nearest" and not DTYPES[n.x.dtype].is_float)
        or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in leading)
        or (scales is not None and (scales[:2] != 1).any())
    )


def _keeps_aspect(n: Site) -> bool:
    return bool(n.attr("keep_aspect_ratio_policy", "stretch") != "stretch")


def _by_axis(n: Site) -> Value:
    x, roi, _, sizes = n.operands(4)
    axes = [axis % x.rank for axis in n.attr("axes") or range(x.rank)]
    is_crop = _transform(n) == "tf_crop_and_resize"
    result = x if n.attr("mode", "nearest") == "nearest" else at_least_float(x)
    outside = []
    for position, (axis, (scale, length)) in enumerate(zip(axes, _targets(n, axes), strict=True)):
        keeps_size = bool(x.shape[axis]) and n.y.shape[axis] == x.shape[axis]
        is_unscaled = scale.known == 1 or (keeps_size and sizes and not _keeps_aspect(n))
        if is_unscaled and not is_crop:
            continue
        bounds = [roi.cast(T.FLOAT).take(i, 0) for i in (position, position + len(axes)) if is_crop]
        last = _real(n, x.extent(axis)) - 1
        source = _source_coordinates(n, length, scale, last, bounds)
        result = _sample(n, result, axis, source, scale)
        outside += [((source < 0) | (source > last)).along(axis, x.rank)] if is_crop else []
    for is_outside in outside:
        result = is_outside.where(n.attr("extrapolation_value", 0.0), result)
    return result.cast(x.dtype)


_rejected = rejects("Resize", "lack this form of Resize", _is_rejected)(_by_axis)
_miscomputed = miscomputes("Resize", "ignore Resize's aspect ratio policy", _keeps_aspect)(_by_axis)


def _real(n: Site, size: Size) -> Value:
    return size.cast(T.FLOAT) if isinstance(size, Value) else n.const(size, T.FLOAT)


def _entry(vector: Value, index: int) -> Value:
    return vector.take(index, 0) if vector.known is None else vector.like(vector.known[index])


def _targets(n: Site, axes: list[int]) -> list[tuple[Value, Size]]:
    """Return the scale and the new length of each axis."""
    _, _, scales, sizes = n.operands(4)
    old = [_real(n, n.x.extent(axis)) for axis in axes]
    policy = n.attr("keep_aspect_ratio_policy", "stretch")
    if not sizes:
        factors = [_entry(scales, i) for i in range(len(axes))]
        lengths = [(size * factor).cast(T.INT64) for size, factor in zip(old, factors, strict=True)]
    else:
        lengths = [_entry(sizes, i) for i in range(len(axes))]
        factors = [new.cast(T.FLOAT) / size for new, size in zip(lengths, old, strict=True)]
        if policy != "stretch":
            factors = [n.op("Min" if policy == "not_larger" else "Max", *factors)] * len(axes)
            lengths = [(size * factors[0] + 0.5).cast(T.INT64) for size in old]
    static = [n.y.shape[axis] for axis in axes]
    return [
        (factor, known if isinstance(known, int) else length)
        for factor, known, length in zip(factors, static, lengths, strict=True)
    ]


def _source_coordinates(
    n: Site, length: Size, scale: Value, last: Value, roi: list[Value]
) -> Value:
    target, count = n.arange(length).cast(T.FLOAT), _real(n, length)
    gaps = (count - 1).apply("Max", 1)
    match _transform(n):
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
    raise CannotRewriteError


def _sample(n: Site, x: Value, axis: int, source: Value, scale: Value) -> Value:
    mode, size = n.attr("mode", "nearest"), x.extent(axis)
    if mode == "nearest":
        rounding = n.attr("nearest_mode", "round_prefer_floor")
        shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0)
        is_up = rounding in ("ceil", "round_prefer_floor")
        nearest = (source + shift).apply("Ceil" if is_up else "Floor")
        return x.take(nearest.cast(T.INT64).clamp(0, size - 1), axis)

    # Each new element is a weighted sum of a few taps. Antialiasing stretches the filter.
    radius = 1 if mode == "linear" else 2
    stretch = scale.apply("Min", 1) if n.attr("antialias", 0) else scale.like(1)
    reach: Size = (radius / stretch).apply("Ceil").cast(T.INT64) if n.attr("antialias") else radius
    if isinstance(reach, Value) and reach.known is not None:
        reach = int(np.asarray(reach.known).item())
    taps = source.apply("Floor").cast(T.INT64).unsqueeze(1) + (n.arange(reach * 2) - (reach - 1))
    distance = ((taps.cast(T.FLOAT) - source.unsqueeze(1)) * stretch).apply("Abs")
    if mode == "linear":
        weights = (1 - distance).apply("Relu")
    else:
        weights = cubic_weights(distance, n.attr("cubic_coeff_a", -0.75))
    inside = taps.clamp(0, size - 1)
    if n.attr("exclude_outside", 0):
        weights = taps.equals(inside).where(weights, 0)
    if n.attr("exclude_outside", 0) or n.attr("antialias", 0):
        weights = weights / weights.reduce("Sum", [1])
    weights = weights.cast(x.dtype).unsqueeze(*range(2, x.rank + 1 - axis))
    return (x.take(inside, axis) * weights).reduce("Sum", [axis + 1], keep=False)


def cubic_weights(distance: Value, a: float) -> Value:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return (distance < 1).where(near, (distance < 2).where(far, 0))
