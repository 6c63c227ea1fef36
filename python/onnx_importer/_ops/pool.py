"""Pools. The general form is one Gather and one reduction for each axis."""

from __future__ import annotations

import math
from typing import Any

from onnx_importer._builder import END, Builder, Tensor, product
from onnx_importer._ops.decomposition import ANY_VALUE, Results, decomposition, unsupported
from onnx_importer._ops.formulas.windows import Geometry, find_taps, pad_spatial


@decomposition("AveragePool")
def average_pool(
    b: Builder, x: Tensor, *, geometry: Geometry, ceil_mode: int, count_include_pad: int
) -> Tensor:
    result = x.widened()
    for window in geometry.windows(x):
        taps = find_taps(b, x, geometry, window, ceil_mode)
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
        result = find_taps(b, x, geometry, window, ceil_mode).reduce(result, "Sum", 0)
    return result.apply("Pow", 1 / p).cast(x.dtype)


@decomposition("MaxPool", neutral={"storage_order": [0]})
def max_pool(b: Builder, x: Tensor, *, geometry: Geometry, ceil_mode: int) -> Results:
    """Of equal elements, the indices name the first. Taking the last axis first finds that."""
    result, total = x.widened(), product(x.extents())
    indices = None if b.node.result(1) is None else b.arange(total).reshape(x.extents())
    for window in reversed(geometry.windows(x)):
        taps = find_taps(b, x, geometry, window, ceil_mode)
        elements = taps.elements(result, -math.inf)
        result = elements.reduce("Max", [window.axis + 1], keep=False)
        if indices is not None:
            is_best = elements.equals(result.unsqueeze(window.axis + 1))
            candidates = is_best.where(taps.elements(indices, END), END)
            indices = candidates.reduce("Min", [window.axis + 1], keep=False)
    return [result.cast(x.dtype), indices]


@decomposition("MaxPool", neutral={"storage_order": ANY_VALUE})
def pad_then_max_pool(b: Builder, x: Tensor, *, geometry: Geometry, ceil_mode: int) -> Results:
    """Rounding up is the same as more padding at the end, but never a whole window's worth."""
    if b.node.result(1) is not None:
        raise unsupported(b.node, "indices")
    pads = []
    for window, kernel in zip(geometry.windows(x), geometry.kernel_shape, strict=True):
        before, after = geometry.padding(x, window, kernel)
        if ceil_mode and isinstance(after, int) and not geometry.pads_same:
            after = min(after + window.stride - 1, window.reach(kernel) - 1)
        pads.append((before, after))
    padded = pad_spatial(b, x.widened(), pads, -math.inf)
    pooled: Tensor = b.again(padded, auto_pad=None, pads=None, ceil_mode=None)[0]
    return pooled.cast(x.dtype)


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


@decomposition("AveragePool Conv ConvInteger LpPool MaxPool QLinearConv")
def with_strides_sliced(
    b: Builder, x: Tensor, *others: Tensor | None, **attributes: Any
) -> Results:
    """For windows of one element, without padding."""
    if b.node.result(1) is not None:
        raise unsupported(b.node, "indices")
    steps = attributes["strides"]
    picked = b.op("Slice", x, [0] * len(steps), [END] * len(steps), list(range(2, x.rank)), steps)
    return b.again(picked, *others, strides=None, auto_pad=None, ceil_mode=None)


@decomposition("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def as_reduction(b: Builder, x: Tensor, *, p: int = 2) -> Tensor:
    axes = range(2, x.rank)
    if b.node.op_type == "GlobalLpPool":
        powers = x.widened().apply("Abs").apply("Pow", p)
        return powers.reduce("Sum", axes).apply("Pow", 1 / p).cast(x.dtype)
    return x.reduce("Max" if b.node.op_type == "GlobalMaxPool" else "Mean", axes)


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
