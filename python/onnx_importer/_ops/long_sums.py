"""Sums of many floats, in blocks. One running total rounds more of each term away as it grows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_importer._builder import Builder, DeclinedError, Tensor, is_number, product
from onnx_importer._ops.decomposition import decomposition
from onnx_importer._ops.reduction import AXES, reduced_axes

# The most terms that are added one by one. Equal terms, the worst case, then lose about 2e-4.
MOST_TERMS = 1 << 14
_BLOCK, _LEAST_BLOCK, _MOST_BLOCKS = 4096, 256, 1 << 15


@decomposition("ReduceL1 ReduceL2 ReduceLogSum ReduceMean ReduceSum ReduceSumSquare", neutral=AXES)
def reduce_in_blocks(b: Builder, data: Tensor, axes: Tensor | None, *, keepdims: int) -> Tensor:
    kind, chosen = b.node.op_type.removeprefix("Reduce"), reduced_axes(b.node)
    terms = (
        data * data if kind in ("L2", "SumSquare") else data.apply("Abs") if kind == "L1" else data
    )
    total = _sum(b, terms, chosen)
    if kind == "Mean":
        total /= b.as_tensor(product([data.extent(axis) for axis in chosen])).cast(data.dtype)
    elif kind in ("L2", "LogSum"):
        total = total.apply("Sqrt" if kind == "L2" else "Log")
    return total.unsqueeze(*chosen) if keepdims else total


def _sum(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    """Take each run of neighbouring axes as one, and the last run first."""
    left = list(axes)
    while left:
        first = last = left.pop()
        while left and left[-1] == first - 1:
            first = left.pop()
        extents = x.extents()
        if first < last:
            x = x.reshape(
                [*extents[:first], product(extents[first : last + 1]), *extents[last + 1 :]]
            )
        size = x.shape[first]
        if not isinstance(size, int) or size > _BLOCK:
            x = _in_blocks(b, x, first).reduce("Sum", [first + 1], keep=False).vouched()
        x = x.reduce("Sum", [first], keep=False).vouched()
    return x


def _in_blocks(b: Builder, x: Tensor, axis: int) -> Tensor:
    """Split an axis in two, with zeros to fill the last block. A short one is a single block."""
    extents = x.extents()
    size = extents[axis]
    count = size // (_BLOCK + size // _MOST_BLOCKS) + 1
    if isinstance(size, int):
        lengths = range(_BLOCK + size // _MOST_BLOCKS, _LEAST_BLOCK, -1)
        count = next((size // length for length in lengths if not size % length), count)
    length = (size + count - 1) // count
    if not is_number(spare := count * length - size, 0):
        pads = b.vector([spare if place == x.rank + axis else 0 for place in range(2 * x.rank)])
        x = b.op("Pad", x, pads).vouched()
    return x.reshape([*extents[:axis], count, length, *extents[axis + 1 :]])


@decomposition("LogSoftmax Softmax")
def softmax_by_reductions(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    shifted = x - x.reduce("Max", [axis])
    total = shifted.apply("Exp").reduce("Sum", [axis])
    is_log = b.node.op_type == "LogSoftmax"
    return shifted - total.apply("Log") if is_log else shifted.apply("Exp") / total


@decomposition("MatMul")
def matmul_in_blocks(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    rows = left.unsqueeze(0) if left.rank == 1 else left
    columns = right.unsqueeze(1) if right.rank == 1 else right
    rows = _in_blocks(b, rows, rows.rank - 1).move_axis(-2, -3)
    parts = (rows @ _in_blocks(b, columns, columns.rank - 2)).vouched()
    total = parts.reduce("Sum", [-3], keep=False).vouched()
    return total.squeeze(*(axis for axis, x in ((-2, left), (-1, right)) if x.rank == 1))


@decomposition("Gemm")
def gemm_as_matmul(
    b: Builder, left: Tensor, right: Tensor, bias: Tensor | None, *, alpha: float, **attributes: Any
) -> Tensor:
    if bias is not None:
        raise DeclinedError("it has a bias")
    left = left.transpose([1, 0]) if attributes.get("transA") else left
    right = right.transpose([1, 0]) if attributes.get("transB") else right
    return left @ right if alpha == 1 else (left @ right) * alpha
