"""Loops whose length cannot be known in advance, as counted Loops that idle once they are done."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_importer._graph.operands import is_random
from onnx_importer._legalize.loop_parts import (
    FLAG_TYPE,
    INDEX_TYPE,
    LoopParts,
    counted_loop,
    scalar,
)
from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.rules.loop_conditions import IGNORED, has_condition
from onnx_importer._legalize.rules.loop_outputs import require_only_appended
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import END, CannotRewriteError, Value
from onnx_importer._proto.graphs import walk_nodes

# Without a small bound, Loops of these lengths are nested. That allows 2**32 iterations, and
# wastes at most about a thousand after the last.
_NESTED_TRIPS = (256, 256, 256, 256)
_MAX_FLAT_TRIPS = sum(_NESTED_TRIPS)


@miscomputes("Loop", IGNORED, has_condition)
def _guard_iterations(n: Site) -> list[Value]:
    """Carry the condition, and skip each iteration after it has turned false."""
    loop = LoopParts(n)
    if not loop.collects:
        return _run_guarded(n, loop)[1:]
    require_only_appended(n, loop)
    # IREE cannot grow a tensor under a guard. So a first run only counts the iterations.
    if any(map(is_random, walk_nodes(loop.body.node))):
        raise CannotRewriteError
    return loop.counted(_run_guarded(n, loop.copy())[0])


def _run_guarded(n: Site, loop: LoopParts) -> list[Value]:
    """Return the number of iterations, then the last value of each carried tensor."""
    tensors = loop.tensor_positions
    initial = [loop.initial[position] for position in tensors]
    carried = [loop.carried[position] for position in tensors]
    state_types = [FLAG_TYPE, INDEX_TYPE, *(value.type for value in carried)]
    limit = scalar(loop.trips) if loop.trips else n.const(END)
    bound = loop.trips.known
    is_flat = bound is not None and bound.item() <= _MAX_FLAT_TRIPS
    has_dynamic_sizes = not all(value.is_static for value in carried)
    selects = is_flat and has_dynamic_sizes and not any(None in value.shape for value in carried)

    def iterate(index: Value, *values: Value) -> list[Value]:
        loop.run_body(index, loop.with_sequences(values))
        following = index + 1
        running = scalar(loop.condition_out) & (following < limit)
        return [running, following, *(loop.updated[position] for position in tensors)]

    def advance(lengths: Sequence[Value | int], state: list[Value]) -> list[Value]:
        running, *rest = state
        if lengths:
            trips = running.where(limit.like(lengths[0]), 0)
            return counted_loop(n, trips, state, state_types, lambda _, s: advance(lengths[1:], s))
        if selects:
            # An If would lose the sizes. An idle iteration repeats the first, which is safe.
            new = iterate(*map(running.where, rest, [0, *initial]))
            return list(map(running.where, new, state))
        busy = n.subgraph([], lambda: iterate(*rest))
        idle = n.subgraph([], lambda: [value.apply("Identity") for value in state])
        return n.ops(len(state), "If", running, then_branch=busy, else_branch=idle)

    starts = (limit > 0) & scalar(loop.condition) if loop.condition else limit > 0
    return advance([limit] if is_flat else _NESTED_TRIPS, [starts, n.const(0), *initial])[1:]


def _carries_dynamic_branch(n: Site) -> bool:
    branches = (value.made_by("If") for value in LoopParts(n).updated if not value.is_static)
    return any(branch is not None for branch in branches)


_dynamic_branch = rejects(
    "Loop", "lose dynamic sizes that a Loop carries under a condition", _carries_dynamic_branch
)(None)
