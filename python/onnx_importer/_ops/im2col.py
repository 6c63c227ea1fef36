"""A convolution of static planes as one matrix product, with its windows as columns (im2col)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto as T

from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ops.formulas.windows import Geometry
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.rules import optimization


def _is_pointwise(n: NodeView) -> bool:
    """Tell whether each window of a Conv is the one element at its own place."""
    steps = (*n.operand(1).sizes[2:], *n.attr("strides", ()))
    return set(steps) <= {1} and not any(n.attr("pads", ()))


def _is_faster_as_matmul(n: NodeView) -> bool:
    """With a dynamic plane, nothing would bound the memory that the windows take."""
    weights = n.operand(1).source
    if n.attr("group", 1) != 1 or not weights.is_literal or weights.dtype != T.FLOAT:
        return False
    if not all(isinstance(size, int) for size in (*n.x.shape[1:], *n.y.shape[1:])):
        return False
    filters, channels, *kernel = weights.sizes
    taps = math.prod([*kernel, *map(n.y.size, range(2, n.y.rank))])
    if filters * channels * taps < n.device.least_product_work:
        return False
    if _is_pointwise(n):
        return True
    is_vectorized = n.y.size(-1) % 4 == 0 and max(n.attr("strides", ()), default=1) == 1
    most = n.device.most_vectorized_taps if is_vectorized else n.device.most_taps
    return taps <= most and channels * taps <= n.device.most_columns


@optimization(
    op.Conv,
    when=_is_faster_as_matmul,
    neutral={"group": [1]},
    slow="it is slower than a matrix product, and far slower with a stride or an odd width",
)
def conv_as_matmul(
    b: Builder, x: Tensor, w: Tensor, bias: Tensor | None, *, geometry: Geometry
) -> Tensor:
    filters, channels, *kernel = w.sizes
    plane, places = ([item.size(axis) for axis in range(2, x.rank)] for item in (x, b.node.y))
    # A constant shape compiles faster than one that is computed.
    batch = x.size(0) if x.is_static else -1
    depth = channels * math.prod(kernel)
    columns = x.reshape([batch, channels, math.prod(plane)])
    if not _is_pointwise(b.node):
        windows = _gather(b, columns, _places_by_axis(x, geometry, kernel, places))
        columns = windows.reshape([batch, depth, math.prod(places)])
    sums = b.reshaped(w, [filters, depth]) @ columns
    biased = sums.plus(None if bias is None else b.reshaped(bias, [filters, 1]))
    return biased.reshape([batch, filters, *places])


def _places_by_axis(
    x: Tensor, geometry: Geometry, kernel: Sequence[int], places: Sequence[int]
) -> list[Array]:
    """Return terms whose sum is where each element of each window lies in the flat plane.

    It has the shape [*kernel, *places], and is negative for padding.
    """
    grids, terms = np.indices([*kernel, *places], sparse=True), []
    area = math.prod(map(x.size, range(2, x.rank)))
    for window, tap, place in zip(geometry.windows(x), grids, grids[len(kernel) :], strict=False):
        size, (before, _) = x.size(window.axis), geometry.padding(x, window, tap.size)
        assert isinstance(before, int)  # as the plane is static
        along = place * window.stride + tap * window.dilation - before
        pitch = math.prod(map(x.size, range(window.axis + 1, x.rank)))
        terms.append(np.where((along >= 0) & (along < size), along * pitch, -area))
    return terms


def _gather(b: Builder, planes: Tensor, terms: Sequence[Array]) -> Tensor:
    dtype = T.INT32 if planes.size(2) * len(terms) < 2**31 else T.INT64
    table, *others = (b.const(term, dtype) for term in terms)
    if isinstance(batch := planes.extent(0), Tensor):
        # Gather's lowering wraps negative indices. For constant ones, the compiler would build and
        # run a program to do that. Adding a 0 that is known only at run time leaves it to the loop.
        table += batch.apply("Min", 0).cast(dtype)
    table = sum(others, table).reshape([-1])
    if min(term.min() for term in terms) >= 0:
        return planes.take(table, 2)
    return (table < 0).where(0, planes.take(table.apply("Max", 0), 2))


RULES = [conv_as_matmul]
