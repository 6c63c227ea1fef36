"""Operators that only regroup or reorder axes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from itertools import pairwise
from typing import Any

from onnx_importer._backends.targets import EVERY_BACKEND, IREE_AND_LINALG
from onnx_importer._infer.operators.layout import may_copy
from onnx_importer._ir import sizes
from onnx_importer._ir.types import Dim
from onnx_importer._ops.formulas.axes import has_run_time_axes, is_zero, named_axes, without_axes
from onnx_importer._rewrite import Builder, Extent, NodeView, Tensor, op, product
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, canonicalization, decomposition, workaround

VIEWS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")


def _dynamic_layout(tensor: Tensor) -> tuple[int, list[int | None]]:
    """Count the dynamic sizes. Also return the static ones, with None for each dynamic run."""
    known = [size if isinstance(size, int) else None for size in tensor.shape]
    runs = [size for before, size in pairwise([0, *known]) if (before, size) != (None, None)]
    return known.count(None), runs


def _merges_and_regroups(n: NodeView) -> bool:
    if sum(not isinstance(size, int) for size in n.y.shape) != 1 or 0 in n.y.shape:
        return False
    count, layout = _dynamic_layout(n.x)
    return count > 1 and layout != _dynamic_layout(n.y)[1]


@workaround(
    op.Reshape,
    when=_merges_and_regroups,
    seen_in=EVERY_BACKEND,
    fails="merged dynamic sizes are taken to be 1",
)
def reshape_merged_sizes(b: Builder, data: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """For a result with one dynamic size, whose type then says all that the operands do."""
    flat = data.apply("Flatten", axis=0)
    return flat.reshape([size if isinstance(size, int) else -1 for size in b.node.y.shape])


def _is_constant_of_one_free_size(n: NodeView) -> bool:
    is_free = [not isinstance(size, int) for size in n.y.shape]
    return sum(is_free) == 1 and n.x.source.is_literal and 0 not in (*n.x.shape, *n.y.shape)


@workaround(
    op.Reshape,
    when=_is_constant_of_one_free_size,
    seen_in=IREE_AND_LINALG,
    fails="a constant is folded into a type of dynamic size",
)
def reshape_of_constant(b: Builder, data: Tensor, shape: Tensor, **attributes: Any) -> Results:
    return data.reshape([size if isinstance(size, int) else -1 for size in b.node.y.shape])


@decomposition(op.Squeeze, when=lambda n: n.has(1) or n.attr("axes") is not None)
def squeeze_as_gather(b: Builder, data: Tensor, axes: Tensor) -> Tensor:
    if data.is_static:
        return data.reshape(b.node.y.sizes)
    for axis in sorted(set(map(data.axis, axes.ints())), reverse=True):
        data = data.take(0, axis)
    return data


@decomposition(op.SpaceToDepth)
def space_to_depth_as_transpose(
    b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR"
) -> Tensor:
    batch, channels, height, width = x.extents()
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape([batch, channels, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(order).reshape([batch, channels * blocksize**2, rows, columns])


@decomposition(op.DepthToSpace)
def depth_to_space_as_transpose(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    batch, depth, height, width = x.extents()
    channels, block = depth // blocksize**2, [blocksize, blocksize]
    split = [*block, channels] if mode == "DCR" else [channels, *block]
    order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    blocks = x.reshape([batch, *split, height, width]).transpose(order)
    return blocks.reshape([batch, channels, height * blocksize, width * blocksize])


def _infers_among_dynamic_sizes(n: NodeView) -> bool:
    if sum(not isinstance(size, int) for size in n.y.shape) < 2:
        return False
    entries = n.builder.contents.vector(n.operand(1).value) or (None,)
    return -1 in entries or (
        None in entries and not n.y.value.is_vouched and _is_given(n.operand(1))
    )


def _is_given(x: Tensor, steps: int = 4) -> bool:
    """Tell whether entries of a vector come, as they are, from an argument."""
    node = x.producer("Cast", "Concat", "Gather", "Slice", *VIEWS) if steps else None
    if node is None:
        return not (x.source.is_computed or x.source.is_literal)
    parts = node.operands if node.op_type == "Concat" else [node.x]
    return any(_is_given(part, steps - 1) for part in parts)


@workaround(
    op.Reshape,
    when=_infers_among_dynamic_sizes,
    seen_in=EVERY_BACKEND,
    fails="-1 cannot stand beside a dynamic size",
    since=14,
)
def reshape_inferred_size(b: Builder, data: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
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
            extents.append(given + is_zero(given) * data.extent(axis) if copies else given)
            doubtful.append(axis)
    if -1 not in entries:
        rest = _quotient(b, data.extents(), [b.as_tensor(product(extents)).apply("Abs")])
        for axis in doubtful:
            given = b.as_tensor(extents[axis])
            extents[axis] = (given < 0).where(b.as_tensor(rest), given)
    elif (axis := entries.index(-1)) in doubtful:
        extents[axis] = _quotient(b, data.extents(), [*extents[:axis], *extents[axis + 1 :]])
    return b.op("Reshape", data, b.vector(extents), allowzero=1).vouched()


def _is_meant(node: NodeView, axis: int, entry: Dim, has_free_size: bool) -> bool:
    """Tell whether an entry of a Reshape's shape is the very size of the result."""
    if entry is None or entry == -1 or not (has_free_size or sizes.at_least(entry, 0)):
        return False
    if node.attr("allowzero", 0):
        return True
    if isinstance(entry, int):
        return entry != 0
    return not may_copy(entry, node.x.shape, axis) or node.is_checked(_no_copy(node, axis, entry))


