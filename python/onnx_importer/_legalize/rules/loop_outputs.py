"""What a Loop collects: scan outputs, and sequences that grow by one element each time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx_importer._legalize.accumulators import Accumulator, Growing, Rows
from onnx_importer._legalize.loop_parts import LoopParts, counted_loop
from onnx_importer._legalize.rule import rejects
from onnx_importer._legalize.rules.sequences import elements
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value, required
from onnx_importer._proto.graphs import walk_nodes


class _Collected(NamedTuple):
    piece: Value
    axis: int | None = None  # along which the pieces are concatenated, if they are not stacked


@rejects("Loop", "reject a Loop with scan outputs or sequences", lambda n: LoopParts(n).collects)
def _carry_collections(n: Site) -> list[Value]:
    loop = LoopParts(n)
    if not loop.is_counted:
        raise CannotRewriteError  # other rules count it first
    sequences = require_only_appended(n, loop)
    prefixes = {position: elements(loop.initial[position]) for position in sequences}
    plain = loop.tensor_positions
    collected = [*sequences.values(), *map(_Collected, loop.scanned)]
    accumulators = [_accumulator(n, loop, item) for item in collected]

    def step(index: Value, state: list[Value]) -> list[Value]:
        loop.run_body(index, loop.with_sequences(state))
        parts = zip(accumulators, _split(state[len(plain) :], accumulators), strict=True)
        grown = [value for item, part in parts for value in item.append(part, index)]
        return [*(loop.updated[position] for position in plain), *grown]

    final = counted_loop(
        n,
        loop.trips,
        [*(loop.initial[i] for i in plain), *(v for item in accumulators for v in item.initial)],
        [*(loop.carried[i].type for i in plain), *(t for item in accumulators for t in item.types)],
        step,
    )
    parts = zip(accumulators, _split(final[len(plain) :], accumulators), strict=True)
    joined = [item.result(part) for item, part in parts]
    results = dict(zip(plain, final, strict=False))
    for (position, item), whole in zip(sequences.items(), joined, strict=False):
        results[position] = _as_sequence(n, prefixes[position], whole, item.axis)
    return [*(results[position] for position in sorted(results)), *joined[len(sequences) :]]


def require_only_appended(n: Site, loop: LoopParts) -> dict[int, _Collected]:
    """Return what is appended to each carried sequence, by position."""
    positions = sorted(set(range(len(loop.carried))) - set(loop.tensor_positions))
    return {position: _appended(n, loop, position) for position in positions}


def _appended(n: Site, loop: LoopParts, position: int) -> _Collected:
    """Return what the body appends to a sequence that it does nothing else with."""
    users, carried = n.sweep.values.users, loop.carried[position]
    insert = required(loop.updated[position].made_by("SequenceInsert"))
    if insert.x.source != carried.name or insert.input(2):
        raise CannotRewriteError
    readers = (node for node in walk_nodes(loop.body.node) if node.op_type != "Identity")
    reads = [n.value(name).source for node in readers for name in node.input]
    reads += [value.source for value in loop.updated]
    if reads.count(carried.name) != 1 or reads.count(insert.y.name) != 1:
        raise CannotRewriteError
    piece = insert.input(1)
    if piece.is_static:
        return _Collected(piece)
    # Pieces may differ in shape, unless the way in which they are joined rules that out.
    axes = set()
    for user in users.get(n.output(position).name, [None]):
        if user is None or user.op_type != "ConcatFromSequence":
            raise CannotRewriteError
        join = n.at(user)
        axes.add(None if join.attr("new_axis", 0) else join.attr("axis") % piece.rank)
    if len(axes) > 1:
        raise CannotRewriteError
    return _Collected(piece, axes.pop())


def _accumulator(n: Site, loop: LoopParts, item: _Collected) -> Accumulator:
    trips = loop.trips.known
    if trips is not None and trips.item() > 0 and item.piece.is_static and all(item.piece.sizes):
        return Rows(n, item.piece, int(trips.item()))
    return Growing(n, item.piece, item.axis)


def _split(state: Sequence[Value], accumulators: Sequence[Accumulator]) -> list[list[Value]]:
    values = iter(state)
    return [[next(values) for _ in item.initial] for item in accumulators]


def _as_sequence(n: Site, prefix: list[Value], whole: Value, axis: int | None) -> Value:
    if axis is not None:
        return n.op("SequenceConstruct", *prefix, whole)
    if whole.shape[1:] and any(v.is_static and v.shape != whole.shape[1:] for v in prefix):
        raise CannotRewriteError
    stacked = n.concat([*(value.unsqueeze(0) for value in prefix), whole], 0)
    return n.op("SplitToSequence", stacked, axis=0, keepdims=0)
