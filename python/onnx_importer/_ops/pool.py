"""Pools. The general form is one Gather and one reduction for each axis."""

from __future__ import annotations

import math
from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND, IREE_AND_LINALG
from onnx_importer._ir.sizes import Expression, at_least
from onnx_importer._ops.formulas.axes import is_zero, positive_part
from onnx_importer._ops.formulas.windows import (
    WINDOWS,
    Geometry,
    Window,
    find_taps,
    has_dynamic_extent,
    leaves_input_over,
    pad_spatial,
)
from onnx_importer._ops.long_sums import HALF_SUM, LONG_SUM
from onnx_importer._rewrite import END, Builder, NodeView, Tensor, op, product
from onnx_importer._rewrite.binding import read_group, unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, workaround
from onnx_importer._rewrite.view import is_float, is_integer

_WEIGHTS = {"Conv": 1, "ConvInteger": 1, "QLinearConv": 3}  # which operand


@decomposition(op.AveragePool)
def average_pool_by_gather(
    b: Builder, x: Tensor, *, geometry: Geometry, ceil_mode: int, count_include_pad: int
) -> Tensor:
    result = x.promoted()
    for window in geometry.windows(x):
        taps = find_taps(b, x, geometry, window, ceil_mode)
        counted = taps.is_padded if count_include_pad else taps.is_real
        counts = counted.cast(result.dtype).reduce("Sum", [1], keep=False)
        result = taps.reduce(result, "Sum", 0) / counts.along(window.axis, x.rank)
    return result.cast(x.dtype)


@decomposition(op.LpPool)
def lp_pool_by_gather(
    b: Builder, x: Tensor, *, geometry: Geometry, p: int, ceil_mode: int = 0
) -> Tensor:
    if p < 1:
        raise unsupported(b.node, f"p = {p}")
    result = x.promoted().apply("Abs").apply("Pow", p)
    for window in geometry.windows(x):
        result = find_taps(b, x, geometry, window, ceil_mode).reduce(result, "Sum", 0)
    return result.apply("Pow", 1 / p).cast(x.dtype)


@decomposition(op.MaxPool, neutral={"storage_order": [0]})
def max_pool_by_gather(b: Builder, x: Tensor, *, geometry: Geometry, ceil_mode: int) -> Results:
    """Of equal elements, the indices name the first. Taking the last axis first finds that."""
    result, total = x.promoted(), product(x.extents())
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


def _has_uneven_borders(n: NodeView) -> bool:
    geometry = read_group(n, Geometry)
    return geometry.pads_same or geometry.pads_unevenly or n.attr("ceil_mode", 0) != 0


@decomposition(op.MaxPool, when=is_integer)
def max_pool_in_float(b: Builder, x: Tensor, **attributes: Any) -> Results:
    pooled, *indices = b.same_op(x.promoted())
    return [pooled.cast(x.dtype), *indices]


@decomposition(
    op.MaxPool,
    when=lambda n: _has_uneven_borders(n) and not leaves_input_over(n),
    neutral={"storage_order": ANY},
)
def max_pool_padded_first(b: Builder, x: Tensor, *, geometry: Geometry, ceil_mode: int) -> Results:
    """Rounding up is the same as more padding at the end, but never a whole window's worth."""
    if b.node.result(1) is not None:
        raise unsupported(b.node, "indices")
    pads = []
    for window, kernel in zip(geometry.windows(x), geometry.kernel_shape, strict=True):
        before, after = geometry.padding(x, window, kernel)
        if ceil_mode and isinstance(after, int) and not geometry.pads_same:
            after = min(after + window.stride - 1, window.reach(kernel) - 1)
        pads.append((before, after))
    padded = pad_spatial(b, x.promoted(), pads, -math.inf)
    pooled: Tensor = b.same_op(padded, auto_pad=None, pads=None, ceil_mode=None)[0]
    return pooled.cast(x.dtype)


@workaround(
    op.MaxPool,
    when=lambda n: is_integer(n) and n.result(1) is not None,
    seen_in=IREE_AND_LINALG,
    fails="the indices are found by comparing floats",
)
def max_pool_integer_indices(b: Builder, x: Tensor, **attributes: Any) -> Results:
    return max_pool_in_float.apply(b)


