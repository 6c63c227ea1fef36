"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from onnx_importer._infer.operators.operands import Operands, Transfer
from onnx_importer._ir import sizes
from onnx_importer._ir.sizes import Size
from onnx_importer._ir.types import Dim, Shape, TensorType, ValueType


def _geometry(x: Operands, kernel: Sequence[Size]) -> list[tuple[Size, int, int, int]]:
    """Return the reach, the stride and the padding before and after, for each axis."""
    count = len(kernel)
    strides, dilations = x.attr("strides") or [1] * count, x.attr("dilations") or [1] * count
    pads = (x.attr("auto_pad", "NOTSET") == "NOTSET" and x.attr("pads")) or [0] * 2 * count
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(reaches, strides, pads[:count], pads[count:], strict=True))


def window_counts(x: Operands, spatial: Sequence[Size], kernel: Sequence[Size]) -> Shape:
    counts: list[Dim] = []
    for size, (reach, stride, before, after) in zip(spatial, _geometry(x, kernel), strict=True):
        room = size + before + after - reach
        if stride <= 0 or (isinstance(room, int) and room < 0):
            counts.append(None)
        elif x.attr("auto_pad", "NOTSET").startswith("SAME"):
            counts.append((size + stride - 1) // stride)
        elif x.attr("ceil_mode", 0):
            # No window starts in the padding at the end. onnx knows that only from opset 22.
            counts.append(sizes.minimum(room + stride - 1, size + before - 1) // stride + 1)
        elif x.node.op_type.endswith("Pool") and stride > 1:
            counts.append(sizes.maximum(room, 0) // stride + 1)  # see pool_short_operand
        else:
            counts.append(room // stride + 1)
    return tuple(counts)


def convolution(x: Operands, weights: int = 1) -> Shape:
    (batch, _, *spatial), (filters, _, *kernel) = x.shape(0), x.shape(weights)
    return batch, filters, *window_counts(x, spatial, x.attr("kernel_shape") or kernel)


def _transposed(x: Operands) -> Shape:
    (batch, _, *spatial), (_, filters, *kernel) = x.shape(0), x.shape(1)
    lengths: list[Dim] = [None] * len(spatial)
    if not x.attr("output_shape"):
        extras = x.attr("output_padding") or [0] * len(spatial)
        axes = zip(spatial, extras, _geometry(x, x.attr("kernel_shape") or kernel), strict=True)
        lengths = [
            (size - 1) * stride + extra + reach - before - after
            for size, extra, (reach, stride, before, after) in axes
        ]
        if x.attr("auto_pad", "NOTSET").startswith("SAME"):  # which cuts, but never pads
            pairs = zip(lengths, spatial, x.attr("strides") or [1] * len(spatial), strict=True)
            lengths = [n if n is None else sizes.minimum(n, size * step) for n, size, step in pairs]
    return batch, filters * x.attr("group", 1), *lengths


def _pool(x: Operands) -> list[ValueType]:
    batch, channels, *spatial = x.shape(0)
    shape = (batch, channels, *window_counts(x, spatial, x.attr("kernel_shape")))
    return [TensorType(0, shape)] * len(x.node.outputs)


TABLE: dict[str, Transfer] = {
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool),
    "Conv": convolution,
    "ConvInteger": convolution,
    "ConvTranspose": _transposed,
    "QLinearConv": partial(convolution, weights=3),
}
