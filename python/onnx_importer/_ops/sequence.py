"""Sequences and optionals. A sequence whose elements are known need not exist at run time."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from onnx_importer._ir.nodes import Graph, Node
from onnx_importer._ir.proto.instantiate import LONGEST_PREFIX
from onnx_importer._ir.types import Wrapper
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, form, untyped
from onnx_importer._rewrite.rules import Results, decomposition

EDITS = ("SequenceInsert", "SequenceErase")
ORIGINS = ("SequenceEmpty", "SequenceConstruct", "SplitToSequence")
_Maker = Callable[[int], Tensor]


@decomposition(op.ConcatFromSequence)
def concat_from_sequence_as_concat(
    b: Builder, sequence: Tensor, *, axis: int, new_axis: int
) -> Tensor:
    if (stacked := _stacked(sequence)) is None:
        if not (parts := elements(b, sequence)):
            raise DeclinedError("the sequence is empty")
        return b.concat([part.unsqueeze(axis) for part in parts] if new_axis else parts, axis)
    if new_axis:
        return stacked.move_axis(0, axis)
    count, *extents = stacked.extents()
    axis %= len(extents)
    extents[axis] = extents[axis] * count
    return stacked.move_axis(0, axis).reshape(extents)


@decomposition(op.SequenceAt)
def sequence_at_as_element(b: Builder, sequence: Tensor, position: Tensor) -> Tensor:
    if (stacked := _stacked(sequence)) is not None:
        return stacked.take(position.scalar(), 0)
    origin, sources = _sources(b, sequence)
    return _made(b, _first_elements(origin)[1], sources[_index(position, len(sources))])


@decomposition(op.SequenceLength)
def sequence_length_as_number(b: Builder, sequence: Tensor) -> Tensor:
    stacked = _stacked(sequence)
    return b.as_tensor(len(_sources(b, sequence)[1]) if stacked is None else stacked.extent(0))


@decomposition(op.SequenceMap)
def sequence_map_unrolled(b: Builder, sequence: Tensor, *others: Tensor, body: Graph) -> Results:
    if not (first := elements(b, sequence)):
        raise DeclinedError("the sequence is empty")
    columns = [elements(b, v) if isinstance(v.type, Wrapper) else [v] * len(first) for v in others]
    prefix, names = b.node.node.name[:LONGEST_PREFIX], b.sweep.model.file.names
    # The names are also the keys of the body's weights in parameter files.
    rows = [
        b.inline(body, arguments, rename=lambda name: names.fresh(f"{prefix}/{name}"))
        for arguments in zip(first, *columns, strict=False)
    ]
    return [b.op("SequenceConstruct", *column) for column in zip(*rows, strict=True)]


def elements(b: Builder, sequence: Tensor) -> list[Tensor]:
    origin, sources = _sources(b, sequence)
    _, make = _first_elements(origin)
    return [_made(b, make, source) for source in sources]


def _sources(b: Builder, sequence: Tensor) -> tuple[NodeView, list[int | Node]]:
    """Replay the edits that led to a sequence, from the last one whose result is known."""
    known, wanted, edits = b.sweep.sequences, sequence.value, []
    while sequence.value not in known and (edit := sequence.producer(*EDITS)) is not None:
        edits.append(edit)
        sequence = edit.x
    if sequence.value in known:
        # The list moves along a chain of edits, which so takes linear time and memory.
        start, sources = known.pop(sequence.value)
    elif (origin := sequence.producer(*ORIGINS)) is not None:
        start, sources = origin.node, [*range(_first_elements(origin)[0])]
    else:
        raise DeclinedError("the sequence's elements are known only at run time")
    for edit in reversed(edits):
        if edit.op_type == "SequenceErase":
            del sources[_index(edit.optional(1), len(sources))]
        else:
            sources.insert(edit.operand(2).as_int() if edit.has(2) else len(sources), edit.node)
    known[wanted] = start, sources
    return b.view(start), sources


def _first_elements(origin: NodeView) -> tuple[int, _Maker]:
    """Return their count, and a maker, so that taking one does not add nodes for all."""
    if origin.op_type != "SplitToSequence":
        return len(origin.node.inputs), origin.operand
    whole, sizes, axis = origin.x, origin.optional(1), origin.attr("axis", 0)
    if sizes is not None and sizes.rank:
        ends = np.append(0, sizes.array().cumsum())
        return len(ends) - 1, lambda i: whole.slice(axis, int(ends[i]), int(ends[i + 1]))
    size = whole.size(axis)
    if _splits_singly(origin) and not origin.attr("keepdims", 1):
        return size, lambda index: whole.take(index, axis)
    step = 1 if sizes is None else max(sizes.as_int(), 1)
    return -(-size // step), lambda i: whole.slice(axis, i * step, min((i + 1) * step, size))


def _splits_singly(split: NodeView) -> bool:
    """Without `keepdims`, ONNX Runtime drops the axis for any scalar, and fails unless it is 1."""
    size = split.optional(1)
    return size is None or (not size.rank and (size.known == 1 or not split.attr("keepdims", 1)))


def _made(b: Builder, make: _Maker, source: int | Node) -> Tensor:
    return make(source) if isinstance(source, int) else b.view(source).operand(1)


def _index(position: Tensor | None, count: int) -> int:
    index = -1 if position is None else position.as_int()
    if not -count <= index < count:
        raise DeclinedError(f"the sequence has no element {index}")
    return index


def _stacked(sequence: Tensor) -> Tensor | None:
    """Return the tensor whose slices along axis 0 are the sequence's elements, if there is one."""
    split = sequence.producer("SplitToSequence")
    if split is None or not _splits_singly(split):
        return None
    axis = split.x.axis(split.attr("axis", 0))
    stacked = split.x.move_axis(axis, 0)
    return stacked.unsqueeze(axis + 1) if split.attr("keepdims", 1) else stacked


def _is_split_or_uneven(n: NodeView) -> bool:
    """The lowerings give all elements one type, and mishandle most forms of SplitToSequence."""
    if n.x.producer("SplitToSequence", *EDITS) is not None:
        return True
    return n.x.producer(*ORIGINS) is not None and not n.y.is_static


_READS = {"sequence-element-shapes": _is_split_or_uneven}

FORMS = [
    form(*EDITS, *ORIGINS[1:], axis=ANY, keepdims=ANY, typed_by=untyped),
    form(op.SequenceAt, op.SequenceLength, apart=_READS, typed_by=untyped),
    form(op.SequenceMap, name="sequence-map", typed_by=untyped),
    form(op.Optional, op.OptionalGetElement, op.OptionalHasElement, type=ANY, typed_by=untyped),
]
RULES = [
    concat_from_sequence_as_concat,
    sequence_at_as_element,
    sequence_length_as_number,
    sequence_map_unrolled,
]
