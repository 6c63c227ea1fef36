"""Operators that work along an axis, which the back ends must know at compile time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations

from onnx import TensorProto as T

from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._legalize.rule import NO_LOWERING, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value

_MAX_CANDIDATES = 8
_RUN_TIME_AXES = "need constant axes"


def _has_run_time_axes(n: Site) -> bool:
    axes = n.input(1)
    return bool(axes) and axes.known is None and axes.shape != (0,)


def _choose(n: Site, candidates: Sequence[Sequence[int]]) -> Value:
    """Compute the result for each set of axes that is possible, and pick one at run time."""
    if not 0 < len(candidates) <= _MAX_CANDIDATES:
        raise CannotRewriteError
    axes = n.input(1)
    results = [
        n.again([n.x, axes.like(option if axes.rank else option[0])])[0] for option in candidates
    ]
    given = axes.cast(T.INT64).reshape([-1]).apply("Mod", n.x.rank)
    signature = (
        n.const([1 << axis for axis in range(n.x.rank)]).take(given, 0).reduce("Sum", [0], False)
    )
    chosen = results[0]
    for option, result in zip(candidates[1:], results[1:], strict=True):
        chosen = signature.equals(sum(1 << axis for axis in option)).where(result, chosen)
    return chosen


def _reduced(n: Site, axes: Sequence[int]) -> tuple[int, ...]:
    sizes = enumerate(n.x.sizes)
    return tuple(1 if i in axes else s for i, s in sizes if i not in axes or n.attr("keepdims", 1))


@rejects(" ".join(REDUCTIONS), _RUN_TIME_AXES, _has_run_time_axes)
def _reduce_by_shape(n: Site) -> Value:
    options = combinations(range(n.x.rank), math.prod(n.input(1).sizes))
    return _choose(n, [axes for axes in options if _reduced(n, axes) == n.y.sizes])


@rejects("CumSum CumProd", _RUN_TIME_AXES, _has_run_time_axes)
def _try_each_axis(n: Site) -> Value:
    return _choose(n, [[axis] for axis in range(n.x.rank)])


@rejects("CumProd", NO_LOWERING)
def _cumulative_product(n: Site) -> Value:
    """Double the span of each product in every step."""
    (axis,), is_reversed = n.input(1).ints(), n.attr("reverse", 0)
    size = n.x.size(axis)

    def shifted(x: Value, distance: int) -> Value:
        source = n.arange(size) + (distance if is_reversed else -distance)
        inside = source.clamp(0, size - 1)
        return source.equals(inside).along(axis, x.rank).where(x.take(inside, axis), 1)

    result = shifted(n.x, 1) if n.attr("exclusive", 0) and size else n.x
    for step in range(math.ceil(math.log2(max(size, 1)))):
        result *= shifted(result, 1 << step)
    return result


@rejects(
    "ReverseSequence", "need ReverseSequence's batch axis first", lambda n: n.attr("batch_axis", 1)
)
def _reverse_sequence(n: Site) -> Value:
    time, batch = n.attr("time_axis", 0), n.attr("batch_axis", 1)
    steps, lengths = (
        n.arange(n.x.extent(time)).along(time, n.x.rank),
        n.input(1).along(batch, n.x.rank),
    )
    source = (steps < lengths).where(lengths - 1 - steps, steps)
    return n.op("GatherElements", n.x, source.expand(n.x.extents()), axis=time)
