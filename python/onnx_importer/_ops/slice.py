"""Slice."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import END, Builder, Extent, Tensor, UnknownError
from onnx_importer._graph.operands import OPEN_ENDS
from onnx_importer._ops.decomposition import Results, decomposition


@decomposition("Slice")
def with_static_count(b: Builder, data: Tensor, *bounds: Tensor | None) -> Results:
    """Give the starts, ends, axes and steps the length that any of them is known to have."""
    given = [bound for bound in bounds if bound is not None]
    if static := [bound for bound in given if bound.is_static]:
        length = static[0].size(0)
        for bound in (bound for bound in given if not bound.is_static):
            b.assert_equal(bound.extent(0), length, "its bounds differ in number")
        return b.again(
            data, *(v if v is None or v.is_static else v.reshape([length]) for v in bounds)
        )
    if not any(map(_has_one_element_at_most, given)):
        raise UnknownError("size", "the number of its bounds is known only at run time")
    # Without any bound, the Slice keeps everything, as it does with these.
    whole = zip(bounds, (0, END if given[0].dtype == T.INT64 else OPEN_ENDS[0], 0, 1), strict=False)
    return b.again(
        data, *(v if v is None else b.concat([v, v.like([x])], 0).take([0], 0) for v, x in whole)
    )


def _has_one_element_at_most(vector: Tensor) -> bool:
    """Recognise v[i : i + 1], which exporters write for an index."""
    window = vector.made_by("Slice")
    if window is None or window.has(4):
        return False
    (start, start_offset), (end, end_offset) = (_as_sum(window.operand(i)) for i in (1, 2))
    return start.is_copy_of(end) and end_offset - start_offset == 1


def _as_sum(value: Tensor) -> tuple[Tensor, int]:
    """Return a value as another one plus a constant."""
    offset = 0
    while (add := value.made_by("Add")) is not None and add.operand(1).is_known:
        if not add.operand(1).is_single:
            break
        value, offset = add.x, offset + add.operand(1).as_int()
    return value, offset


@decomposition("Slice")
def with_axes(
    b: Builder,
    data: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None,
    steps: Tensor | None,
) -> Results:
    listed = starts.like(range(starts.size(0))) if axes is None else axes
    return b.again(data, starts, ends, listed, steps)


@decomposition("Slice")
def as_gather(
    b: Builder,
    data: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None,
    steps: Tensor | None,
) -> Tensor:
    """Gather along each axis whose step is not known to be positive."""
    result = data
    for position, axis in enumerate(range(starts.size(0)) if axes is None else axes.ints()):
        start, end = (bounds.cast(T.INT64).entry(position) for bounds in (starts, ends))
        step = b.const(1) if steps is None else steps.cast(T.INT64).entry(position)
        if step.is_known and step.as_int() > 0:
            result = result.slice(axis, start, end, step.as_int())
        else:
            result = result.take(_positions(b, data.extent(axis), start, end, step), axis)
    return result


def column_axes(whole: Tensor, part: Tensor) -> list[int]:
    """Return the axes, but the first, along which the part is a single one of several entries."""
    return [i for i in range(1, whole.rank) if part.shape[i] == 1 and whole.shape[i] != 1]


@decomposition("Slice")
def columns_by_gather(
    b: Builder,
    data: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None,
    steps: Tensor | None,
) -> Tensor:
    result, columns = data, column_axes(data, b.node.y)
    for position, axis in enumerate(range(starts.size(0)) if axes is None else axes.ints()):
        start, end = (bounds.cast(T.INT64).entry(position) for bounds in (starts, ends))
        if data.axis(axis) in columns:
            size = data.extent(axis)
            place = (start < 0).where(start + size, start).clamp(0, size - 1)
            result = result.take(place.unsqueeze(0), axis)
        else:
            result = result.slice(axis, start, end, 1 if steps is None else steps.ints()[position])
    return result


@decomposition("Split")
def split_columns_by_gather(
    b: Builder, data: Tensor, *lengths: Tensor | None, axis: int, **attributes: Any
) -> Results:
    bounds = [0, *accumulate(part.size(axis) for part in b.node.results)]
    return [
        data.take([start], axis) if stop == start + 1 else data.slice(axis, start, stop)
        for start, stop in pairwise(bounds)
    ]


def _positions(b: Builder, size: Extent, start: Tensor, end: Tensor, step: Tensor) -> Tensor:
    # Going backwards, the range of the bounds is one lower. The sign picks it without a branch.
    sign = b.const(-1) if step.is_known else (step < 0).where(b.const(-1), 1)
    shift = sign.apply("Min", 0)
    is_open = end.equals(OPEN_ENDS[0]) | end.equals(OPEN_ENDS[1])
    start, end = ((bound < 0).where(bound + size, bound) for bound in (start, end))
    first = start.clamp(0, shift + size)
    stop = (is_open & (sign < 0)).where(-1, end).clamp(shift, shift + size)
    # A longer step changes nothing, and might overflow.
    stride = step.clamp(-1 - size, 1 + size)
    count = ((stop - first + stride) * sign - 1).apply("Max", 0) // (stride * sign)
    return first + b.arange(count) * stride
