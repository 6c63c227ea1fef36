"""Scan outputs, and sequences that gain one element each time, as carried tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from onnx_importer._ir.operands import is_random
from onnx_importer._ir.types import ValueType
from onnx_importer._ops.loop.accumulators import Accumulator, Growing, Rows
from onnx_importer._ops.loop.parts import FLAG_TYPE, LoopParts, Step, counted_loop, while_loop
from onnx_importer._ops.sequence import elements
from onnx_importer._rewrite import END, Builder, DeclinedError, Extent, Tensor, UnknownError


class Collected(NamedTuple):
    piece: Tensor  # what each iteration adds
    axis: int | None = None  # along which the pieces are concatenated, if they are not stacked


_STRIDE, _CHUNK, _LONG = 8, 16, 256  # iterations
_MOST_UNROLLED_NODES = 16


def run_collecting(b: Builder, loop: LoopParts, trips: Tensor | None) -> list[Tensor]:
    """Return all the Loop's results. Without a number of trips, its condition ends it."""
    plain, carried_types, appended = loop.tensor_positions, loop.carried_types, _appended_to(loop)
    prefixes = {position: elements(b, loop.initial[position]) for position in appended}
    collected = [*appended.values(), *map(Collected, loop.scanned)]
    initial, state_types = [loop.initial[i] for i in plain], [carried_types[i] for i in plain]
    pieces = [item.piece for item in collected]
    wanted = [*(loop.updated[i] for i in plain), *pieces]

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        return loop.run_body(index, loop.with_sequences(state), wanted)

    def run(count: Tensor | None, first: list[Tensor], body: Step) -> list[Tensor]:
        accumulators = [_accumulator(b, count, item) for item in collected]
        own_types = [FLAG_TYPE] * (count is None) + state_types
        return _accumulating_loop(b, count, first, own_types, accumulators, body)

    def is_below_limit(count: Tensor) -> Tensor:
        return count < (END if loop.limit is None else loop.limit.scalar())

    def tested_step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        given = loop.with_sequences(state[1:])
        condition, *new = loop.run_body(index, given, [loop.condition_out, *wanted])
        return [condition.scalar() & is_below_limit(index + 1), *new]

    if b.device is not None:
        if trips is None or not _is_chunked(loop, trips, pieces):
            # Once its body is legal, more of its sizes may be static.
            raise DeclinedError("it gains nothing from chunks")
        repeat_in = _in_strides if _has_small_body(loop, pieces) else _in_chunks
        final = repeat_in(b, trips, initial, state_types, pieces, step)
    elif trips is None:
        starts = is_below_limit(b.const(0))
        starts = starts if loop.condition is None else starts & loop.condition.scalar()
        final = run(None, [starts, *initial], tested_step)[1:]
    else:
        final = run(trips, initial, step)
    joined = final[len(plain) :]
    results = dict(zip(plain, final, strict=False))
    for (position, item), whole in zip(appended.items(), joined, strict=False):
        results[position] = _as_sequence(b, prefixes[position], whole, item.axis)
    return [*(results[position] for position in sorted(results)), *joined[len(appended) :]]


def _is_chunked(loop: LoopParts, trips: Tensor, pieces: Sequence[Tensor]) -> bool:
    """Only an innermost Loop is, so that the depth of nesting grows by two at most.

    Nor is one of dynamic sizes, since IREE can misplace a size that two nested loops share.
    """
    is_long = not trips.is_known or trips.as_int() > _LONG
    is_static = all(x.is_static for x in (*loop.carried, *pieces)) and all(
        all(x.sizes) for x in pieces
    )
    return is_long and is_static and not any(node.subgraphs for node in loop.body.nodes)


def _has_small_body(loop: LoopParts, pieces: Sequence[Tensor]) -> bool:
    """Such an iteration costs a back end more than its kernels do."""
    elements = max(sum(math.prod(x.sizes) for x in part) for part in (loop.carried, pieces))
    if elements * _STRIDE**3 > loop.node.device.cached_floats:
        return False
    nodes = [node for node in loop.body.nodes if not node.is_op("Constant", "Identity")]
    return len(nodes) <= _MOST_UNROLLED_NODES and not any(map(is_random, nodes))


