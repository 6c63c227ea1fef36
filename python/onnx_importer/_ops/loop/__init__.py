"""Any Loop, as one that runs a counted number of times and carries only tensors.

    before                                after
    ------                                -----
    state = initial                       trips = ...            1. count, or 2. guard
    for i in range(limit):                state, rows = initial, empty
        if not condition: break           for i in range(trips):                3. collect
        condition, state, piece = body()      _, state, piece = body()
        pieces.append(piece)                  rows = append(rows, piece)

1. `count` works the number of iterations out in advance, where the condition has a simple form.
2. Otherwise `guard` runs the Loop with its condition as one more carried value, and idles once
   that is false. If the Loop collects nothing, this run is the result. If it does, the run only
   counts, since a tensor cannot grow under a guard.
3. `collect` turns scan outputs, and sequences that are only appended to, into carried tensors.
"""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._graph.nodes import Graph
from onnx_importer._graph.operands import is_random
from onnx_importer._ops.decomposition import Results, decomposition
from onnx_importer._ops.loop.collect import appended_pieces, run_collecting
from onnx_importer._ops.loop.count import count_trips
from onnx_importer._ops.loop.guard import run_guarded
from onnx_importer._ops.loop.parts import LoopParts, counted_loop


@decomposition("Loop")
def as_counted_loop(b: Builder, *operands: Tensor | None, body: Graph) -> Results:
    loop = LoopParts(b.node)
    appended = appended_pieces(loop)
    trips = count_trips(b, loop)
    if trips is None:
        if loop.collects and any(map(is_random, body.walk())):
            raise DeclinedError("its body is random, so a first run cannot count its iterations")
        trips, *finals = run_guarded(b, loop)
        if not loop.collects:
            return finals
    return run_collecting(b, loop, trips, appended)


@decomposition("Loop")
def only_counted(b: Builder, *operands: Tensor | None, body: Graph) -> Results:
    """Take just the first step, and leave what the Loop collects as it is."""
    loop = LoopParts(b.node)
    if (trips := count_trips(b, loop)) is None:
        raise DeclinedError("its length cannot be worked out in advance")

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        return loop.run_body(index, state, [*loop.updated, *loop.scanned])

    return counted_loop(b, trips, loop.initial, loop.carried_types, step)


@decomposition("Loop")
def unrolled(b: Builder, *operands: Tensor | None, body: Graph) -> Results:
    loop = LoopParts(b.node)
    if (trips := count_trips(b, loop)) is None:
        raise DeclinedError("its length cannot be worked out in advance")
    if trips.as_int() < 1 and loop.scanned:
        raise DeclinedError("it has scan outputs, but never runs")
    state, rows = loop.initial, []
    for index in range(trips.as_int()):
        results = loop.run_body(b.const(index), state, [*loop.updated, *loop.scanned])
        state, pieces = results[: len(state)], results[len(state) :]
        rows.append([piece.unsqueeze(0) for piece in pieces])
    return [*state, *(b.concat(column, 0) for column in zip(*rows, strict=True))]


@decomposition("Loop", since=1)
def with_condition(
    b: Builder, limit: Tensor | None, cond: Tensor | None, *initial: Tensor, body: Graph
) -> Results:
    return b.again(limit, b.const(True, T.BOOL) if cond is None else cond, *initial)
