"""Step 3: scan outputs, and sequences that gain one element each time, as carried tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

from onnx_importer._ir.types import ValueType
from onnx_importer._ops.loop.accumulators import Accumulator, Growing, Rows
from onnx_importer._ops.loop.parts import LoopParts, counted_loop
from onnx_importer._ops.sequence import elements
from onnx_importer._rewrite import Builder, DeclinedError, Tensor, UnknownError


class Collected(NamedTuple):
    piece: Tensor  # what each iteration adds
    axis: int | None = None  # along which the pieces are concatenated, if they are not stacked


# A back end copies all that a Loop carries in each iteration. So a long Loop is run in chunks, and
# only the rows of one chunk are copied that often.
_CHUNK, _LONG = 64, 256
_Step = Callable[[Tensor, list[Tensor]], list[Tensor]]  # gives the new state, then the pieces


def run_collecting(
    b: Builder, loop: LoopParts, trips: Tensor, appended: dict[int, Collected]
) -> list[Tensor]:
    """Return all the Loop's results."""
    plain, carried_types = loop.tensor_positions, loop.carried_types
    prefixes = {position: elements(b, loop.initial[position]) for position in appended}
    collected = [*appended.values(), *map(Collected, loop.scanned)]
    initial, state_types = [loop.initial[i] for i in plain], [carried_types[i] for i in plain]

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        wanted = [*(loop.updated[i] for i in plain), *(item.piece for item in collected)]
        return loop.run_body(index, loop.with_sequences(state), wanted)

    def run(count: Tensor, first: list[Tensor], body: _Step) -> list[Tensor]:
        accumulators = [_accumulator(b, count, item) for item in collected]
        return _accumulating_loop(b, count, first, state_types, accumulators, body)

    def chunk(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        start = index * _CHUNK
        return run((trips - start).apply("Min", _CHUNK), state, lambda i, s: step(start + i, s))

    if b.device is None:
        final = run(trips, initial, step)
    elif _is_chunked(loop, trips):
        joins = [Growing(b, item.piece, item.axis, takes_rows=True) for item in collected]
        final = _accumulating_loop(
            b, (trips + _CHUNK - 1) // _CHUNK, initial, state_types, joins, chunk
        )
    else:  # Once its body is legal, more of its sizes may be static.
        raise DeclinedError("it gains nothing from chunks")
    joined = final[len(plain) :]
    results = dict(zip(plain, final, strict=False))
    for (position, item), whole in zip(appended.items(), joined, strict=False):
        results[position] = _as_sequence(b, prefixes[position], whole, item.axis)
    return [*(results[position] for position in sorted(results)), *joined[len(appended) :]]


def _is_chunked(loop: LoopParts, trips: Tensor) -> bool:
    """Only an innermost Loop is, so that the depth of nesting grows by one at most.

    Nor is one of dynamic sizes, since IREE can misplace a size that two nested loops share.
    """
    is_long = not trips.is_known or trips.as_int() > _LONG
    is_static = all(item.is_static for item in (*loop.carried, *loop.scanned))
    return is_long and is_static and not any(node.subgraphs for node in loop.body.nodes)


def _accumulating_loop(
    b: Builder,
    trips: Tensor,
    initial: list[Tensor],
    state_types: list[ValueType],
    accumulators: Sequence[Accumulator],
    body: _Step,
) -> list[Tensor]:
    """The state is the Loop's own tensors, then each accumulator's."""
    own = len(initial)

    def split(state: Sequence[Tensor]) -> list[list[Tensor]]:
        rest = iter(state[own:])
        return [list(islice(rest, len(item.initial))) for item in accumulators]

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        results = body(index, state[:own])
        new, pieces = results[:own], results[own:]
        for item, part, piece in zip(accumulators, split(state), pieces, strict=True):
            new += item.append(part, piece, index)
        return new

    final = counted_loop(
        b,
        trips,
        [*initial, *(tensor for item in accumulators for tensor in item.initial)],
        [*state_types, *(known for item in accumulators for known in item.types)],
        step,
    )
    joined = (item.result(part) for item, part in zip(accumulators, split(final), strict=True))
    return [*final[:own], *joined]


def appended_pieces(loop: LoopParts) -> dict[int, Collected]:
    """Return what the body appends to each carried sequence, by position."""
    positions = sorted(set(range(len(loop.carried))) - set(loop.tensor_positions))
    return {position: _appended(loop, position) for position in positions}


def _appended(loop: LoopParts, position: int) -> Collected:
    carried, insert = loop.carried[position], loop.updated[position].producer("SequenceInsert")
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
