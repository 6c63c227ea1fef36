"""Forms of Slice that its lowering lacks."""

from __future__ import annotations

from onnx import TensorProto

from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value, required


@rejects(
    "Slice",
    "need a static number of bounds",
    lambda n: not all(v.is_static for v in n.inputs[1:] if v),
)
def _count_bounds(n: Site) -> list[Value]:
    bounds = [value for value in n.inputs[1:] if value]
    counts = [value.size(0) for value in bounds if value.is_static]
    if not counts and not any(map(_is_one_element, bounds)):
        raise CannotRewriteError
    length = counts[0] if counts else 1
    return n.again(
        [n.x, *(v.reshape([length]) if v and not v.is_static else v for v in n.inputs[1:])]
    )


def _is_one_element(value: Value) -> bool:
    """Recognise vector[i : i + 1], which exporters write for an index that is in range."""
    window = value.made_by("Slice")
    if window is None or window.input(4):
        return False
    (start, start_offset), (end, end_offset) = (_as_sum(window.input(i)) for i in (1, 2))
    return start == end and end_offset - start_offset == 1


def _as_sum(value: Value) -> tuple[str, int]:
    """Return a value as another one plus a constant."""
    offset = 0
    while (add := value.made_by("Add")) is not None and add.input(1).known is not None:
        value, offset = add.x, offset + int(required(add.input(1).known).item())
    return value.source, offset


@rejects("Slice", "need a Slice's axes when it has steps", lambda n: n.input(4) and not n.input(3))
def _default_axes(n: Site) -> list[Value]:
    x, starts, ends, _, steps = n.operands(5)
    return n.again([x, starts, ends, starts.like(range(starts.size(0))), steps])


def _bounds(n: Site) -> list[tuple[int, int, int, int]]:
    """Return the axis, start, end and step of each cut."""
    columns = (n.input(index).ints() for index in (3, 1, 2, 4))
    return list(zip(*columns, strict=False))


def _is_odd_reversal(n: Site) -> bool:
    if not n.input(4) or min(n.input(4).ints(), default=1) > 0:
        return False
    if not n.x.is_static or any(value.known is None for value in n.inputs[1:]):
        return True
    return any(step < 0 and start >= n.x.size(axis) for axis, start, _, step in _bounds(n))


@miscomputes("Slice", "misplace the bounds of a backward Slice", _is_odd_reversal)
def _gather_backwards(n: Site) -> Value:
    result, starts, ends, axes, steps = n.inputs
    for position, (axis, step) in enumerate(zip(axes.ints(), steps.ints(), strict=False)):
        start, end = (bounds.cast(TensorProto.INT64).take(position, 0) for bounds in (starts, ends))
        if step > 0:
            result = result.slice(axis, start, end, step)
            continue
        size = n.x.extent(axis)
        start, end = ((bound < 0).where(bound + size, bound) for bound in (start, end))
        first, last = start.clamp(0, size - 1), end.clamp(-1, size - 1)
        count = (first - last - step - 1).apply("Max", 0) // -step
        result = result.take(first + n.arange(count) * step, axis)
    return result
