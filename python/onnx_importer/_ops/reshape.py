"""Operators that only regroup axes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from onnx_importer._builder import (
    Builder,
    DeclinedError,
    Extent,
    Operation,
    Tensor,
    UnknownError,
    product,
)
from onnx_importer._graph import sizes
from onnx_importer._graph.operands import OPEN_ENDS
from onnx_importer._graph.types import Dim
from onnx_importer._infer.operators.layout import may_copy
from onnx_importer._ops.decomposition import ANY_VALUE, Results, decomposition, edit


@decomposition("Reshape")
def flatten_first(b: Builder, data: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """For a result with one dynamic size, whose type then says all that the operands do."""
    flat = data.apply("Flatten", axis=0)
    return flat.reshape([size if isinstance(size, int) else -1 for size in b.node.y.shape])


@decomposition("Squeeze")
def squeeze_as_gather(b: Builder, data: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted(set(map(data.axis, axes.ints())), reverse=True):
        data = data.take(0, axis)
    return data


@decomposition("Squeeze")
def with_axes_checked(b: Builder, data: Tensor) -> Tensor:
    """Without axes, the result's declared rank says whether the dynamic sizes are 1."""
    units = [axis for axis, size in enumerate(data.shape) if size == 1]
    dynamic = [axis for axis, size in enumerate(data.shape) if not isinstance(size, int)]
    further = data.rank - len(units) - b.node.y.rank
    if further not in (0, len(dynamic)):
        raise UnknownError("size", "which of its dynamic sizes are 1 is known only at run time")
    why = f"its result does not have the rank {b.node.y.rank} that the model declares"
    for axis in dynamic:
        b.assert_equal(_is_zero(b.as_tensor(data.extent(axis) - 1)), 1 if further else 0, why)
    return data.squeeze(*units, *(dynamic if further else ()))


@decomposition("ConstantOfShape Expand Reshape")
def with_rank_checked(b: Builder, *operands: Tensor, **attributes: Any) -> Results:
    """For a shape whose length is dynamic, and a result whose rank is declared."""
    *data, shape = operands
    rank, length = b.node.y.rank, b.as_tensor(shape.extent(0))
    if b.node.op_type == "Expand":  # whose shape may be shorter than its operand's
        missing = (data[0].rank - length).apply("Max", 0)
        shape, length = b.concat([b.full([missing], 1, shape.dtype), shape], 0), length + missing
    b.assert_equal(
        length, rank, f"its result does not have the rank {rank} that the model declares"
    )
    return b.again(*data, shape.take(np.arange(rank), 0))


