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

from onnx_importer._backends.support import Cell, Outcome
from onnx_importer._ir.nodes import Graph
from onnx_importer._ir.operands import is_random
from onnx_importer._ops.loop.collect import appended_pieces, run_collecting
from onnx_importer._ops.loop.count import count_trips
from onnx_importer._ops.loop.guard import run_guarded
from onnx_importer._ops.loop.packing import loop_dynamic_state, loop_nested_state
from onnx_importer._ops.loop.parts import LoopParts
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.forms import PLAIN, form, untyped
from onnx_importer._rewrite.rules import Results, decomposition


def _is_more_than_counted(n: NodeView) -> bool:
    return LoopParts(n).collects or not LoopParts(n).is_counted


@decomposition(op.Loop, when=_is_more_than_counted)
def loop_as_counted(b: Builder, *operands: Tensor | None, body: Graph) -> Results:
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


def _has_no_loops(n: NodeView) -> bool:
    """Unrolling is for a back end that lacks even the plainest Loop."""
    plainest = Cell(n.node.operator, PLAIN, (), "run-time")
    return n.builder.legality.outcome(plainest) >= Outcome.FAILS


@decomposition(op.Loop, when=_has_no_loops)
def loop_unrolled(b: Builder, *operands: Tensor | None, body: Graph) -> Results:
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


@decomposition(op.Loop, when=lambda n: not n.has(1), since=1)
def loop_with_condition(
    b: Builder, limit: Tensor | None, cond: Tensor | None, *initial: Tensor, body: Graph
) -> Results:
    return b.same_op(limit, b.const(True, T.BOOL) if cond is None else cond, *initial)


_PARTS = {
    "loop-condition": lambda n: not LoopParts(n).is_counted,
    "loop-collections": lambda n: LoopParts(n).collects,
    "loop-omitted-condition": lambda n: not n.has(1),
}
loop_in_chunks = loop_as_counted.tuned(
    "loop-in-chunks",
    lambda n: LoopParts(n).collects,
    "all that a Loop carries is copied in each iteration",
)
FORMS = [form(op.Loop, apart=_PARTS, typed_by=untyped)]
RULES = [
    loop_in_chunks,
    loop_dynamic_state,
    loop_nested_state,
    loop_unrolled,
    loop_as_counted,
    loop_with_condition,
]
