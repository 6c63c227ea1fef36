"""The number of a Loop's iterations, where it can be worked out in advance."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._ops.loop.parts import LoopParts
from onnx_importer._rewrite import Builder, Tensor


def count_trips(b: Builder, loop: LoopParts) -> Tensor | None:
    if loop.is_counted:
        return loop.limit
    limit = None if loop.limit is None else loop.limit.scalar()
    if loop.condition_out.is_copy_of(loop.condition_in):
        trips = limit
    elif (trips := _counter_trips(b, loop)) is not None and limit is not None:
        trips = trips.apply("Min", limit)
    if trips is None or loop.condition is None:
        return trips
    return loop.condition.scalar().where(trips, 0)


def _counter_trips(b: Builder, loop: LoopParts) -> Tensor | None:
    """Recognise `counter += stride; condition = counter < bound`."""
    test = loop.condition_out.source.producer("Less")
    add = None if test is None else test.x.producer("Add")
    if test is None or add is None or add.y.dtype not in (T.INT64, T.INT32):
        return None
    counter, step = add.operands if add.operand(1).is_known else add.operands[::-1]
    if not step.is_known or len(step.ints()) != 1 or (stride := step.as_int()) <= 0:
        return None
    bound = test.operand(1)
    if not bound.is_known and loop.is_inside(bound.source):
        return None
    bound = bound.like(bound.known) if bound.is_known else bound.source
    if (first := _first_value(b, loop, counter, add.y, stride)) is None:
        return None
    distance = bound.scalar().cast(T.INT64) - first.scalar().cast(T.INT64)
    # The test comes after the first iteration.
    return (distance.apply("Max", 1) + (stride - 1)) // stride


def _first_value(
    b: Builder, loop: LoopParts, counter: Tensor, raised: Tensor, stride: int
) -> Tensor | None:
    """Return where the counter starts, if each iteration gets the raised one of the last."""
    if counter.is_copy_of(loop.index):
        return b.const(0) if stride == 1 else None
    for argument, updated, first in zip(loop.carried, loop.updated, loop.initial, strict=True):
        if counter.is_copy_of(argument) and updated.is_copy_of(raised):
            return first
    return None
