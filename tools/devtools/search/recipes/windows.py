"""Convolutions and pools."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from devtools.search.draft import Draft, Name, Size, T, values_of
from devtools.search.recipes.book import recipe
from devtools.search.recipes.reductions import is_long


def geometry(d: Draft, dilates: bool = True) -> tuple[list[Size], list[int], dict[str, Any]]:
    """Return the data's spatial sizes, the kernel's, and the attributes."""
    count = d.pick(1, 2, 2, 2, 3)
    kernel = [d.between(1, 3) for _ in range(count)]
    strides = [d.between(1, 3) for _ in kernel] if d.chance(0.6) else None
    auto_pad = d.pick("SAME_UPPER", "SAME_LOWER", "VALID") if d.chance(0.25) else None
    dilations = (
        [d.between(1, 2) for _ in kernel] if dilates and not auto_pad and d.chance(0.3) else None
    )
    pads = None
    if not auto_pad and d.chance(0.6):
        before = [d.between(0, size - 1) for size in kernel]
        pads = before + (before if d.chance(0.6) else [d.between(0, size - 1) for size in kernel])
    reaches = [(k - 1) * step + 1 for k, step in zip(kernel, dilations or [1] * count, strict=True)]
    spatial = [d.size(reach, reach + 4, grows=True) for reach in reaches]
    return (
        spatial,
        kernel,
        {"strides": strides, "auto_pad": auto_pad, "dilations": dilations, "pads": pads},
    )


def convolution_shapes(d: Draft) -> tuple[list[Size], list[Size | int], dict[str, Any]]:
    spatial, kernel, named = geometry(d)
    group, inputs, outputs = d.pick(1, 1, 2, 3), d.pick(1, 2, 8), d.pick(1, 2, 8)
    named |= {"group": group, "kernel_shape": d.maybe(kernel)}
    channels = d.sized(group * inputs) if d.chance(0.2) else Size(group * inputs)
    extents = [d.sized(size) if d.chance(0.05) else size for size in kernel]
    return [d.size(1, 3), channels, *spatial], [group * outputs, inputs, *extents], named


@recipe("Conv", weight=5)
def conv(d: Draft) -> list[Name]:
    (data, filters, named), dtype = convolution_shapes(d), d.dtype()
    bias = d.weight(filters[:1], dtype) if d.chance() else None
    return d.node(d.tensor(data, dtype, "mild"), d.weight(filters, dtype), bias, **named)


@recipe("ConvInteger", weight=2)
def conv_integer(d: Draft) -> list[Name]:
    (data, filters, named), left, right = convolution_shapes(d), d.dtype(), d.dtype(1)
    zeros = [d.weight([], dtype) if d.chance(0.7) else None for dtype in (left, right)]
    return d.node(d.tensor(data, left), d.weight(filters, right), *zeros, **named)


@recipe("QLinearConv", weight=2)
def quantized_conv(d: Draft) -> list[Name]:
    (data, filters, named), d.rounds = convolution_shapes(d), True
    left, right = d.dtype(), d.dtype(3)
    each = d.pick([], filters[:1])
    x = [d.tensor(data, left), d.weight([], T.FLOAT, (0.01, 0.02)), d.weight([], left)]
    zero = d.tensor(each, right, np.full(values_of(each), d.between(0, 99)), constant=1)
    w = [d.factor(filters, right), d.weight(each, T.FLOAT, (0.01, 0.02)), zero]
    y = [d.weight([], T.FLOAT, (0.1, 0.3)), d.weight([], left)]
    bias = d.weight(filters[:1], T.INT32, (-999, 999)) if d.chance() else None
    return d.node(*x, *w, *y, bias, **named)


@recipe("ConvTranspose", weight=3)
def conv_transpose(d: Draft) -> list[Name]:
    (data, (outputs, _, *kernel), named), dtype = convolution_shapes(d), d.dtype()
    assert isinstance(outputs, int)
    filters = d.weight([data[1].value, outputs // named["group"], *kernel], dtype)
    extra = [d.between(0, stride - 1) for stride in named["strides"] or ()]
    # onnx's evaluator, the only judge of other types, gives every group the first one's bias.
    has_bias = d.chance() and (dtype == T.FLOAT or named["group"] == 1)
    bias = d.weight([outputs], dtype) if has_bias else None
    x = d.tensor(data, dtype, "mild")
    return d.node(x, filters, bias, output_padding=d.maybe(extra or None), **named)


@recipe("DeformConv", weight=0.3)
def deformable_conv(d: Draft) -> list[Name]:
    batch, height, width = d.size(1, 2), d.between(3, 4), d.between(3, 4)
    x, w = d.tensor([batch, 2, height, width], T.FLOAT, "mild"), d.weight([3, 2, 2, 2], T.FLOAT)
    offsets = d.tensor([batch, 8, height - 1, width - 1], T.FLOAT, "mild")
    mask = d.tensor([batch, 4, height - 1, width - 1], T.FLOAT, (0, 1)) if d.chance() else None
    return d.node(x, w, offsets, d.weight([3], T.FLOAT), mask)


@recipe("CausalConvWithState", weight=0.3)
def causal_conv(d: Draft) -> list[Name]:
    batch, dtype = d.size(), d.dtype()
    x, w = d.tensor([batch, 3, d.size()], dtype, "mild"), d.weight([3, 1, 3], dtype)
    past = d.tensor([batch, 3, 2], dtype, "mild") if d.chance() else None
    return d.node(x, w, d.weight([3], dtype), past, activation=d.pick("none", "silu"), results=2)


@recipe("AveragePool MaxPool", weight=4)
@recipe("LpPool", weight=1.5)
def pool(d: Draft) -> list[Name]:
    dilates = d.opset >= {"MaxPool": 10, "AveragePool": 19, "LpPool": 18}[d.op_type]
    spatial, kernel, named = geometry(d, dilates)
    x = d.tensor([d.size(1, 2), d.size(1, 3), *spatial], d.dtype(), d.pick("any", "any", (-9, -1)))
    ceil_mode = None if named["auto_pad"] else d.maybe(1, 0.35)
    results = 2 if d.op_type == "MaxPool" and d.opset >= 8 and d.chance(0.2) else 1
    return d.node(
        x, kernel_shape=kernel, ceil_mode=ceil_mode, p=d.between(1, 3), results=results, **named
    )


@recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d: Draft) -> list[Name]:
    dtype = d.dtype()
    spatial, kind = ([d.size(55, 60)] * 2, (1, 2)) if is_long(d, dtype) else (d.shape(1, 3), "any")
    x = d.tensor([d.size(1, 2), d.size(1, 3), *spatial], dtype, kind)
    return d.node(x, p=d.between(1, 3))


@recipe("MaxUnpool", weight=0.7)
def max_unpool(d: Draft) -> list[Name]:
    spatial = [d.sized(2 * d.between(1, 3)) for _ in range(d.between(1, 2))]
    named = {"kernel_shape": [2] * len(spatial), "strides": [2] * len(spatial)}
    x = d.tensor([d.size(1, 2), d.size(1, 2), *spatial], T.FLOAT, "mild")
    return d.node(*d.ops(2, "MaxPool", x, **named), **named)


@recipe("Col2Im", weight=0.5)
def columns_to_image(d: Draft) -> list[Name]:
    image, block, stride = [d.between(3, 5), d.between(3, 5)], [2, d.between(1, 2)], d.between(1, 2)
    count = math.prod((size + 2 - k) // stride + 1 for size, k in zip(image, block, strict=True))
    x = d.tensor([d.size(1, 2), 2 * math.prod(block), d.sized(count)], T.FLOAT)
    return d.node(x, d.const(image), d.const(block), strides=[stride] * 2, pads=[1] * 4)