def _numbers_across_planes(n: NodeView) -> bool:
    has_planes = n.result(1) is not None and n.x.shape[:2] != (1, 1)
    return has_planes or n.attr("storage_order", 0) != 0


@workaround(
    op.MaxPool,
    when=_numbers_across_planes,
    seen_in=EVERY_BACKEND,
    wrong="the indices count by row, and within each plane",
)
def max_pool_indices(b: Builder, x: Tensor, *, storage_order: int, **attributes: Any) -> Results:
    """Work the indices out from ones that count by row, and need only be right within a plane."""
    pooled, *rest = b.same_op(x, storage_order=None)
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


def _only_skips_elements(n: NodeView) -> bool:
    """With nothing to sum over, a strided window is elementwise to IREE.

    iree-dispatch-creation-fuse-multi-use-elementwise-producer then moves the operand's producer
    into that kernel, which computes just the elements that the windows visit, for all its users.
    Those are not counted here, since the compiler may yet merge two equal producers.
    """
    if max(n.attr("strides", ()), default=1) == 1 or any(n.attr("pads", ())):
        return False
    is_conv = n.op_type in _WEIGHTS
    window = n.operand(_WEIGHTS[n.op_type]).shape[1:] if is_conv else n.attr("kernel_shape", ())
    return all(size == 1 for size in window) and (
        n.x.is_computed or n.op_type not in ("Conv", "MaxPool")
    )


@workaround(
    op.AveragePool,
    op.Conv,
    op.ConvInteger,
    op.LpPool,
    op.MaxPool,
    op.QLinearConv,
    when=_only_skips_elements,
    seen_in=IREE_AND_LINALG,
    wrong="a strided window of one element spoils its operand for that one's other users",
)
def strided_unit_window(
    b: Builder, x: Tensor, *others: Tensor | None, **attributes: Any
) -> Results:
    if b.node.result(1) is not None:
        return max_pool_by_gather.apply(b)
    steps = attributes["strides"]
    picked = b.op("Slice", x, [0] * len(steps), [END] * len(steps), list(range(2, x.rank)), steps)
    return b.same_op(picked, *others, strides=None, auto_pad=None, ceil_mode=None)


def _short_axes(n: NodeView) -> list[tuple[Window, int]]:
    """Return each dynamic axis with a stride, and the least size that holds a whole window."""
    geometry = read_group(n, Geometry)
    if geometry.pads_same or n.attr("ceil_mode", 0) or not has_dynamic_extent(n):
        return []
    windows = zip(geometry.windows(n.x), geometry.kernel_shape, strict=True)
    needs = ((w, w.reach(size) - w.before - w.after) for w, size in windows if w.stride > 1)
    return [
        (window, least)
        for window, least in needs
        if least > 1 and isinstance(size := n.x.shape[window.axis], Expression)
        if not at_least(size, least)
    ]