@decomposition("SpaceToDepth")
def space_to_depth(b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.extents()
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape([batch, channels, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(order).reshape([batch, channels * blocksize**2, rows, columns])


@decomposition("DepthToSpace")
def depth_to_space(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    batch, depth, height, width = x.extents()
    channels, block = depth // blocksize**2, [blocksize, blocksize]
    split = [*block, channels] if mode == "DCR" else [channels, *block]
    order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    blocks = x.reshape([batch, *split, height, width]).transpose(order)
    return blocks.reshape([batch, channels, height * blocksize, width * blocksize])


@decomposition("Reshape", since=14)
def with_every_size(b: Builder, data: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """Work out what each 0 and -1 stands for."""
    entries = b.contents.vector(shape.value) or (None,) * shape.size(0)
    extents: list[Extent] = []
    doubtful = []
    for axis, (entry, size) in enumerate(zip(entries, b.node.y.shape, strict=True)):
        if isinstance(size, int):
            extents.append(size)
        elif isinstance(entry, int) and entry == 0 and not allowzero:
            extents.append(data.extent(axis))
        elif _is_meant(b.node, axis, entry, -1 in entries):
            extents.append(shape.entry(axis))
        else:
            given = shape.entry(axis)
            copies = not allowzero and axis < data.rank and entry != -1
            extents.append(given + _is_zero(given) * data.extent(axis) if copies else given)
            doubtful.append(axis)
    if -1 not in entries:
        rest = _quotient(b, data.extents(), [b.as_tensor(product(extents)).apply("Abs")])
        for axis in doubtful:
            given = b.as_tensor(extents[axis])
            extents[axis] = (given < 0).where(b.as_tensor(rest), given)
    elif (axis := entries.index(-1)) in doubtful:
        extents[axis] = _quotient(b, data.extents(), [*extents[:axis], *extents[axis + 1 :]])
    return b.op("Reshape", data, b.vector(extents), allowzero=1).vouched()


def _is_meant(node: Operation, axis: int, entry: Dim, has_free_size: bool) -> bool:
    """Tell whether an entry of a Reshape's shape is the very size of the result."""
    if entry is None or entry == -1 or not (has_free_size or sizes.at_least(entry, 0)):
        return False
    if node.attr("allowzero", 0):
        return True
    if isinstance(entry, int):
        return entry != 0
    return not may_copy(entry, node.x.shape, axis) or node.is_checked(_no_copy(node, axis, entry))


def _no_copy(node: Operation, axis: int, entry: Dim) -> Hashable:
    size = node.x.shape[axis]
    return "Reshape", entry, None if isinstance(size, int) else size


def unchecked_entries(node: Operation) -> list[tuple[int, Dim]]:
    """Return the computed entries that the result's type holds, though they may be 0 and copy."""
    if node.attr("allowzero", 0) or node.y.is_static:
        return []
    entries = node.builder.contents.vector(node.operand(1).value) or ()
    return [
        (axis, entry)
        for axis, (entry, size) in enumerate(zip(entries, node.y.shape, strict=False))
        if isinstance(entry, sizes.Expression)
        and entry is size
        and not _is_meant(node, axis, entry, has_free_size=True)
    ]


@decomposition("Reshape", neutral={"allowzero": [0]})
def with_zeros_checked(b: Builder, data: Tensor, shape: Tensor) -> Results:
    for axis, entry in unchecked_entries(b.node):
        why = (
            f"entry {axis} of its shape is 0, which would copy a size of its operand. If an empty "
            "result is meant, give the node allowzero = 1"
        )
        copied = _is_zero(shape.entry(axis)) * data.extent(axis)
        b.assert_equal(copied, 0, why, _no_copy(b.node, axis, entry))
    return b.again(data, shape)


def _is_zero(number: Tensor) -> Tensor:
    """Return 1 or 0. Plain arithmetic keeps sizes on the host, where Max and Less would not."""
    return 1 // (number * number + 1)


def _quotient(b: Builder, dividends: list[Extent], divisors: list[Extent]) -> Extent:
    """Divide two products, after cancelling the factors that they share. A divisor of 0 is 1."""

    def key(extent: Extent) -> object:
        known = b.contents.vector(extent.value) if isinstance(extent, Tensor) else None
        return known[0] if known and known[0] is not None else object()

    keys, left = list(map(key, dividends)), []
    for divisor in divisors:
        if (size := key(divisor)) in keys:
            del dividends[keys.index(size)], keys[keys.index(size)]
        else:
            left.append(divisor)
    top, bottom = (math.prod(e for e in side if isinstance(e, int)) for side in (dividends, left))
    common = math.gcd(top, bottom) or 1
    result = product([top // common, *(e for e in dividends if isinstance(e, Tensor))])
    divisor = product([bottom // common or 1, *(e for e in left if isinstance(e, Tensor))])
    if isinstance(divisor, Tensor):
        return result // (divisor + 1 // (divisor + 1))
    return result if divisor == 1 else result // divisor


def moved_entries(node: Operation) -> tuple[Tensor, list[int]] | None:
    """Return a vector and the order of its entries, if the node takes them back from a matrix.

    PyTorch's older exporter reorders the amounts of a Pad in that way.
    """
    steps, vector = [node], node.x
    while (step := vector.made_by("Reshape", "Slice", "Transpose")) is not None and vector.rank > 1:
        if step.op_type == "Slice" and not all(bound.is_known for bound in step.operands[1:]):
            return None
        steps.append(step)
        vector = step.x
    if len(steps) == 1 or vector.rank != 1 or not all(s.x.is_static for s in steps):
        return None
    order = np.arange(vector.size(0))
    for step in reversed(steps):
        if step.op_type == "Slice":
            order = order[_cuts(step)]
        elif step.op_type == "Transpose":
            order = order.transpose(step.attr("perm"))
        else:
            order = order.reshape(step.y.sizes)
    return vector, order.tolist()


def _cuts(node: Operation) -> tuple[slice, ...]:
    starts, ends = node.operand(1).ints(), node.operand(2).ints()
    axes = node.operand(3).ints() if node.has(3) else range(len(starts))
    steps = node.operand(4).ints() if node.has(4) else [1] * len(starts)
    cuts = [slice(None)] * node.x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        cuts[axis] = slice(max(start, -node.x.size(axis)), None if end in OPEN_ENDS else end, step)
    return tuple(cuts)


@decomposition("Reshape", neutral={"allowzero": ANY_VALUE})
def without_matrix(b: Builder, data: Tensor, shape: Tensor) -> Tensor:
    if (found := moved_entries(b.node)) is None:
        raise DeclinedError("its entries do not come from a vector")
    return b.vector([found[0].entry(index) for index in found[1]])


@edit("Reshape", since=14)
def allowing_zero(node: Operation) -> dict[str, int]:
    """For a shape in which no entry is an order to copy a size."""
    entries = node.builder.contents.vector(node.operand(1).value) or (None,)
    for axis, entry in enumerate(entries):
        is_past_operand = axis >= node.x.rank
        if not (entry == -1 or is_past_operand or _is_meant(node, axis, entry, has_free_size=True)):
            raise DeclinedError("its shape may have a 0 that copies a size")
    return {"allowzero": 1}


def sizes_that_must_be_one(node: Operation) -> list[tuple[int, int]]:
    """Return each operand and axis, past the batch, whose dynamic size has to match a static 1."""
    if node.op_type == "Conv":
        is_single = node.operand(1).shape[1] == 1 and node.attr("group", 1) == 1
        places = [(0, 1)] if is_single else []
    else:
        joined, shape = node.y.axis(node.attr("axis", 1)), node.y.shape
        units = [axis for axis in range(1, len(shape)) if shape[axis] == 1 and axis != joined]
        places = [(index, axis) for axis in units for index in range(len(node.inputs))]
    return [(i, axis) for i, axis in places if not isinstance(node.operand(i).shape[axis], int)]


@decomposition("Concat Conv")
def with_static_ones(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    """Unlike a Reshape or a Slice, a Gather says nothing of the size that it reads from."""
    taken = dict(enumerate(operands))
    for index, axis in sizes_that_must_be_one(b.node):
        if (operand := taken[index]) is not None:
            taken[index] = operand.take([0], axis)
    return b.again(*taken.values())


@decomposition("GatherND")
def with_static_batches(b: Builder, data: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    def like(x: Tensor, other: Tensor) -> Tensor:
        extents = x.extents()
        for axis, size in enumerate(other.shape[:batch_dims]):
            extents[axis] = size if isinstance(size, int) else extents[axis]
        return x.reshape(extents)

    result: Tensor = b.again(like(data, indices), like(indices, data))[0]
    return result
