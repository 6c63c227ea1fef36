"""Convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._backends.targets import IREE_AND_LINALG
from onnx_importer._ops.formulas.quantization import centred, quantize
from onnx_importer._ops.formulas.windows import (
    WINDOWS,
    Geometry,
    Taps,
    Window,
    find_taps,
    leaves_input_over,
    pad_spatial,
)
from onnx_importer._rewrite import Builder, Extent, NodeView, Tensor, op, product
from onnx_importer._rewrite.binding import read_group
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, workaround


@decomposition(op.ConvTranspose)
def conv_transpose_as_conv(
    b: Builder,
    x: Tensor,  # [batch, inputs, *sizes]
    w: Tensor,  # [inputs, outputs / group, *kernel]
    bias: Tensor | None,
    *,
    geometry: Geometry,
    group: int,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
) -> Tensor:
    """Spread the data out with zeros, and convolve it with the mirrored kernel."""
    inputs, outputs, *kernel = w.sizes
    windows, spread, pads = geometry.windows(x), x, []
    for window, size, extra in zip(windows, kernel, output_padding or [0] * x.rank, strict=False):
        reach, wanted = window.reach(size), output_shape and output_shape[window.axis - x.rank]
        before, after = window.before, window.after
        if output_shape or geometry.pads_same:
            excess = extra + reach - window.stride
            if isinstance(wanted, int):
                excess += x.size(window.axis) * window.stride - wanted
            before, after = _cuts(geometry, excess if output_shape else max(excess, 0))
        # Spreading leaves stride - 1 zeros after the last element.
        pads.append((reach - 1 - before, reach - window.stride - after + extra))
        spread, w = _spread(b, spread, window), w.flip(window.axis)
    for window, (before, after) in zip(windows, pads, strict=True):
        if min(before, after) < 0:
            spread = spread.slice(window.axis, max(-before, 0), after if after < 0 else None)
    padded = pad_spatial(b, spread, [(max(before, 0), max(after, 0)) for before, after in pads])
    swapped = w.reshape([group, inputs // group, outputs, *kernel]).move_axis(1, 2)
    filters = swapped.reshape([group * outputs, inputs // group, *kernel])
    return b.op("Conv", padded, filters, bias, group=group, dilations=geometry.dilations or None)


def _cuts(geometry: Geometry, excess: int) -> tuple[int, int]:
    """Return how much of the full result is cut from each end. A shortfall is added at the end."""
    if excess < 0:
        return 0, excess
    half = excess // 2
    return (half, excess - half) if geometry.auto_pad == "SAME_UPPER" else (excess - half, half)


def _spread(b: Builder, x: Tensor, window: Window) -> Tensor:
    if window.stride == 1:
        return x
    extents = x.extents()
    extents[window.axis] = extents[window.axis] * window.stride
    pads = [0] * 2 * (x.rank + 1)
    pads[x.rank + window.axis + 2] = window.stride - 1
    return b.op("Pad", x.unsqueeze(window.axis + 1), pads).reshape(extents)


@decomposition(op.ConvInteger)
def conv_integer_as_conv(
    b: Builder,
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None,
    w_zero_point: Tensor | None,
    *,
    geometry: Geometry,
    group: int,
) -> Tensor:
    data = centred(x, x_zero_point, T.INT32)
    weights = centred(w, None if w_zero_point is None else _by_filter(w_zero_point, 0, w), T.INT32)
    # Conv takes no integers, and floats hold whole numbers exactly only up to 2**24.
    if not w.is_static or math.prod(w.sizes[1:]) * 255 * 255 > 2**24:
        return conv_by_patches(b, data, weights, None, geometry=geometry, group=group)  # type: ignore[no-any-return]
    pads = [geometry.padding(x, window, w.size(window.axis)) for window in geometry.windows(x)]
    return b.op(
        "Conv",
        pad_spatial(b, data.cast(T.FLOAT), pads),
        weights.cast(T.FLOAT),
        group=group,
        dilations=geometry.dilations or None,
        strides=geometry.strides or None,
    ).cast(T.INT32)


@decomposition(op.Conv)
def conv_by_patches(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, geometry: Geometry, group: int
) -> Tensor:
    """Gather each window's elements, and multiply matrices."""
    patches, count = x, x.rank - 2
    for window in reversed(geometry.windows(x)):
        patches = find_taps(b, x, geometry, window, 0, w.extent(window.axis)).elements(patches, 0)
    # From [batch, channels, windows, kernel, windows, kernel, ...] to all kernels first.
    patches = patches.transpose([0, 1, *range(3, patches.rank, 2), *range(2, patches.rank, 2)])
    batch, places, (filters, *each) = x.extent(0), patches.extents()[-count:], w.extents()
    columns = patches.reshape([batch, group, product(each), product(places)])
    sums = w.reshape([group, filters // group, product(each)]) @ columns
    return sums.reshape([batch, filters, *places]).plus(
        None if bias is None else bias.along(1, x.rank)
    )


@decomposition(op.Conv, when=leaves_input_over)
def conv_without_leftover(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, geometry: Geometry, group: int
) -> Results:
    """Along an axis with just one window, keep only what that window covers."""
    pads, strides = [], []
    for window in geometry.windows(x):
        before, after = geometry.padding(x, window, w.extent(window.axis))
        is_single = b.node.y.shape[window.axis] == 1
        if is_single:
            inside = (w.extent(window.axis) - 1) * window.dilation + 1 - before
            x = x.slice(window.axis, 0, inside)
            after = inside - x.extent(window.axis)
        pads.append((before, after))
        strides.append(1 if is_single else window.stride)
    return b.same_op(pad_spatial(b, x, pads), w, bias, auto_pad=None, pads=None, strides=strides)


@decomposition(op.Col2Im)
def col2im_by_gather(
    b: Builder, x: Tensor, image_shape: Tensor, block_shape: Tensor, *, geometry: Geometry
) -> Tensor:
    """Each pixel is the sum of what the windows over it hold. One axis at a time is undone."""
    block, rank = block_shape.ints(), block_shape.size(0)
    image = [
        size if isinstance(size, int) else image_shape.entry(axis)
        for axis, size in enumerate(b.node.y.shape[2:])
    ]
    windows = list(zip(geometry.windows(b.node.y), image, block, strict=True))
    counts = [(n + w.before + w.after - w.reach(k)) // w.stride + 1 for w, n, k in windows]
    leading = [x.extent(0), x.extent(1) // math.prod(block)]
    pairs = [2 + axis + side for axis in range(rank) for side in (0, rank)]
    result = x.reshape([*leading, *block, *counts]).transpose([0, 1, *pairs])
    result = result.reshape([*leading, *(n * k for k, n in zip(block, counts, strict=True))])
    for (w, size, kernel), count in zip(windows, counts, strict=True):
        positions, is_real = _windows_over_pixels(b, w, size, kernel, count)
        result = Taps(w.axis, positions, is_real, is_real).reduce(result, "Sum", 0)
    return result


def _windows_over_pixels(
    b: Builder, w: Window, size: Extent, kernel: int, count: Extent
) -> tuple[Tensor, Tensor]:
    """Return each pixel's places in an axis of [kernel, count], and which of those are real."""
    if isinstance(size, int) and isinstance(count, int):
        taps = np.arange(kernel)
        first, left = np.divmod(np.arange(size)[:, None] + w.before - taps * w.dilation, w.stride)
        is_inside = b.const((left == 0) & (first >= 0) & (first < count), T.BOOL)
        return b.const(taps * count + first.clip(0, count - 1)), is_inside
    # Only the last few windows that start before a pixel reach it.
    pixels = (b.arange(size) + w.before).unsqueeze(1)
    window = pixels // w.stride - b.arange(-(-w.reach(kernel) // w.stride))
    offset = pixels - window * w.stride
    tap, inside = (offset // w.dilation).apply("Min", kernel - 1), window.clamp(0, count - 1)
    return tap * count + inside, (tap * w.dilation).equals(offset) & window.equals(inside)


@decomposition(op.QLinearConv)
def qlinear_conv_as_conv(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None,
    *,
    geometry: Geometry,
    group: int,
) -> Tensor:
    sums = conv_integer_as_conv(b, x, w, x_zero_point, w_zero_point, geometry=geometry, group=group)
    biased = sums if bias is None else sums + _by_filter(bias, 1, x)
    real = biased.cast(T.FLOAT) * (x_scale * _by_filter(w_scale, 1, x))
    return quantize(real, y_scale, y_zero_point, y_zero_point.dtype)


def _by_filter(parameter: Tensor, axis: int, tensor: Tensor) -> Tensor:
    return parameter.along(axis, tensor.rank) if parameter.rank else parameter


def _pads_unevenly(n: NodeView) -> bool:
    geometry = read_group(n, Geometry)
    return geometry.pads_same or geometry.pads_unevenly


def _is_depthwise_or_cut(n: NodeView) -> bool:
    weights, group = n.operand(1), n.attr("group", 1)
    for axis in range(2, weights.rank):
        weights.size(axis)  # neither the lowering nor the rule takes a kernel of dynamic size
    if _pads_unevenly(n) or n.attr("output_shape"):
        return True
    if group > 1 and group == weights.size(0) * weights.size(1):
        return True
    padded = (window for window in read_group(n, Geometry).windows(n.x) if window.before)
    return any(window.before >= window.reach(weights.size(window.axis)) for window in padded)


def _has_unlowered_groups(n: NodeView) -> bool:
    group = n.attr("group", 1)
    is_depthwise = n.x.shape[1] == n.y.shape[1] == group
    # A dynamic batch lowers too, but on a CPU the patches are twice as fast.
    sizes = n.x.shape[n.builder.is_for_gpu and n.op_type == "Conv" :]
    is_static = all(isinstance(size, int) for size in sizes)
    return bool(group > 1 and (n.x.rank > 4 or not (is_static or is_depthwise)))


def _is_plain_2d(n: NodeView) -> bool:
    faults = (_has_unlowered_groups, _pads_unevenly, leaves_input_over)
    return n.x.rank == 4 and not any(fault(n) for fault in faults)


def _is_odd_for_integers(n: NodeView) -> bool:
    if n.op_type == "ConvInteger":
        return not _is_plain_2d(n) or (n.has(3) and not n.operand(3).is_single)
    return not _is_plain_2d(n) or (n.has(8) and not n.operand(4).is_single)


@workaround(
    op.Conv,
    op.ConvTranspose,
    when=lambda n: n.has(2) and not n.operand(2).is_static and isinstance(n.y.shape[1], int),
    seen_in=IREE_AND_LINALG,
    fails="a bias of dynamic size does not fit a static number of filters",
)
def conv_dynamic_bias(b: Builder, x: Tensor, w: Tensor, bias: Tensor, **attributes: Any) -> Results:
    b.assert_equal(bias.extent(0), b.node.y.size(1), "it needs a bias for each filter")
    return b.same_op(x, w, bias.take(b.arange(b.node.y.size(1)), 0))


_CONV_PARTS = {"conv-groups": _has_unlowered_groups, "conv-single-window": leaves_input_over}
FORMS = [
    form(op.Conv, group=ANY, apart=_CONV_PARTS, promote=True, **WINDOWS),
    form(
        op.ConvTranspose,
        group=ANY,
        output_padding=ANY,
        output_shape=ANY,
        apart={"conv-transpose-forms": _is_depthwise_or_cut},
        promote=True,
        **WINDOWS,
    ),
    form(op.ConvInteger, group=ANY, apart={"conv-integer-forms": _is_odd_for_integers}, **WINDOWS),
    form(
        op.QLinearConv, group=ANY, apart={"quantized-conv-forms": _is_odd_for_integers}, **WINDOWS
    ),
    form(op.Col2Im, name="partial-lowering", **WINDOWS),
]
RULES = [
    conv_without_leftover,
    conv_transpose_as_conv,
    conv_integer_as_conv,
    conv_by_patches,
    col2im_by_gather,
    qlinear_conv_as_conv,
    conv_dynamic_bias,
]