def _in_strides(
    b: Builder,
    trips: Tensor,
    initial: list[Tensor],
    state_types: list[ValueType],
    pieces: Sequence[Tensor],
    step: Step,
) -> list[Tensor]:
    """Take several steps in an iteration.

    A step past the end repeats the last one from the same state, so the body sees no new values.
    """
    own = len(initial)

    def stride(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        results = [step(index * _STRIDE, state)]
        for offset in range(1, _STRIDE):
            number = index * _STRIDE + offset
            pairs = zip(results[-1][:own], state, strict=True)
            state = [(number < trips).where(new, old) for new, old in pairs]
            results.append(step(number.apply("Min", trips - 1), state))
        stacks = zip(*(result[own:] for result in results), strict=True)
        return [*results[-1][:own], *(b.concat([x.unsqueeze(0) for x in s], 0) for s in stacks)]

    samples = [b.full([_STRIDE, *x.sizes], 0, x.dtype) for x in pieces]
    count = (trips + (_STRIDE - 1)) // _STRIDE
    final = _in_chunks(b, count, initial, state_types, samples, stride, _STRIDE)
    return [*final[:own], *_first_rows(final[own:], _STRIDE, pieces, trips)]


def _in_chunks(
    b: Builder,
    trips: Tensor,
    initial: list[Tensor],
    state_types: list[ValueType],
    pieces: Sequence[Tensor],
    step: Step,
    length: int = _CHUNK,
) -> list[Tensor]:
    """A back end copies all that a Loop carries in each iteration. So that is only a chunk's rows.

    Where they stay in the cache, the chunks are collected in larger ones.
    """
    elements = sum(math.prod(x.sizes) for x in pieces)
    levels = 2 if elements * length**2 <= b.node.device.cached_floats else 1

    def run_from(start: Extent, state: list[Tensor], level: int) -> list[Tensor]:
        span = length**level
        count = (trips - start + (span - 1)) // span
        samples = [b.full([*[length] * level, *x.sizes], 0, x.dtype) for x in pieces]
        accumulators: list[Accumulator]
        if level == levels:
            accumulators = [_accumulator(b, count, Collected(x)) for x in samples]
        else:
            count, accumulators = count.apply("Min", length), [Rows(b, x, length) for x in samples]

        def chunk(index: Tensor, state: list[Tensor]) -> Sequence[Tensor]:
            first = index * span + start
            return run_from(first, state, level - 1) if level else step(first, state)

        return _accumulating_loop(b, count, state, state_types, accumulators, chunk)

    final, own = run_from(0, initial, levels), len(initial)
    return [*final[:own], *_first_rows(final[own:], length**levels, pieces, trips)]


def _first_rows(
    stacks: Sequence[Tensor], span: int, pieces: Sequence[Tensor], trips: Tensor
) -> list[Tensor]:
    """Each stack is of groups of `span` pieces, and its last group may run past the end."""
    pairs = zip(stacks, pieces, strict=True)
    return [x.reshape([x.extent(0) * span, *like.sizes]).slice(0, 0, trips) for x, like in pairs]


def _accumulating_loop(
    b: Builder,
    trips: Tensor | None,
    initial: list[Tensor],
    state_types: list[ValueType],
    accumulators: Sequence[Accumulator],
    body: Step,
) -> list[Tensor]:
    """The state is the Loop's own tensors, then each accumulator's. `body` adds the pieces."""
    own = len(initial)

    def split(state: Sequence[Tensor]) -> list[list[Tensor]]:
        rest = iter(state[own:])
        return [list(islice(rest, len(item.initial))) for item in accumulators]

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        results = body(index, state[:own])
        new, pieces = [*results[:own]], results[own:]
        for item, part, piece in zip(accumulators, split(state), pieces, strict=True):
            new += item.append(part, piece, index)
        return new

    repeat = partial(while_loop, b) if trips is None else partial(counted_loop, b, trips)
    final = repeat(
        [*initial, *(tensor for item in accumulators for tensor in item.initial)],
        [*state_types, *(known for item in accumulators for known in item.types)],
        step,
    )
    joined = (item.result(part) for item, part in zip(accumulators, split(final), strict=True))
    return [*final[:own], *joined]


def _appended_to(loop: LoopParts) -> dict[int, Collected]:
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


def _accumulator(b: Builder, trips: Tensor | None, item: Collected) -> Accumulator:
    count = trips.as_int() if trips is not None and trips.is_known else 0
    if count > 0 and item.piece.is_static and all(item.piece.sizes):
        return Rows(b, item.piece, count)
    return Growing(b, item.piece, item.axis)


def _as_sequence(b: Builder, prefix: list[Tensor], whole: Tensor, axis: int | None) -> Tensor:
    if axis is not None:
        return b.op("SequenceConstruct", *prefix, whole)
    if any(first.is_static and first.shape != whole.shape[1:] for first in prefix):
        raise DeclinedError("the elements of its sequence differ in shape")
    stacked = b.concat([*(first.unsqueeze(0) for first in prefix), whole], 0)
    return b.op("SplitToSequence", stacked, axis=0, keepdims=0)
