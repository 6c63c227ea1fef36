"""Transposed and integer convolutions, and automatic padding, in terms of a plain Conv."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.rules.contrib_basic import plus
from onnx_importer._legalize.rules.quantization import quantize
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Size, Value
from onnx_importer._legalize.windows import Window, halves, pad_spatial, padding, pads_same, windows


def _windows(n: Site, weights: Value) -> list[Window]:
    return windows(n, [weights.size(axis) for axis in range(2, weights.rank)])


def _is_odd_transpose(n: Site) -> bool:
    return bool(
        1 < n.attr("group", 1) == n.input(1).size(0) * n.input(1).size(1)
        or pads_same(n)
        or n.attr("output_shape")
        or any(w.before != w.after or w.before >= w.reach for w in _windows(n, n.input(1)))
    )


@rejects("ConvTranspose", "lack a depthwise or unevenly padded ConvTranspose", _is_odd_transpose)
def _transpose_as_conv(n: Site) -> Value:
    """Spread the data out with zeros, and convolve it with the mirrored kernel."""
    x, weights, bias = n.operands(3)
    geometry, groups = _windows(n, weights), n.attr("group", 1)
    pads = []
    for window in geometry:
        extra = (n.attr("output_padding") or [0] * len(geometry))[window.axis - 2]
        before, after = _trimmed(n, window, extra)
        # Spreading leaves stride - 1 zeros after the last element.
        pads.append((window.reach - 1 - before, window.reach - window.stride - after + extra))
        x, weights = _spread(n, x, window), weights.flip(window.axis)
    for window, (before, after) in zip(geometry, pads, strict=True):
        if min(before, after) < 0:
            x = x.slice(window.axis, max(-before, 0), after if after < 0 else None)
    x = pad_spatial(n, x, [(max(before, 0), max(after, 0)) for before, after in pads])
    inputs, outputs, *kernel = weights.sizes
    swapped = weights.reshape([groups, inputs // groups, outputs, *kernel]).move_axis(1, 2)
    filters = swapped.reshape([groups * outputs, inputs // groups, *kernel])
    return n.op("Conv", x, filters, bias, group=groups, dilations=n.attr("dilations"))


def _trimmed(n: Site, window: Window, extra: int) -> tuple[int, int]:
    """Return how much of the full result is cut from each end."""
    total = extra + window.reach - window.stride
    if shape := n.attr("output_shape"):
        total += n.x.size(window.axis) * window.stride - shape[window.axis - n.x.rank]
    elif not pads_same(n):
        return window.before, window.after
    if total < 0:
        return 0, total if shape else 0
    before, after = halves(n, total)
    assert isinstance(before, int)
    assert isinstance(after, int)
    return before, after


def _spread(n: Site, x: Value, window: Window) -> Value:
    if window.stride == 1:
        return x
    sizes: list[Size] = x.extents()
    sizes[window.axis] = sizes[window.axis] * window.stride
    pads = [0] * 2 * (x.rank + 1)
    pads[x.rank + window.axis + 2] = window.stride - 1
    return n.op("Pad", x.unsqueeze(window.axis + 1), pads).reshape(sizes)


def _integer_conv(n: Site, x: Value, weights: Value, x_zero: Value, weights_zero: Value) -> Value:
    x, weights = x.cast(T.INT32), weights.cast(T.INT32)
    if x_zero:
        x -= x_zero.cast(T.INT32)
    if weights_zero:
        zero = weights_zero.cast(T.INT32)
        weights -= zero.along(0, weights.rank) if zero.rank else zero
    x = pad_spatial(n, x, [padding(n, window) for window in _windows(n, weights)])
    # Conv takes no integers, and floats hold these sums exactly up to 2**24.
    wide = n.op("Conv", x.cast(T.FLOAT), weights.cast(T.FLOAT), **n.attrs("pads", "auto_pad"))
    return wide.cast(T.INT32)


def _is_odd_integer_conv(n: Site) -> bool:
    is_uneven = any(w.before != w.after for w in _windows(n, n.input(1)))
    return pads_same(n) or is_uneven or bool(n.input(3) and n.input(3).shape not in ((), (1,)))


@rejects("ConvInteger", "lack uneven padding and per-channel zero points", _is_odd_integer_conv)
def _conv_integer(n: Site) -> Value:
    return _integer_conv(n, *n.operands(4))


def _is_odd_quantized_conv(n: Site) -> bool:
    is_uneven = pads_same(n) or any(w.before != w.after for w in _windows(n, n.input(3)))
    return is_uneven or bool(n.input(8) and n.input(4).shape not in ((), (1,)))


@miscomputes(
    "QLinearConv",
    "mishandle uneven padding, and a bias with per-channel scales",
    _is_odd_quantized_conv,
)
def _quantized_conv(n: Site) -> Value:
    x, x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero, bias = n.operands(9)
    sums = plus(_integer_conv(n, x, weights, x_zero, w_zero), bias and bias.along(1, x.rank))
    scale = x_scale * (w_scale.along(1, x.rank) if w_scale.rank else w_scale)
    return quantize(sums.cast(T.FLOAT) * scale, y_scale, y_zero, n.y.dtype)