@workaround(
    op.AveragePool,
    op.LpPool,
    op.MaxPool,
    when=lambda n: bool(_short_axes(n)),
    seen_in=IREE_AND_LINALG,
    wrong="an operand that is smaller than the window gives nothing, unlike in ONNX Runtime",
)
def pool_short_operand(b: Builder, x: Tensor, **attributes: Any) -> Results:
    """ONNX Runtime rounds toward zero, so there is one window if less than a stride is missing."""
    short = _short_axes(b.node)
    for window, least in (pair for pair in short if pair[1] > pair[0].stride):
        is_lost = is_zero(x.extent(window.axis) // b.const(least - window.stride + 1))
        b.assert_equal(is_lost, 0, "its window is larger than its operand")
    kind, geometry = b.node.op_type, read_group(b.node, Geometry)
    is_plain = not any(geometry.pads) and max(geometry.dilations, default=1) == 1
    # Before opset 19, ONNX Runtime takes what is missing for padding too.
    counts_all = b.node.attr("count_include_pad", 0) and b.sweep.model.file.opset < 19
    is_padded = {
        "AveragePool": counts_all or (is_plain and x.dtype == T.FLOAT),
        "MaxPool": b.node.result(1) is None and not is_integer(b.node),
    }
    if not is_padded.get(kind):
        general = {"AveragePool": average_pool_by_gather, "LpPool": lp_pool_by_gather}
        return general.get(kind, max_pool_by_gather).apply(b)
    missing = {w.axis: positive_part(least - b.as_tensor(x.extent(w.axis))) for w, least in short}
    pads = [(0, missing.get(axis, 0)) for axis in range(2, x.rank)]
    padded = pad_spatial(b, x, pads, -math.inf if kind == "MaxPool" else 0)
    pooled: Tensor = b.same_op(padded.vouched())[0]
    if kind == "MaxPool" or counts_all:
        return pooled
    counted = b.as_tensor(product([least - missing[w.axis] for w, least in short]))
    return pooled * (math.prod(least for _, least in short) / counted.cast(T.FLOAT))


@decomposition(op.GlobalAveragePool, op.GlobalLpPool, op.GlobalMaxPool)
def global_pool_as_reduction(b: Builder, x: Tensor, *, p: int = 2) -> Tensor:
    axes = range(2, x.rank)
    if b.node.op_type == "GlobalLpPool":
        powers = x.promoted().apply("Abs").apply("Pow", p)
        return powers.reduce("Sum", axes).apply("Pow", 1 / p).cast(x.dtype)
    return x.reduce("Max" if b.node.op_type == "GlobalMaxPool" else "Mean", axes)


@decomposition(op.MaxUnpool)
def max_unpool_as_scatter(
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


def _pads_dynamically(n: NodeView) -> bool:
    return read_group(n, Geometry).pads_same and has_dynamic_extent(n)


def _is_dilated_or_uneven(n: NodeView) -> bool:
    geometry = read_group(n, Geometry)
    is_dilated = any(dilation > 1 for dilation in geometry.dilations)
    return geometry.auto_pad != "NOTSET" or geometry.pads_unevenly or is_dilated


def _is_unusual_window(n: NodeView) -> bool:
    is_dilated = max(n.attr("dilations", ()), default=1) > 1
    return is_dilated or n.result(1) is not None or (n.op_type == "AveragePool" and n.x.rank != 4)


_SINGLE = {"pool-single-window": leaves_input_over}
_PARTS = _SINGLE | {"unusual-window": _is_unusual_window}
_AVERAGE_PARTS = _PARTS | LONG_SUM | {"average-pool-counts": _has_uneven_borders}
_LP_PARTS = _SINGLE | HALF_SUM | {"lp-pool-forms": _is_dilated_or_uneven}
_MAX_PARTS = _PARTS | {
    "max-pool-dynamic-padding": _pads_dynamically,
    "max-pool-borders": _has_uneven_borders,
}
_POOLING: dict[str, Any] = {**WINDOWS, "promote": is_float}
dynamic_global_pool = global_pool_as_reduction.tuned(
    "dynamic-global-pool", has_dynamic_extent, "a window of dynamic size takes long to compile"
)
FORMS = [
    form(op.AveragePool, ceil_mode=ANY, count_include_pad=ANY, apart=_AVERAGE_PARTS, **_POOLING),
    form(op.MaxPool, ceil_mode=ANY, storage_order=ANY, apart=_MAX_PARTS, **_POOLING),
    form(op.LpPool, p=ANY, apart=_LP_PARTS, **_POOLING),
    form(op.GlobalAveragePool, op.GlobalLpPool, p=ANY, apart=LONG_SUM, promote=True),
    form(op.GlobalMaxPool, promote=True),
    form(op.MaxUnpool, name="max-unpool", **WINDOWS),
]
RULES = [
    dynamic_global_pool,
    max_pool_in_float,
    max_pool_padded_first,
    strided_unit_window,
    average_pool_by_gather,
    lp_pool_by_gather,
    max_pool_by_gather,
    max_pool_integer_indices,
    max_pool_indices,
    pool_short_operand,
    global_pool_as_reduction,
    max_unpool_as_scatter,
]
