"""Step 3: scan outputs, and sequences that gain one element each time, as carried tensors."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from onnx_importer._builder import Builder, DeclinedError, Tensor, UnknownError
from onnx_importer._ops.loop.accumulators import Accumulator, Growing, Rows
from onnx_importer._ops.loop.parts import LoopParts, counted_loop
from onnx_importer._ops.sequence import elements


class Collected(NamedTuple):
    piece: Tensor  # what each iteration adds
    axis: int | None = None  # along which the pieces are concatenated, if they are not stacked


def run_collecting(
    b: Builder, loop: LoopParts, trips: Tensor, appended: dict[int, Collected]
) -> list[Tensor]:
    """Return all the Loop's results. The state is its own tensors, then each accumulator's."""
    plain, carried_types = loop.tensor_positions, loop.carried_types
    prefixes = {position: elements(loop.initial[position]) for position in appended}
    collected = [*appended.values(), *map(Collected, loop.scanned)]
    accumulators = [_accumulator(b, trips, item) for item in collected]

    def split(state: Sequence[Tensor]) -> list[list[Tensor]]:
        rest = iter(state[len(plain) :])
        return [list(islice(rest, len(item.initial))) for item in accumulators]

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        wanted = [*(loop.updated[i] for i in plain), *(item.piece for item in collected)]
        results = loop.run_body(index, loop.with_sequences(state), wanted)
        new, pieces = results[: len(plain)], results[len(plain) :]
        for item, part, piece in zip(accumulators, split(state), pieces, strict=True):
            new += item.append(part, piece, index)
        return new

    final = counted_loop(
        b,
        trips,
        [*(loop.initial[i] for i in plain), *(v for item in accumulators for v in item.initial)],
        [*(carried_types[i] for i in plain), *(t for item in accumulators for t in item.types)],
        step,
    )
    joined = [item.result(part) for item, part in zip(accumulators, split(final), strict=True)]
    results = dict(zip(plain, final, strict=False))
    for (position, item), whole in zip(appended.items(), joined, strict=False):
        results[position] = _as_sequence(b, prefixes[position], whole, item.axis)
    return [*(results[position] for position in sorted(results)), *joined[len(appended) :]]


def appended_pieces(loop: LoopParts) -> dict[int, Collected]:
    """Return what the body appends to each carried sequence, by position."""
    positions = sorted(set(range(len(loop.carried))) - set(loop.tensor_positions))
    return {position: _appended(loop, position) for position in positions}


def _appended(loop: LoopParts, position: int) -> Collected:
    carried, insert = loop.carried[position], loop.updated[position].made_by("SequenceInsert")
    is_append = insert is not None and insert.x.is_copy_of(carried) and not insert.has(2)
    if insert is None or not is_append or _reads(loop, carried) != 1 or _reads(loop, insert.y) != 1:
        raise DeclinedError("its body does more with a sequence than append to it")
    piece, result = insert.operand(1), loop.node.result(position)
    if piece.is_static:
        return Collected(piece)
    # Pieces may differ in shape, unless the way in which they are joined rules that out.
    axes: set[int | None] = set()
    for user in [] if result is None else result.users:
        if user is None or user.op_type != "ConcatFromSequence":
            raise UnknownError("size", "the elements of its sequence may differ in shape")
        axes.add(None if user.attr("new_axis", 0) else piece.axis(user.attr("axis", 0)))
    if len(axes) > 1:
        raise DeclinedError("its sequence is joined in several ways")
    return Collected(piece, axes.pop() if axes else None)


def _reads(loop: LoopParts, sequence: Tensor) -> int:
    """Count the uses of a sequence and of its copies."""
    readers = (node for node in loop.body.walk() if not node.is_op("Identity"))
    read = loop.node.builder.tensors(v for n in readers for v in n.inputs if v is not None)
    return sum(tensor.is_copy_of(sequence) for tensor in (*read, *loop.updated))


def _accumulator(b: Builder, trips: Tensor, item: Collected) -> Accumulator:
    if trips.is_known and trips.as_int() > 0 and item.piece.is_static and all(item.piece.sizes):
        return Rows(b, item.piece, trips.as_int())
    return Growing(b, item.piece, item.axis)


def _as_sequence(b: Builder, prefix: list[Tensor], whole: Tensor, axis: int | None) -> Tensor:
    if axis is not None:
        return b.op("SequenceConstruct", *prefix, whole)
    if any(first.is_static and first.shape != whole.shape[1:] for first in prefix):
        raise DeclinedError("the elements of its sequence differ in shape")
    stacked = b.concat([*(first.unsqueeze(0) for first in prefix), whole], 0)
    return b.op("SplitToSequence", stacked, axis=0, keepdims=0)
