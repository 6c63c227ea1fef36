"""Sequences whose elements are known, which need not exist at run time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

from onnx_importer._graph.types import Wrapper
from onnx_importer._legalize.rule import NO_LOWERING, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value, required
from onnx_importer._opsets.instantiate import copy_graph

_EDITS = ("SequenceInsert", "SequenceErase")
_ORIGINS = ("SequenceEmpty", "SequenceConstruct", "SplitToSequence")


def elements(sequence: Value) -> list[Value]:
    return [make() for make in _lazy_elements(sequence)]


def _lazy_elements(sequence: Value) -> list[Callable[[], Value]]:
    """Return a maker for each element, so that taking one does not add nodes for all."""
    edits = []
    while (edit := sequence.made_by(*_EDITS)) is not None:
        edits.append(edit)
        sequence = edit.x
    origin = required(sequence.made_by(*_ORIGINS))
    if origin.op_type == "SplitToSequence":
        items = _split_parts(origin)
    else:
        items = [partial(_itself, value) for value in origin.inputs]
    for edit in reversed(edits):
        if edit.op_type == "SequenceErase":
            del items[edit.input(1).ints()[0] if edit.input(1) else -1]
        else:
            position = edit.input(2).ints()[0] if edit.input(2) else len(items)
            items.insert(position, partial(_itself, edit.input(1)))
    return items


def _itself(value: Value) -> Value:
    return value


def _split_parts(split: Site) -> list[Callable[[], Value]]:
    (whole, sizes), axis = split.operands(2), split.attr("axis", 0)
    if sizes and sizes.rank:
        bounds = [0, *accumulate(sizes.ints())]
    elif sizes or split.attr("keepdims", 1):
        bounds = [*range(0, whole.size(axis), sizes.ints()[0] if sizes else 1), whole.size(axis)]
    else:
        return [partial(whole.take, index, axis) for index in range(whole.size(axis))]
    return [partial(whole.slice, axis, start, stop) for start, stop in pairwise(bounds)]


def _stacked(sequence: Value) -> Value | None:
    """Return the tensor whose slices along axis 0 are the sequence's elements, if there is one."""
    split = sequence.made_by("SplitToSequence")
    if split is None or split.input(1) or split.attr("keepdims", 1):
        return None
    return split.x.move_axis(split.attr("axis", 0), 0)


@rejects("ConcatFromSequence", NO_LOWERING)
def _concatenate(n: Site) -> Value:
    axis, is_stack = n.attr("axis"), n.attr("new_axis", 0)
    if (stacked := _stacked(n.x)) is None:
        parts = elements(n.x)
        required(parts or None)
        return n.concat([part.unsqueeze(axis) for part in parts] if is_stack else parts, axis)
    if is_stack:
        return stacked.move_axis(0, axis)
    axis %= stacked.rank - 1
    count, *sizes = stacked.extents()
    sizes[axis] = sizes[axis] * count
    return stacked.move_axis(0, axis).reshape(sizes)


def _is_split_or_uneven(n: Site) -> bool:
    """The lowerings give all elements one type, and mishandle most forms of SplitToSequence."""
    is_uneven = isinstance(n.x.type, Wrapper) and not n.y.is_static
    return n.x.made_by(*_EDITS, *_ORIGINS) is not None and bool(
        is_uneven or n.x.made_by("SplitToSequence", *_EDITS)
    )


@rejects("SequenceAt", "lose the shapes of a sequence's elements", _is_split_or_uneven)
def _element(n: Site) -> Value:
    if (stacked := _stacked(n.x)) is not None:
        return stacked.take(n.input(1).reshape([]), 0)
    return _lazy_elements(n.x)[n.input(1).ints()[0]]()


@rejects("SequenceLength", "lose the shapes of a sequence's elements", _is_split_or_uneven)
def _length(n: Site) -> Value:
    stacked = _stacked(n.x)
    return n.y.like(len(_lazy_elements(n.x)) if stacked is None else stacked.extent(0))


@rejects("SequenceMap", "cannot map over a sequence", lambda n: n.x.made_by(*_EDITS, *_ORIGINS))
def _map_elements(n: Site) -> list[Value]:
    count = len(_lazy_elements(n.x))
    columns = [elements(v) if isinstance(v.type, Wrapper) else [v] * count for v in n.inputs]
    rows = [
        n.inline(copy_graph(n.attr("body"), n.node, n.model.names), arguments)
        for arguments in zip(*columns, strict=False)
    ]
    return [
        n.op("SequenceConstruct", *column) for column in zip(*required(rows or None), strict=True)
    ]