def _no_copy(node: NodeView, axis: int, entry: Dim) -> Hashable:
    size = node.x.shape[axis]
    return "Reshape", entry, None if isinstance(size, int) else size


def unchecked_entries(node: NodeView) -> list[tuple[int, Dim]]:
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


@canonicalization(
    op.Reshape,
    when=lambda n: bool(unchecked_entries(n)),
    unchecked="a computed size may be 0, which copies a size of the operand",
    neutral={"allowzero": [0]},
)
def reshape_computed_zero(b: Builder, data: Tensor, shape: Tensor) -> Results:
    for axis, entry in unchecked_entries(b.node):
        why = (
            f"entry {axis} of its shape is 0, which would copy a size of its operand. If an empty "
            "result is meant, give the node allowzero = 1"
        )
        copied = is_zero(shape.entry(axis)) * data.extent(axis)
        b.assert_equal(copied, 0, why, _no_copy(b.node, axis, entry))
    return b.same_op(data, shape)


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


def _has_computed_size(n: NodeView) -> bool:
    if n.attr("allowzero", 0) or n.y.is_static:
        return False
    entries = n.builder.contents.vector(n.operand(1).value) or ()
    return any(isinstance(entry, sizes.Expression) for entry in entries)


def _copies_no_size(n: NodeView) -> bool:
    entries = n.builder.contents.vector(n.operand(1).value) or (None,)
    return all(
        axis >= n.x.rank or _is_meant(n, axis, entry, has_free_size=True)
        for axis, entry in enumerate(entries)
        if not isinstance(entry, int) or not entry
    )


@workaround(
    op.Reshape,
    when=lambda n: _has_computed_size(n) and _copies_no_size(n),
    seen_in=EVERY_BACKEND,
    fails="a computed size cannot be 0",
    since=14,
    in_place=True,
)
def reshape_empty(_: NodeView) -> dict[str, int]:
    return {"allowzero": 1}


@workaround(
    op.Reshape,
    when=lambda n: _has_computed_size(n) and not _copies_no_size(n),
    seen_in=EVERY_BACKEND,
    fails="a computed size cannot be 0 beside one that is copied",
    since=14,
)
def reshape_empty_copying(b: Builder, data: Tensor, shape: Tensor, **attributes: Any) -> Results:
    return reshape_inferred_size.apply(b)


@decomposition(op.Squeeze, when=has_run_time_axes, since=14)
def squeeze_as_reshape(b: Builder, data: Tensor, axes: Tensor) -> Tensor:
    return without_axes(b, data, named_axes(b, axes, data.rank))


@decomposition(op.Unsqueeze, when=has_run_time_axes, since=14)
def unsqueeze_as_reshape(b: Builder, data: Tensor, axes: Tensor) -> Tensor:
    rank = data.rank + math.prod(axes.sizes)
    is_kept = 1 - named_axes(b, axes, rank).reduce("Sum", [1], keep=False)
    shape = b.vector([1, *data.extents()]).take(is_kept.apply("CumSum", 0) * is_kept, 0)
    return b.op("Reshape", data, shape, allowzero=1)


def _squeezes_dynamic_size(n: NodeView) -> bool:
    if n.x.is_static or n.x.rank == 1:
        return False
    chosen = n.operand(1).ints() if n.has(1) else n.attr("axes", ())
    return any(n.x.shape[n.x.axis(axis)] != 1 for axis in chosen)


_RUN_TIME_AXES = {"squeeze-run-time-axes": has_run_time_axes}
FORMS = [
    form(op.Flatten, op.Reshape, op.Transpose, allowzero=ANY, axis=ANY, perm=ANY, promote=True),
    form(op.Squeeze, axes=ANY, apart=_RUN_TIME_AXES | {"squeeze-dynamic": _squeezes_dynamic_size}),
    form(op.Unsqueeze, apart=_RUN_TIME_AXES),
    form(op.DepthToSpace, op.SpaceToDepth, blocksize=ANY, mode=[None, "DCR"]),
    form(op.DepthToSpace, name="depth-to-space-mode", blocksize=ANY, mode=["CRD"]),
    form(op.SpaceToDepth, name="space-to-depth-mode", blocksize=ANY, mode=["CRD"]),
]
RULES = [
    reshape_computed_zero,
    reshape_inferred_size,
    reshape_merged_sizes,
    reshape_of_constant,
    squeeze_as_reshape,
    squeeze_as_gather,
    space_to_depth_as_transpose,
    depth_to_space_as_transpose,
    reshape_empty,
    reshape_empty_copying,
    unsqueeze_as_reshape,
]
