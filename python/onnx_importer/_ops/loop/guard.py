"""Step 2: a Loop of unknown length, as counted Loops that idle once it is done."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import TensorProto as T

from onnx_importer._ir.nodes import Graph
from onnx_importer._ir.types import innermost
from onnx_importer._ops.loop.parts import FLAG_TYPE, INDEX_TYPE, LoopParts, counted_loop
from onnx_importer._rewrite import END, Builder, Extent, Tensor

# Without a small limit, Loops of these lengths are nested. That allows 2**32 iterations, and
# wastes at most about a thousand after the last.
_NESTED_TRIPS = (256, 256, 256, 256)
_MAX_FLAT_TRIPS = sum(_NESTED_TRIPS)
# Around a body that is this deep, fewer and longer ones keep the whole within Python's stack.
_DEEP, _SHALLOW_TRIPS = 20, (65536, 65536)


def run_guarded(b: Builder, loop: LoopParts) -> list[Tensor]:
    """Return the number of iterations, then the last value of each carried tensor.

    The state is whether the Loop is still running, the iterations so far, and those tensors.
    """
    positions, all_types = loop.tensor_positions, loop.carried_types
    initial = [loop.initial[position] for position in positions]
    updated = [loop.updated[position] for position in positions]
    tensor_types = [all_types[position] for position in positions]
    state_types = [FLAG_TYPE, INDEX_TYPE, *tensor_types]
    limit = b.const(END) if loop.limit is None else loop.limit.scalar()
    is_flat = limit.is_known and limit.as_int() <= _MAX_FLAT_TRIPS
    # An If would lose dynamic sizes. A Where takes its place if none of them changes, and else a
    # Loop of one iteration or none.
    is_dynamic = not all(loop.carried[position].is_static for position in positions)
    keeps_sizes = all(None not in (innermost(item).shape or ()) for item in tensor_types)
    selects = is_flat and is_dynamic and keeps_sizes

    def iterate(index: Tensor, *tensors: Tensor) -> list[Tensor]:
        wanted = [loop.condition_out, *updated]
        condition, *new = loop.run_body(index, loop.with_sequences(tensors), wanted)
        return [condition.scalar() & (index + 1 < limit), index + 1, *new]

    def iterate_if_running(state: list[Tensor]) -> list[Tensor]:
        running, *rest = state
        if selects:
            # An idle iteration repeats the first, which is known to be safe.
            new = iterate(*map(running.where, rest, [0, *initial]))
            return list(map(running.where, new, state))
        if is_dynamic:
            once = running.cast(T.INT64)
            return counted_loop(b, once, state, state_types, lambda _, inner: iterate(*inner[1:]))
        busy, idle = b.subgraph([], lambda: iterate(*rest)), b.subgraph([], lambda: state)
        return b.ops(len(state), "If", running, then_branch=busy, else_branch=idle)

    def nest(lengths: Sequence[Extent], state: list[Tensor]) -> list[Tensor]:
        if not lengths:
            return iterate_if_running(state)
        trips = state[0].where(b.as_tensor(lengths[0]), 0)
        return counted_loop(b, trips, state, state_types, lambda _, inner: nest(lengths[1:], inner))

    starts = limit > 0 if loop.condition is None else (limit > 0) & loop.condition.scalar()
    lengths = _NESTED_TRIPS if _depth(loop.body) < _DEEP else _SHALLOW_TRIPS
    running, *results = nest([limit] if is_flat else lengths, [starts, b.const(0), *initial])
    if not (limit.is_known and limit.as_int() <= math.prod(lengths)):
        b.assert_true(~running, f"it has not ended after {math.prod(lengths):,} iterations")
    return results


def _depth(graph: Graph) -> int:
    return max((1 + _depth(g) for node in graph.nodes for g in node.subgraphs.values()), default=0)
