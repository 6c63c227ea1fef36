"""Operators that sample an image at places which an operand gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.formulas.windows import WINDOWS, Geometry
from onnx_importer._rewrite import Builder, Extent, Tensor, op, product
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition


class _Bins(NamedTuple):
    """The samples of each region along one axis. Each tensor is [regions, bins, samples]."""

    neighbours: list[tuple[Tensor, Tensor]]  # the positions and weights, below and above
    is_real: Tensor  # else the region has fewer samples than the largest


@decomposition(op.RoiAlign, since=16)
def roi_align_by_gather(
    b: Builder,
    x: Tensor,  # [batch, channels, height, width]
    rois: Tensor,  # [regions, 4]: left, top, right, bottom
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Tensor:
    is_centred = coordinate_transformation_mode == "half_pixel"
    corners = rois.promoted() * spatial_scale - (0.5 if is_centred else 0)
    rows, columns = (
        _bins(b, corners, first, bins, x.extent(axis), sampling_ratio, is_centred)
        for first, bins, axis in ((1, output_height, 2), (0, output_width, 3))
    )
    pixels = x.promoted().transpose([0, 2, 3, 1]).reshape([-1, x.extent(1)])
    images = batch_indices.unsqueeze(1, 2) * x.extent(2)
    # Each term is [regions, bins, samples, bins, samples, channels].
    terms = [
        pixels.take(((images + row) * x.extent(3)).unsqueeze(3, 4) + column.unsqueeze(1, 2), 0)
        * (row_weight.unsqueeze(3, 4) * column_weight.unsqueeze(1, 2)).unsqueeze(5)
        for row, row_weight in rows.neighbours
        for column, column_weight in columns.neighbours
    ]
    is_real = (rows.is_real.unsqueeze(3, 4) & columns.is_real.unsqueeze(1, 2)).unsqueeze(5)
    if mode == "max":  # as in ONNX Runtime, of the weighted neighbours and not of their sums
        result = is_real.where(b.op("Max", *terms), -math.inf).reduce("Max", [2, 4], keep=False)
        result = (result > -math.inf).where(result, 0)
    else:
        total = (
            is_real.where(sum(terms[1:], terms[0]), 0).reduce("Sum", [2, 4], keep=False).vouched()
        )
        count = is_real.cast(total.dtype).reduce("Sum", [2, 4], keep=False).vouched()
        result = total / count.apply("Max", 1)
    return result.transpose([0, 3, 1, 2]).cast(x.dtype)


def _bins(
    b: Builder, corners: Tensor, first: int, bins: int, size: Extent, ratio: int, is_centred: bool
) -> _Bins:
    start, end = (corners.take(index, 1).unsqueeze(1, 2) for index in (first, first + 2))
    width = (end - start if is_centred else (end - start).apply("Max", 1)) / bins
    counts = width * 0 + ratio if ratio > 0 else width.apply("Ceil")
    most = (
        ratio
        if ratio > 0
        else counts.cast(T.INT64).reduce("Max", [0, 1, 2], keep=False).apply("Max", 1)
    )
    steps = b.arange(most).cast(width.dtype)
    offsets = b.arange(bins).cast(width.dtype).unsqueeze(1) + (steps + 0.5) / counts.apply("Max", 1)
    place, length = start + offsets * width, b.as_tensor(size).cast(width.dtype)
    is_inside = ~((place < -1) | (place > length))
    place = place.clamp(0, length - 1)
    low = place.apply("Floor")
    pairs = (low, 1 - (place - low)), ((low + 1).apply("Min", length - 1), place - low)
    neighbours = [(at.cast(T.INT64), is_inside.where(weight, 0)) for at, weight in pairs]
    return _Bins(neighbours, steps < counts)


@decomposition(op.MaxRoiPool)
def max_roi_pool_by_masks(
    b: Builder, x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Tensor:
    """Mask each bin's rows, and then its columns."""
    scaled = rois.slice(1, 1) * spatial_scale
    corners = (scaled.apply("Abs") + 0.5).apply("Floor") * scaled.apply("Sign")
    result = x.take(rois.take(0, 1).cast(T.INT64), 0)
    for axis, first, bins in ((2, 1, pooled_shape[0]), (3, 0, pooled_shape[1])):
        start, end = (corners.take(index, 1).unsqueeze(1, 2) for index in (first, first + 2))
        width, numbers = (end - start + 1).apply("Max", 1) / bins, x.like(range(bins)).unsqueeze(1)
        places = b.arange(x.extent(axis)).cast(x.dtype) - start
        is_inside = ~(places < (numbers * width).apply("Floor")) & (
            places < ((numbers + 1) * width).apply("Ceil")
        )
        masked = is_inside.unsqueeze(1, 4 if axis == 2 else 2).where(
            result.unsqueeze(axis), -math.inf
        )
        result = masked.reduce("Max", [axis + 1], keep=False)
    return (result > -math.inf).where(result, 0)


@decomposition(op.DeformConv)
def deform_conv_by_grid_sample(
    b: Builder,
    x: Tensor,  # [batch, channels, height, width]
    w: Tensor,
    offset: Tensor,  # [batch, offset groups * taps * 2, rows, columns]
    bias: Tensor | None,
    mask: Tensor | None,
    *,
    geometry: Geometry,
    group: int,
    offset_group: int,
) -> Tensor:
    """Sample each tap with GridSample, and multiply matrices."""
    if x.rank != 4:
        raise unsupported(b.node, f"{x.rank - 2} spatial axes")
    (filters, each, *kernel), (batch, _, *places) = w.sizes, offset.extents()
    images, taps, count = batch * offset_group, math.prod(kernel), product(places)
    shifts = offset.promoted().reshape([images, *kernel, 2, *places])
    coordinates: list[Tensor] = []
    for index, window in enumerate(geometry.windows(x)):
        tap = (b.arange(kernel[index]) * window.dilation - window.before).along(1 + index, 5)
        plain = tap + (b.arange(places[index]) * window.stride).along(3 + index, 5)
        pixel = shifts.take(index, 3) + plain.cast(shifts.dtype)
        relative = (pixel * 2 + 1) / b.as_tensor(x.extent(window.axis)).cast(pixel.dtype) - 1
        coordinates.insert(0, relative.reshape([images, taps, count, 1]))
    planes = x.promoted().reshape([images, each * group // offset_group, *x.extents()[2:]])
    samples = b.op("GridSample", planes, b.concat(coordinates, 3)).cast(x.dtype)
    if mask is not None:
        samples *= mask.reshape([images, 1, taps, count])
    matrices = w.reshape([group, filters // group, each * taps])
    result = matrices @ samples.reshape([batch, group, each * taps, count])
    return result.reshape([batch, filters, *places]).plus(
        None if bias is None else bias.along(1, 4)
    )


_SAMPLING = "coordinate_transformation_mode mode output_height output_width sampling_ratio"
_ANY_SAMPLING: dict[str, Any] = dict.fromkeys(_SAMPLING.split(), ANY)


FORMS = [
    form(op.RoiAlign, name="partial-lowering", spatial_scale=ANY, **_ANY_SAMPLING),
    form(op.DeformConv, name="partial-lowering", group=ANY, offset_group=ANY, **WINDOWS),
    form(op.MaxRoiPool, name="max-roi-pool", pooled_shape=ANY, spatial_scale=ANY),
]
RULES = [roi_align_by_gather, max_roi_pool_by_masks, deform_conv_by_grid_sample]
