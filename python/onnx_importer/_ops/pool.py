"""Pools, as one Gather and one reduction for each axis."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor, product
from onnx_importer._ops.decomposition import ANY_VALUE, Results, decomposition, unsupported
from onnx_importer._ops.formulas.windows import Geometry, Window
from onnx_importer._tensors.dtypes import DTYPES


@decomposition("AveragePool")
def average_pool(
    b: Builder, x: Tensor, *, geometry: Geometry, ceil_mode: int, count_include_pad: int
) -> Tensor:
    result = x.widened()
    for window in geometry.windows(x):
        taps = _taps(b, x, geometry, window, ceil_mode)
        counted = taps.is_padded if count_include_pad else taps.is_real
        counts = counted.cast(result.dtype).reduce("Sum", [1], keep=False)
        result = taps.reduce(result, "Sum", 0) / counts.along(window.axis, x.rank)
    return result.cast(x.dtype)


@decomposition("LpPool")
def lp_pool(b: Builder, x: Tensor, *, geometry: Geometry, p: int, ceil_mode: int = 0) -> Tensor:
    if p < 1:
        raise unsupported(b.node, f"p = {p}")
    result = x.widened().apply("Abs").apply("Pow", p)
    for window in geometry.windows(x):
        result = _taps(b, x, geometry, window, ceil_mode).reduce(result, "Sum", 0)
    return result.apply("Pow", 1 / p).cast(x.dtype)


# The storage order concerns only the indices, which this does not give.
@decomposition("MaxPool", neutral={"storage_order": ANY_VALUE})
def max_pool(b: Builder, x: Tensor, *, geometry: Geometry, ceil_mode: int) -> Tensor:
    result = x if DTYPES[x.dtype].is_float else x.cast(T.FLOAT)
    for window in geometry.windows(x):
        result = _taps(b, x, geometry, window, ceil_mode).reduce(result, "Max", -math.inf)
    return result.cast(x.dtype)


class _Taps(NamedTuple):
    """The elements of each window along one axis. Each tensor is [windows, kernel]."""

    axis: int
    positions: Tensor  # clamped to the data
    is_real: Tensor  # in the data
    is_padded: Tensor  # in the data or its padding, which a last window may overhang

    def reduce(self, x: Tensor, kind: str, neutral: float) -> Tensor:
        is_real = self.is_real.unsqueeze(*range(2, x.rank + 1 - self.axis))
        elements = is_real.where(x.take(self.positions, self.axis), neutral)
        return elements.reduce(kind, [self.axis + 1], keep=False)


def _taps(b: Builder, x: Tensor, geometry: Geometry, window: Window, ceil_mode: int) -> _Taps:
    kernel, size = geometry.kernel_shape[window.axis - 2], x.extent(window.axis)
    reach, (before, after) = window.reach(kernel), geometry.padding(x, window, kernel)
    count = b.node.y.shape[window.axis]
    if isinstance(count, int):
        starts = b.arange(count)
    else:
        slack = window.stride - 1 if ceil_mode else 0
        steps = (b.as_tensor(size) + before + after - reach + slack) // window.stride
        # No window starts in the padding at the end.
        starts = b.arange(steps.apply("Min", (size + before - 1) // window.stride) + 1)
    offsets = b.const(range(0, reach, window.dilation))
    positions = (starts * window.stride - before).unsqueeze(1) + offsets
    inside = positions.clamp(0, size - 1)
    return _Taps(window.axis, inside, positions.equals(inside), positions < size + after)


@decomposition("MaxPool")
def with_global_indices(b: Builder, x: Tensor, *, storage_order: int, **attributes: Any) -> Results:
    """Work the indices out from ones that count by row, and need only be right within a plane."""
    pooled, *rest = b.again(x, storage_order=None)
    if not rest or rest[0] is None:
        return [pooled]
    batch, channels, *extents = x.extents()
    area = b.as_tensor(product(extents))
    indices = rest[0].apply("Mod", area)
    if storage_order:
        left, indices = indices, b.const(0)
        for axis in reversed(range(len(extents))):
            indices += left.apply("Mod", extents[axis]) * product(extents[:axis])
            left //= extents[axis]
    planes = b.arange(batch * channels).reshape([batch, channels, *[1] * len(extents)])
    return [pooled, planes * area + indices]


@decomposition("MaxUnpool")
def max_unpool(
    b: Builder, x: Tensor, indices: Tensor, output_shape: Tensor | None, *, geometry: Geometry
) -> Tensor:
    if output_shape is None:
        extents = x.extents()
        for w, kernel in zip(geometry.windows(x), geometry.kernel_shape, strict=True):
            extents[w.axis] = (extents[w.axis] - 1) * w.stride + kernel - w.before - w.after
    else:
        known = b.node.y.shape if b.node.y.is_static else [None] * x.rank
        extents = [s if isinstance(s, int) else output_shape.entry(i) for i, s in enumerate(known)]
    zeros = b.full(extents, 0, x.dtype).reshape([-1])
    return b.op("ScatterElements", zeros, indices.reshape([-1]), x.reshape([-1])).reshape(extents)
