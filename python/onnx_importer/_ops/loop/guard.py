"""Step 2: a Loop of unknown length, as counted Loops that idle once it is done."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._ir.types import innermost
from onnx_importer._ops.loop.parts import FLAG_TYPE, INDEX_TYPE, LoopParts, counted_loop
from onnx_importer._rewrite import END, Builder, Tensor

# Without a small limit, it runs in rounds that double in length. So it never idles for much longer
# than it has worked.
_ROUNDS, _MAX_FLAT_TRIPS = 32, 64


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

    def repeat(trips: Tensor, state: list[Tensor]) -> list[Tensor]:
        trips = state[0].where(trips, 0)
        return counted_loop(b, trips, state, state_types, lambda _, s: iterate_if_running(s))

    starts = limit > 0 if loop.condition is None else (limit > 0) & loop.condition.scalar()
    first = [starts, b.const(0), *initial]
    if is_flat:
        return repeat(limit, first)[1:]
    running, *results = counted_loop(
        b, _ROUNDS, first, state_types, lambda _, state: repeat(state[1] + 1, state)
    )
    if not (limit.is_known and limit.as_int() < 2**_ROUNDS):
        b.assert_true(~running, f"it has not ended after {2**_ROUNDS - 1:,} iterations")
    return results
