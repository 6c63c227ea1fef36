"""Forms of pooling that the lowerings lack, as one Gather and one reduction for each axis."""

from __future__ import annotations

import math

from onnx import TensorProto as T

from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.rules.elementwise import at_least_float
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value, product
from onnx_importer._legalize.windows import Window, padding, pads_same, windows
from onnx_importer._tensors.dtypes import DTYPES


def _windows(n: Site) -> list[Window]:
    return windows(n, n.attr("kernel_shape"))


def _positions(n: Site, window: Window) -> tuple[Value, Value]:
    """Return where each window's elements are, and which of them lie in the padded data."""
    size, (before, after) = n.x.extent(window.axis), padding(n, window)
    count = n.y.shape[window.axis]
    if not isinstance(count, int):
        slack = window.stride - 1 if n.attr("ceil_mode", 0) else 0
        steps = (n.const(0) + size + before + after - window.reach + slack) // window.stride
        # No window starts in the padding at the end.
        starts = n.arange(steps.apply("Min", (size + before - 1) // window.stride) + 1)
    else:
        starts = n.arange(count)
    offsets = n.const(range(0, window.reach, window.dilation))
    positions = (starts * window.stride - before).unsqueeze(1) + offsets
    return positions, positions < size + after


def _pool(n: Site, x: Value, kind: str) -> Value:
    for window in _windows(n):
        positions, is_padded = _positions(n, window)
        inside = positions.clamp(0, n.x.extent(window.axis) - 1)
        is_real, trailing = positions.equals(inside), range(2, x.rank + 1 - window.axis)
        neutral = -math.inf if kind == "Max" else 0
        elements = is_real.unsqueeze(*trailing).where(x.take(inside, window.axis), neutral)
        x = elements.reduce("Max" if kind == "Max" else "Sum", [window.axis + 1], keep=False)
        if kind == "Mean":
            counted = is_padded if n.attr("count_include_pad", 0) else is_real
            x /= counted.cast(x.dtype).reduce("Sum", [1], keep=False).along(window.axis, x.rank)
    return x


def _is_dynamic_same(n: Site) -> bool:
    return pads_same(n) and not all(isinstance(size, int) for size in n.x.shape[2:])


def _is_odd_average(n: Site) -> bool:
    return _is_dynamic_same(n) or any(_drops_window(n, window) for window in _windows(n))


def _drops_window(n: Site, window: Window) -> bool:
    """Tell whether rounding up gives a last window that starts in the padding."""
    size = n.x.shape[window.axis]
    if not n.attr("ceil_mode", 0) or not isinstance(size, int):
        return False
    steps = math.ceil((size + window.before + window.after - window.reach) / window.stride)
    return steps * window.stride >= size + window.before


@miscomputes("AveragePool", "miscount the elements of such windows", _is_odd_average)
def _average_pool(n: Site) -> Value:
    return _pool(n, at_least_float(n.x), "Mean").cast(n.x.dtype)


@rejects(
    "LpPool",
    "lack dilations and automatic padding for LpPool",
    lambda n: (
        n.attr("auto_pad", "NOTSET") != "NOTSET"
        or any(w.dilation > 1 or w.before != w.after for w in _windows(n))
    ),
)
def _lp_pool(n: Site) -> Value:
    p = n.attr("p", 2)
    powers = at_least_float(n.x).apply("Abs").apply("Pow", p)
    return _pool(n, powers, "Sum").apply("Pow", 1 / p).cast(n.x.dtype)


@miscomputes("MaxPool", "need static sizes for automatic padding", _is_dynamic_same)
def _max_pool(n: Site) -> Value:
    if n.output(1):
        raise CannotRewriteError
    return _pool(n, n.x if DTYPES[n.x.dtype].is_float else n.x.cast(T.FLOAT), "Max").cast(n.x.dtype)


def _has_odd_indices(n: Site) -> bool:
    has_planes = n.output(1) and n.x.shape[:2] != (1, 1) and not n.output(1).is_settled
    return bool(has_planes or n.attr("storage_order", 0))


@miscomputes("MaxPool", "number MaxPool's indices by row, within each plane", _has_odd_indices)
def _global_indices(n: Site) -> list[Value]:
    pooled, *rest = n.again(storage_order=None)
    if not any(rest):
        return [pooled]
    batch, channels, *sizes = n.x.extents()
    area = n.const(1) * product(sizes)
    # The remainder keeps this right if a lowering learns to count the planes itself.
    indices = rest[0].settled().apply("Mod", area)
    if n.attr("storage_order", 0):
        left, indices = indices, n.const(0)
        for axis in reversed(range(len(sizes))):
            indices += left.apply("Mod", sizes[axis]) * product(sizes[:axis])
            left //= sizes[axis]
    planes = n.arange(batch * channels).reshape([batch, channels, *[1] * len(sizes)])
    return [pooled, planes * area + indices]


@rejects("MaxUnpool", "lack most forms of MaxUnpool")
def _max_unpool(n: Site) -> Value:
    x, indices, shape = n.operands(3)
    sizes = x.extents()
    for w in _windows(n):
        sizes[w.axis] = (sizes[w.axis] - 1) * w.stride + w.kernel - w.before - w.after
    if shape:
        sizes = [
            size if isinstance(size, int) else shape.take(i, 0) for i, size in enumerate(n.y.shape)
        ]
    zeros = n.full(sizes, 0, x.dtype).reshape([-1])
    return n.op("ScatterElements", zeros, indices.reshape([-1]), x.reshape([-1])).reshape(sizes)
