"""Loops whose length cannot be known in advance, as counted Loops that idle once they are done."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_importer._legalize.loop_parts import FLAG_TYPE, INDEX_TYPE, LoopParts, counted_loop, scalar
from onnx_importer._legalize.rule import miscomputes
from onnx_importer._legalize.rules.loop_conditions import IGNORED, has_condition
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import END, CannotRewriteError, Value

# A Loop with no useful bound becomes this many Loops of this length, one inside the other.
# That allows 2**32 iterations, and wastes at most about a thousand after the last.
_LEVELS, _LEVEL_TRIPS = 4, 256
_MAX_FLAT_TRIPS = _LEVELS * _LEVEL_TRIPS


@miscomputes("Loop", IGNORED, has_condition)
def _guard_iterations(n: Site) -> list[Value]:
    """Carry the condition, and let an If skip each iteration after it has turned false."""
    loop = LoopParts(n)
    if loop.scanned:
        raise CannotRewriteError
    bound = loop.trips.known
    is_flat = bound is not None and bound.item() <= _MAX_FLAT_TRIPS
    limit = scalar(loop.trips) if loop.trips else n.const(END)
    state_types = [FLAG_TYPE, INDEX_TYPE, *loop.carried_types]

    def iteration(state: list[Value]) -> list[Value]:
        _, index, *carried = state
        loop.run_body(index, carried)
        following = index + 1
        return [scalar(loop.condition_out) & (following < limit), following, *loop.updated]

    def repeated(levels: int) -> Callable[[list[Value]], Sequence[Value]]:
        inner = iteration if levels == 1 else repeated(levels - 1)
        trips = limit if is_flat else _LEVEL_TRIPS
        return lambda state: counted_loop(
            n, trips, state, state_types, lambda _, current: _if_running(n, current, inner)
        )

    running = (limit > 0) & scalar(loop.condition) if loop.condition else limit > 0
    return list(repeated(1 if is_flat else _LEVELS)([running, n.const(0), *loop.initial])[2:])


def _if_running(
    n: Site, state: list[Value], advance: Callable[[list[Value]], Sequence[Value]]
) -> list[Value]:
    then = n.subgraph([], lambda: advance(state))
    otherwise = n.subgraph([], lambda: [value.apply("Identity") for value in state])
    return n.ops(len(state), "If", state[0], then_branch=then, else_branch=otherwise)
