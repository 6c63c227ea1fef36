"""Operators that work along axes which an operand names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor, UnknownError
from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._ops.decomposition import decomposition

_MAX_CANDIDATES = 8


@decomposition(" ".join(REDUCTIONS))
def reduce_by_shape(b: Builder, data: Tensor, axes: Tensor, **attributes: Any) -> Tensor:
    """Only some sets of axes can give the result the shape that it is known to have."""
    keeps, wanted = attributes.get("keepdims", 1), b.node.y.sizes

    def reduced(chosen: Sequence[int]) -> tuple[int, ...]:
        sizes = enumerate(data.sizes)
        return tuple(1 if i in chosen else size for i, size in sizes if keeps or i not in chosen)

    options = combinations(range(data.rank), math.prod(axes.sizes))
    return _choose(b, data, axes, [chosen for chosen in options if reduced(chosen) == wanted])


@decomposition("CumSum CumProd")
def try_each_axis(b: Builder, x: Tensor, axis: Tensor, **attributes: Any) -> Tensor:
    return _choose(b, x, axis, [[candidate] for candidate in range(x.rank)])


def _choose(b: Builder, x: Tensor, axes: Tensor, candidates: Sequence[Sequence[int]]) -> Tensor:
    """Compute the result for each set of axes that is possible, and pick one at run time."""
    if not 0 < len(candidates) <= _MAX_CANDIDATES:
        raise UnknownError("value", f"its axes have {len(candidates)} possible values")
    results: list[Tensor] = [
        b.again(x, axes.like(option if axes.rank else option[0]))[0] for option in candidates
    ]
    given = axes.cast(T.INT64).reshape([-1]).apply("Mod", x.rank)
    bits = b.const([1 << axis for axis in range(x.rank)])
    mask = bits.take(given, 0).reduce("Sum", [0], keep=False)
    chosen = results[0]
    for option, result in zip(candidates[1:], results[1:], strict=True):
        chosen = mask.equals(sum(1 << axis for axis in option)).where(result, chosen)
    return chosen


@decomposition("CumProd")
def cumulative_product(
    b: Builder, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int
) -> Tensor:
    """Double the span of each product in every step."""
    along = axis.as_int()
    size = x.size(along)

    def shifted(value: Tensor, distance: int) -> Tensor:
        source = b.arange(size) + (distance if reverse else -distance)
        inside = source.clamp(0, size - 1)
        return source.equals(inside).along(along, x.rank).where(value.take(inside, along), 1)

    result = shifted(x, 1) if exclusive and size else x
    for step in range(math.ceil(math.log2(max(size, 1)))):
        result *= shifted(result, 1 << step)
    return result


@decomposition("ReverseSequence")
def reverse_as_gather(
    b: Builder, x: Tensor, sequence_lens: Tensor, *, batch_axis: int, time_axis: int
) -> Tensor:
    steps = b.arange(x.extent(time_axis)).along(time_axis, x.rank)
    lengths = sequence_lens.along(batch_axis, x.rank)
    source = (steps < lengths).where(lengths - 1 - steps, steps)
    return b.op("GatherElements", x, source.expand(x.extents()), axis=time_axis)
