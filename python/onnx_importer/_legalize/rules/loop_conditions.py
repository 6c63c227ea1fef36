"""Gives Loops a trip count, which is all that the back ends heed."""

from __future__ import annotations

from onnx import TensorProto

from onnx_importer._legalize.loop_parts import LoopParts, scalar
from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value, required
from onnx_importer._proto.graphs import names_defined, walk_graphs

IGNORED = "ignore a Loop's condition"


def has_condition(n: Site) -> bool:
    return not LoopParts(n).is_counted


@miscomputes("Loop", IGNORED, has_condition)
def _count_trips(n: Site) -> list[Value]:
    """Work out the number of iterations in advance, where the condition allows it."""
    loop = LoopParts(n)
    if loop.condition_out.source == loop.condition_in.name:
        trips = scalar(required(loop.trips or None))
    else:
        trips = _counter_trips(n, loop)
        trips = trips.apply("Min", scalar(loop.trips)) if loop.trips else trips
    if loop.condition:
        trips = scalar(loop.condition).where(trips, 0)
    return loop.counted(trips)


def _counter_trips(n: Site, loop: LoopParts) -> Value:
    """Return the length of a Loop that goes on while a counter, once raised, is below a limit."""
    test = required(n.value(loop.condition_out.source).made_by("Less"))
    raised, limit = test.operands(2)
    add = required(raised.made_by("Add"))
    counter, step = add.operands(2) if add.input(1).known is not None else add.operands(2)[::-1]
    (stride,) = step.ints()
    starts = {
        argument.name: first
        for argument, updated, first in zip(loop.carried, loop.updated, loop.initial, strict=True)
        if updated.source == raised.source
    }
    inside = {name for graph in walk_graphs(loop.body) for name in names_defined(graph)}
    is_usable = raised.dtype in (TensorProto.INT64, TensorProto.INT32) and stride > 0
    if limit.known is not None:
        limit = limit.like(limit.known)
    elif limit.source in inside or not is_usable:
        raise CannotRewriteError
    else:
        limit = n.value(limit.source)
    if counter.source == loop.index.name and stride == 1:
        first = n.const(0)
    else:
        first = scalar(required(starts.get(counter.source) if is_usable else None))
    distance = scalar(limit).cast(TensorProto.INT64) - first.cast(TensorProto.INT64)
    return (distance.apply("Max", 1) + (stride - 1)) // stride


@rejects(
    "Loop", "reject a Loop without a condition", lambda n: not n.input(1) and not has_condition(n)
)
def _add_condition(n: Site) -> list[Value]:
    return n.again([n.x, n.const(True, TensorProto.BOOL), *n.inputs[2:]])
