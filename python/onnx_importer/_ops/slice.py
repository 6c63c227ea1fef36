"""Slice and Split."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND, IREE
from onnx_importer._infer.operators.broadcasting import ELEMENTWISE
from onnx_importer._ir.operands import OPEN_ENDS
from onnx_importer._ops.formulas.axes import has_run_time_axes, named_axes, per_axis
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import END, Builder, Extent, NodeView, Tensor, UnknownError, op
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, needs_opset, workaround

_READ_BY_INDEX = {"Expand": 0, "Gather": 0, "ScatterElements": 2, "ScatterND": 2}  # which operand
_READ_IN_ORDER = (*ELEMENTWISE.split(), "Concat", "Conv", "MatMul", "Neg", "Shape", "Transpose")


def _has_dynamic_count(n: NodeView) -> bool:
    return not all(bound.is_static for bound in n.operands[1:])


@decomposition(op.Slice, when=_has_dynamic_count)
def slice_with_static_count(b: Builder, data: Tensor, *bounds: Tensor | None) -> Results:
    """Give the starts, ends, axes and steps the length that any of them is known to have."""
    given = [bound for bound in bounds if bound is not None]
    if static := [bound for bound in given if bound.is_static]:
        length = static[0].size(0)
        for bound in (bound for bound in given if not bound.is_static):
            b.assert_equal(bound.extent(0), length, "its bounds differ in number")
        return b.same_op(
            data, *(v if v is None or v.is_static else v.reshape([length]) for v in bounds)
        )
    if not any(map(_has_one_element_at_most, given)):
        raise UnknownError("size", "the number of its bounds is known only at run time")
    # Without any bound, the Slice keeps everything, as it does with these.
    whole = zip(bounds, (0, END if given[0].dtype == T.INT64 else OPEN_ENDS[0], 0, 1), strict=False)
    return b.same_op(
        data, *(v if v is None else b.concat([v, v.like([x])], 0).take([0], 0) for v, x in whole)
    )


def _has_one_element_at_most(vector: Tensor) -> bool:
    """Recognise v[i : i + 1], which exporters write for an index."""
    window = vector.producer("Slice")
    if window is None or window.has(4):
        return False
    (start, start_offset), (end, end_offset) = (_as_sum(window.operand(i)) for i in (1, 2))
    return start.is_copy_of(end) and end_offset - start_offset == 1


def _as_sum(value: Tensor) -> tuple[Tensor, int]:
    """Return a value as another one plus a constant."""
    offset = 0
    while (add := value.producer("Add")) is not None and add.operand(1).is_known:
        if not add.operand(1).is_single:
            break
        value, offset = add.x, offset + add.operand(1).as_int()
    return value, offset


def _has_steps_without_axes(n: NodeView) -> bool:
    return n.has(4) and not n.has(3)


@decomposition(op.Slice, when=has_run_time_axes)
def slice_every_axis(
    b: Builder, data: Tensor, starts: Tensor, ends: Tensor, axes: Tensor, steps: Tensor | None
) -> Results:
    named = named_axes(b, axes, data.rank)
    strides = None if steps is None else per_axis(named, steps, 1)
    bounds = per_axis(named, starts, 0), per_axis(named, ends, END)
    return b.same_op(data, *bounds, list(range(data.rank)), strides)


@decomposition(op.Slice, when=_has_steps_without_axes)
def slice_with_axes(
    b: Builder,
    data: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None,
    steps: Tensor | None,
) -> Results:
    listed = starts.like(range(starts.size(0))) if axes is None else axes
    return b.same_op(data, starts, ends, listed, steps)


def _misplaces_backward_bounds(n: NodeView) -> bool:
    steps = n.optional(4)
    if steps is None or min(steps.ints(), default=1) > 0:
        return False
    starts, ends = n.operand(1).ints(), n.operand(2).ints()
    cut = n.operand(3).ints() if n.has(3) else range(len(starts))
    lengths = n.x.sizes
    return any(
        step < 0 and (start >= lengths[axis] or end >= 2**31 - 1)
        for axis, start, end, step in zip(cut, starts, ends, steps.ints(), strict=False)
    )


def _is_strided(n: NodeView) -> bool:
    return n.has(4) and (not n.operand(4).is_known or set(n.operand(4).ints()) - {1} != set())


@decomposition(op.Slice, when=_is_strided)
def slice_as_gather(
    b: Builder,
    data: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None,
    steps: Tensor | None,
) -> Tensor:
    """Gather along each axis whose step is not known to be 1."""
    result = data
    if steps is not None:
        steps.require_rank(1)
    for position, axis in enumerate(range(starts.size(0)) if axes is None else axes.ints()):
        start, end = (bounds.cast(T.INT64).entry(position) for bounds in (starts, ends))
        step = b.const(1) if steps is None else steps.cast(T.INT64).entry(position)
        if step.known == 1:
            result = result.slice(axis, start, end)
            continue
        places = _positions(b, data.extent(axis), start, end, step)
        if places.shape == (1,) and places.is_known:
            result = result.slice(axis, places.as_int(), places.as_int() + 1)
        else:
            result = result.take(places, axis)
    return result


def _strides_to_vague_length(n: NodeView) -> bool:
    if not _is_strided(n) or not n.has(3):
        return False
    steps = zip(n.operand(3).ints(), n.operand(4).ints(), strict=True)
    lengths = (n.y.shape[axis] for axis, step in steps if step != 1)
    return any(not isinstance(length, int) or length == 1 for length in lengths)


@workaround(
    op.Slice,
    when=_strides_to_vague_length,
    seen_in=IREE,
    fails="a kernel loses the stride of an axis whose length is dynamic or 1",
)
def slice_stride_lost(b: Builder, *operands: Tensor | None) -> Results:
    return slice_as_gather.apply(b)


def _is_read_in_order(x: Tensor) -> bool:
    return all(
        _is_read_in_order(user.y) if user.op_type in VIEWS else user.op_type in _READ_IN_ORDER
        for user in filter(None, x.users)
    )


@workaround(
    op.Slice,
    when=lambda n: _is_strided(n) and not _is_read_in_order(n.y),
    seen_in=IREE,
    fails="a kernel that reads by index cannot take in a stride",
)
def slice_stride_indexed(b: Builder, *operands: Tensor | None) -> Results:
    return slice_as_gather.apply(b)


def _column_axes(whole: Tensor, part: Tensor) -> list[int]:
    """Return the axes, but the first, along which the part is a single one of several entries."""
    return [i for i in range(1, whole.rank) if part.shape[i] == 1 and whole.shape[i] != 1]


def _columns_by_gather(
    b: Builder,
    data: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None,
    steps: Tensor | None,
) -> Tensor:
    result, columns = data, _column_axes(data, b.node.y)
    for position, axis in enumerate(range(starts.size(0)) if axes is None else axes.ints()):
        start, end = (bounds.cast(T.INT64).entry(position) for bounds in (starts, ends))
        if data.axis(axis) in columns:
            size = data.extent(axis)
            place = (start < 0).where(start + size, start).clamp(0, size - 1)
            result = result.take(place.unsqueeze(0), axis)
        else:
            result = result.slice(axis, start, end, 1 if steps is None else steps.ints()[position])
    return result


def _positions(b: Builder, size: Extent, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    # Going backwards, the range of the bounds is one lower. The sign picks it without a branch.
    sign = b.const(np.sign(step.as_int())) if step.is_known else (step < 0).where(b.const(-1), 1)
    shift = sign.apply("Min", 0)
    is_open = end.equals(OPEN_ENDS[0]) | end.equals(OPEN_ENDS[1])
    start, end = ((bound < 0).where(bound + size, bound) for bound in (start, end))
    first = start.clamp(0, shift + size)
    stop = (is_open & (sign < 0)).where(-1, end).clamp(shift, shift + size)
    # A longer step changes nothing, and might overflow.
    stride = step.clamp(-1 - size, 1 + size)
    count = ((stop - first + stride) * sign - 1).apply("Max", 0) // (stride * sign)
    return first + b.arange(count) * stride


def _cuts_a_column_to_gather(n: NodeView) -> bool:
    """IREE moves the cut into the reader's kernel, where it cannot drop the axis of size 1."""
    parts = (part for part in n.results if _is_read_by_index(part))
    return any(_column_axes(n.x, part) for part in parts)


