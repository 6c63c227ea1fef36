"""Sums of many floats, in blocks. One running total rounds more of each term away as it grows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import TensorProto as T

from onnx_importer._infer.vectors import product as size_product
from onnx_importer._ir import sizes
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import Shape
from onnx_importer._rewrite import Builder, NodeView, Tensor, is_number, op, product
from onnx_importer._rewrite.forms import ANY, Parts
from onnx_importer._rewrite.rules import decomposition
from onnx_importer._rewrite.view import is_float

# The deepest matrix products of language models stay below this, and their terms differ in sign.
_MOST_PRODUCTS = 1 << 16
# What may lie between an attention's Softmax and its product, by its share of a bounded search.
_COPIES = ("Cast", "Dropout", "Flatten", "Gather", "Identity", "Reshape")
_PASSING_ON = {**dict.fromkeys(_COPIES, 1), "Mul": 3, "Where": 3}
_MOST_STEPS = 12

# The most terms that are added one by one. Equal terms, the worst case, then lose about 2e-4.
MOST_TERMS = 1 << 14
_BLOCK, _LEAST_BLOCK, _MOST_BLOCKS = 4096, 256, 1 << 15


def reduced_axes(node: NodeView) -> list[int]:
    """Return the axes of a reduction, from its operand or from the attribute that this once was."""
    axes = node.optional(1)
    given = node.attr("axes", ()) if axes is None else axes.ints()
    is_all = not given and not node.attr("noop_with_empty_axes", 0)
    return list(range(node.x.rank)) if is_all else sorted(set(map(node.x.axis, given)))


# What `reduced_axes` reads.
AXES = {"axes": ANY, "noop_with_empty_axes": ANY}


def summed_axes(n: NodeView) -> Sequence[int]:
    rank = n.x.rank
    match n.op_type:
        case "ArgMax" | "ArgMin":
            return [n.x.axis(n.attr("axis", 0))]
        case "GlobalAveragePool" | "GlobalLpPool" | "InstanceNormalization":
            return range(2, rank)
        case "GroupNormalization":
            return range(1, rank)
        case "BatchNormalization" | "MeanVarianceNormalization":
            return [n.x.axis(axis) for axis in n.attr("axes", (0, *range(2, rank)))]
        case "LogSoftmax" | "Softmax":
            return [n.x.axis(n.attr("axis", -1))]
        case "NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss":
            return [0] if n.attr("reduction", "mean") != "none" else []
    if n.op_type.startswith("Reduce"):
        return reduced_axes(n) if not n.has(1) or n.operand(1).is_known else []
    return range(n.x.axis(n.attr("axis", -1)), rank)


def _may_exceed(shape: Shape, axes: Sequence[int], most: int) -> bool:
    count = shape[axes[0]] if len(axes) == 1 else size_product(tuple(shape[axis] for axis in axes))
    if count is None or isinstance(count, int):
        return count is None or count > most
    # A size that a tensor has twice is bounded by the memory that the tensor takes.
    others = (size for axis, size in enumerate(shape) if axis not in axes and size is not None)
    return count.high > most and sizes.by_name(count) not in map(sizes.by_name, others)


def _weighs_values(x: Tensor, steps: int = _MOST_STEPS) -> bool:
    """Tell whether a Softmax is that of an attention, whose length is a model's context."""
    return steps > 0 and any(
        user.op_type == "MatMul"
        or user.is_made_by("matmul-of-heads")
        or (
            user.op_type in _PASSING_ON
            and _weighs_values(user.y, steps - _PASSING_ON[user.op_type])
        )
        for user in filter(None, x.users)
    )


def _is_softmax(x: Tensor, steps: int = _MOST_STEPS) -> bool:
    node = x.producer("Softmax", *_PASSING_ON) if steps > 0 else None
    if node is None or node.op_type == "Softmax":
        return node is not None
    data = [node.x] if node.op_type in _COPIES else node.operands
    return any(_is_softmax(item, steps - _PASSING_ON[node.op_type]) for item in data)


def is_long_sum(n: NodeView) -> bool:
    if n.x.dtype != T.FLOAT or n.y.value.is_vouched:
        return False
    if n.op_type == "AveragePool":
        return math.prod(n.attr("kernel_shape", ())) > MOST_TERMS
    most = MOST_TERMS * (n.attr("num_groups", 1) if n.op_type == "GroupNormalization" else 1)
    is_long = _may_exceed(n.x.shape, summed_axes(n), most)
    return is_long and not (n.op_type == "Softmax" and n.x.rank > 2 and _weighs_values(n.y))


def is_deep_product(n: NodeView) -> bool:
    left, right = n.x, n.operand(1)
    if left.dtype != T.FLOAT or n.y.value.is_vouched:
        return False
    own = 0 if n.attr("transA", 0) else left.rank - 1
    other = right.rank - 1 if n.attr("transB", 0) else max(right.rank - 2, 0)
    return (
        _may_exceed(left.shape, [left.axis(own)], _MOST_PRODUCTS)
        and _may_exceed(right.shape, [right.axis(other)], _MOST_PRODUCTS)
        and not _is_softmax(left)
    )


@decomposition(op.ReduceMean, op.ReduceSum, when=is_long_sum, neutral=AXES)
def reduce_in_blocks(b: Builder, data: Tensor, axes: Tensor | None, *, keepdims: int) -> Tensor:
    total = _sum(b, data, chosen := reduced_axes(b.node))
    if b.node.op_type == "ReduceMean":
        count = b.as_tensor(product([data.extent(axis) for axis in chosen])).cast(data.dtype)
        total /= count if count.is_known else count.apply("Max", 1)  # the mean of nothing is 0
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


@decomposition(op.MatMul, when=is_deep_product)
def matmul_in_blocks(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    rows = left.unsqueeze(0) if left.rank == 1 else left
    columns = right.unsqueeze(1) if right.rank == 1 else right
    rows = _in_blocks(b, rows, rows.rank - 1).move_axis(-2, -3)
    parts = (rows @ _in_blocks(b, columns, columns.rank - 2)).vouched()
    total = parts.reduce("Sum", [-3], keep=False).vouched()
    return total.squeeze(*(axis for axis, x in ((-2, left), (-1, right)) if x.rank == 1))


# Parts of the forms that add floats. 16 bits run out of digits or range after a few terms.
HALF_SUM: Parts = {"half-sums": lambda n: is_float(n) and DTYPES[n.x.dtype].bits == 16}
LONG_SUM: Parts = {"long-sum": is_long_sum, **HALF_SUM}
RULES = [reduce_in_blocks, matmul_in_blocks]
