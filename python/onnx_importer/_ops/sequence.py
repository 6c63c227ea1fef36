"""Sequences whose elements are known, which then need not exist at run time."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

from onnx_importer._builder import Builder, DeclinedError, Operation, Tensor
from onnx_importer._graph.nodes import Graph
from onnx_importer._graph.types import Wrapper
from onnx_importer._ops.decomposition import Results, decomposition
from onnx_importer._proto.instantiate import LONGEST_PREFIX

EDITS = ("SequenceInsert", "SequenceErase")
ORIGINS = ("SequenceEmpty", "SequenceConstruct", "SplitToSequence")


@decomposition("ConcatFromSequence")
def concatenate(b: Builder, sequence: Tensor, *, axis: int, new_axis: int) -> Tensor:
    if (stacked := _stacked(sequence)) is None:
        if not (parts := elements(sequence)):
            raise DeclinedError("the sequence is empty")
        return b.concat([part.unsqueeze(axis) for part in parts] if new_axis else parts, axis)
    if new_axis:
        return stacked.move_axis(0, axis)
    count, *extents = stacked.extents()
    axis %= len(extents)
    extents[axis] = extents[axis] * count
    return stacked.move_axis(0, axis).reshape(extents)


@decomposition("SequenceAt")
def element(b: Builder, sequence: Tensor, position: Tensor) -> Tensor:
    if (stacked := _stacked(sequence)) is not None:
        return stacked.take(position.scalar(), 0)
    makers = _lazy_elements(sequence)
    return makers[_index(position, len(makers))]()


@decomposition("SequenceLength")
def length(b: Builder, sequence: Tensor) -> Tensor:
    stacked = _stacked(sequence)
    return b.as_tensor(len(_lazy_elements(sequence)) if stacked is None else stacked.extent(0))


@decomposition("SequenceMap")
def map_elements(b: Builder, sequence: Tensor, *others: Tensor, body: Graph) -> Results:
    if not (first := elements(sequence)):
        raise DeclinedError("the sequence is empty")
    columns = [elements(v) if isinstance(v.type, Wrapper) else [v] * len(first) for v in others]
    prefix, names = b.node.node.name[:LONGEST_PREFIX], b.sweep.model.file.names
    # The names are also the keys of the body's weights in parameter files.
    rows = [
        b.inline(body, arguments, rename=lambda name: names.fresh(f"{prefix}/{name}"))
        for arguments in zip(first, *columns, strict=False)
    ]
    return [b.op("SequenceConstruct", *column) for column in zip(*rows, strict=True)]


def elements(sequence: Tensor) -> list[Tensor]:
    return [make() for make in _lazy_elements(sequence)]


def _lazy_elements(sequence: Tensor) -> list[Callable[[], Tensor]]:
    """Return a maker for each element, so that taking one does not add nodes for all."""
    edits = []
    while (edit := sequence.made_by(*EDITS)) is not None:
        edits.append(edit)
        sequence = edit.x
    if (origin := sequence.made_by(*ORIGINS)) is None:
        raise DeclinedError("the sequence's elements are known only at run time")
    if origin.op_type == "SplitToSequence":
        items = _split_parts(origin)
    else:
        items = [partial(_itself, value) for value in origin.operands]
    for edit in reversed(edits):
        if edit.op_type == "SequenceErase":
            del items[_index(edit.optional(1), len(items))]
        else:
            position = edit.operand(2).as_int() if edit.has(2) else len(items)
            items.insert(position, partial(_itself, edit.operand(1)))
    return items


def _index(position: Tensor | None, count: int) -> int:
    index = -1 if position is None else position.as_int()
    if not -count <= index < count:
        raise DeclinedError(f"the sequence has no element {index}")
    return index


def _itself(value: Tensor) -> Tensor:
    return value


def _split_parts(split: Operation) -> list[Callable[[], Tensor]]:
    whole, sizes, axis = split.x, split.optional(1), split.attr("axis", 0)
    if sizes is not None and sizes.rank:
        bounds = [0, *accumulate(sizes.ints())]
    elif sizes is not None or split.attr("keepdims", 1):
        step = 1 if sizes is None else max(sizes.as_int(), 1)
        bounds = [*range(0, whole.size(axis), step), whole.size(axis)]
    else:
        return [partial(whole.take, index, axis) for index in range(whole.size(axis))]
    return [partial(whole.slice, axis, start, stop) for start, stop in pairwise(bounds)]


def _stacked(sequence: Tensor) -> Tensor | None:
    """Return the tensor whose slices along axis 0 are the sequence's elements, if there is one."""
    split = sequence.made_by("SplitToSequence")
    if split is None or split.has(1):
        return None
    axis = split.x.axis(split.attr("axis", 0))
    stacked = split.x.move_axis(axis, 0)
    return stacked.unsqueeze(axis + 1) if split.attr("keepdims", 1) else stacked
