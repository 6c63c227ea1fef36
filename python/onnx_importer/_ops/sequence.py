"""Sequences and optionals. A sequence whose elements are known need not exist at run time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
from onnx import TensorProto as T

from onnx_importer._ir.nodes import Graph, Node
from onnx_importer._ir.proto.instantiate import LONGEST_PREFIX
from onnx_importer._ir.tensors.arrays import to_array
from onnx_importer._ir.types import Wrapper
from onnx_importer._rewrite import (
    Builder,
    DeclinedError,
    Extent,
    NodeView,
    Tensor,
    is_number,
    op,
    product,
)
from onnx_importer._rewrite.forms import ANY, form, untyped
from onnx_importer._rewrite.rules import Results, decomposition

EDITS = ("SequenceInsert", "SequenceErase")
ORIGINS = ("SequenceEmpty", "SequenceConstruct", "SplitToSequence")
_Maker = Callable[[int], Tensor]


@decomposition(op.ConcatFromSequence)
def concat_from_sequence_as_concat(
    b: Builder, sequence: Tensor, *, axis: int, new_axis: int
) -> Tensor:
    split = sequence.producer("SplitToSequence")
    if split is not None and not new_axis and _is_split_along(split, axis):
        return split.x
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
    split = sequence.producer("SplitToSequence")
    if split is not None and not (position.is_known and _has_fixed_pieces(split)):
        return _piece(b, split, _wrapped(position, _piece_count(b, split)))
    if not position.is_known:
        return _chosen(b, elements(b, sequence), position)
    origin, sources = _sources(b, sequence)
    return _made(b, _first_elements(origin)[1], sources[_index(position, len(sources))])


def _wrapped(position: Tensor, count: Extent) -> Tensor:
    index = position.scalar().cast(T.INT64)
    return (index < 0).where(index + count, index)


def _has_fixed_pieces(split: NodeView) -> bool:
    sizes = split.operand(1)
    is_static = isinstance(split.x.shape[split.x.axis(split.attr("axis", 0))], int)
    return sizes.is_known and (bool(sizes.rank) or is_static)


def _piece_count(b: Builder, split: NodeView) -> Extent:
    if (sizes := split.operand(1)).rank:
        return sizes.extent(0)
    step = sizes.cast(T.INT64)
    return (step + split.x.extent(split.attr("axis", 0)) - 1) // step


def _piece(b: Builder, split: NodeView, index: Tensor) -> Tensor:
    sizes, axis = split.operand(1).cast(T.INT64), split.attr("axis", 0)
    if (fill := sizes.producer("ConstantOfShape")) is not None:  # whose pieces have a static size
        step = int(to_array(fill.attr("value")).item())
        return split.x.take(b.arange(step) + index * step, axis)
    length = sizes.take(index, 0) if sizes.rank else sizes
    end = sizes.apply("CumSum", 0).take(index, 0) if sizes.rank else (index + 1) * sizes
    return split.x.slice(axis, end - length, end)


def _chosen(b: Builder, parts: Sequence[Tensor], position: Tensor) -> Tensor:
    """Elements of different shapes are laid end to end, and the one is cut out again."""
    if len({part.rank for part in parts}) != 1:
        raise DeclinedError("the sequence's elements have no common rank")
    index = _wrapped(position, len(parts))
    if all(part.is_static and part.shape == parts[0].shape for part in parts):
        return b.concat([part.unsqueeze(0) for part in parts], 0).take(index, 0)

    def of_chosen(extents: Sequence[Extent]) -> Extent:
        is_common = all(isinstance(x, int) and is_number(extents[0], x) for x in extents)
        return extents[0] if is_common else b.vector(extents).take(index, 0)

    counts = [product(part.extents()) for part in parts]
    flat = b.concat([x.reshape([count]) for x, count in zip(parts, counts, strict=True)], 0)
    starts: list[Extent] = list(accumulate(counts[:-1], initial=0))
    extents = [of_chosen([x.extent(axis) for x in parts]) for axis in range(parts[0].rank)]
    return flat.take(b.arange(product(extents)) + of_chosen(starts), 0).reshape(extents)


@decomposition(op.SequenceLength)
def sequence_length_as_number(b: Builder, sequence: Tensor) -> Tensor:
    if (stacked := _stacked(sequence)) is not None:
        return b.as_tensor(stacked.extent(0))
    if (split := sequence.producer("SplitToSequence")) is not None:
        return b.as_tensor(_piece_count(b, split))
    return b.const(len(_sources(b, sequence)[1]))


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
    if _drops_axis(origin):
        return size, lambda index: whole.take(index, axis)
    step = 1 if sizes is None else max(sizes.as_int(), 1)
    return -(-size // step), lambda i: whole.slice(axis, i * step, min((i + 1) * step, size))


def _splits_singly(split: NodeView) -> bool:
    """Without `keepdims`, ONNX Runtime drops the axis for any scalar, and fails unless it is 1."""
    size = split.optional(1)
    return size is None or (not size.rank and (size.known == 1 or not split.attr("keepdims", 1)))


def _is_split_along(split: NodeView, axis: int) -> bool:
    return not _drops_axis(split) and split.x.axis(axis) == split.x.axis(split.attr("axis", 0))


def _drops_axis(split: NodeView) -> bool:
    return _splits_singly(split) and not split.attr("keepdims", 1)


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