def _is_read_by_index(x: Tensor) -> bool:
    for user in filter(None, x.users):
        place = _READ_BY_INDEX.get(user.op_type)
        is_plain_copy = user.op_type == "Expand" and user.y.is_static
        if place is not None and user.operand(place).value is x.value and not is_plain_copy:
            return True
        is_part = user.op_type in (*VIEWS, "Slice") and user.x.value is x.value
        if is_part and _is_read_by_index(user.y):
            return True
    return False


@workaround(
    op.Slice,
    op.Split,
    when=_cuts_a_column_to_gather,
    seen_in=EVERY_BACKEND,
    fails="a single column that is cut out cannot be gathered or scattered",
)
def column_read_by_index(
    b: Builder, data: Tensor, *bounds: Tensor | None, **attributes: Any
) -> Results:
    n = b.node
    if n.op_type == "Slice":
        return _columns_by_gather(b, data, n.operand(1), n.operand(2), n.optional(3), n.optional(4))
    axis = attributes.get("axis", 0)
    ends = [0, *accumulate(part.size(axis) for part in n.results)]
    return [
        data.take([start], axis) if stop == start + 1 else data.slice(axis, start, stop)
        for start, stop in pairwise(ends)
    ]


_PARTS = {
    "slice-dynamic-count": _has_dynamic_count,
    "slice-steps-without-axes": _has_steps_without_axes,
    "slice-run-time-axes": has_run_time_axes,
    "slice-backward-bounds": _misplaces_backward_bounds,
    "slice-strides": _is_strided,
}
_OLD_FORM = needs_opset(
    "split-old-form",
    op.Split,
    13,
    lambda n: bool(n.attr("split")),
    wrong="the lengths in the attribute are ignored",
)
FORMS = [form(op.Slice, apart=_PARTS), form(op.Split, axis=ANY, num_outputs=ANY)]
RULES = [
    _OLD_FORM,
    slice_with_static_count,
    slice_every_axis,
    slice_with_axes,
    slice_as_gather,
    column_read_by_index,
    slice_stride_lost,
    slice_stride_indexed,
]
