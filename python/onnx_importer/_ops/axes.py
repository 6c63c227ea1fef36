"""Operators that work along axes which an operand names."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import END, Builder, Extent, Tensor, UnknownError, is_number
from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._ops.decomposition import Results, decomposition
from onnx_importer._ops.long_sums import MOST_TERMS
from onnx_importer._ops.loop.parts import counted_loop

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


def _named(b: Builder, axes: Tensor, rank: int) -> Tensor:
    """Return a matrix that says, for each of `rank` axes, which entry of the operand names it."""
    positive = axes.cast(T.INT64).reshape([math.prod(axes.sizes)]).apply("Mod", rank)
    return b.arange(rank).unsqueeze(1).equals(positive).cast(T.INT64)


def _per_axis(named: Tensor, entries: Tensor, default: int) -> Tensor:
    """Spread an entry for each named axis over all the axes."""
    spread = (named * entries.cast(T.INT64)).reduce("Sum", [1], keep=False)
    return (named.reduce("Sum", [1], keep=False) > 0).where(spread, default)


def _without(b: Builder, x: Tensor, named: Tensor) -> Tensor:
    """Remove the named axes, whose sizes are 1."""
    is_kept = 1 - named.reduce("Sum", [1], keep=False)
    places = is_kept.apply("CumSum", 0) * is_kept
    rank = x.rank - named.size(1)
    if not rank:
        return x.reshape([])
    picked = (b.arange(rank) + 1).unsqueeze(1).equals(places).where(x.apply("Shape"), 0)
    return b.op("Reshape", x, picked.reduce("Sum", [1], keep=False), allowzero=1)


@decomposition(" ".join(REDUCTIONS), since=18)
def reduce_split_axes(
    b: Builder, data: Tensor, axes: Tensor, *, keepdims: int, **attributes: Any
) -> Tensor:
    """Split each size into (1, size) if it is named, else (size, 1), and reduce the second."""
    named, shape = _named(b, axes, data.rank), data.apply("Shape")
    is_named = named.reduce("Sum", [1], keep=False) > 0
    pairs = b.concat(
        [is_named.where(1, shape).unsqueeze(1), is_named.where(shape, 1).unsqueeze(1)], 1
    )
    target = pairs.reshape([2 * data.rank])
    if 0 in data.shape:  # there is nothing to rearrange
        split = b.op("Expand", data.like(0), target)
    else:
        split = b.op("Reshape", data, target, allowzero=1)
    result: Tensor = b.again(split, list(range(1, split.rank, 2)), keepdims=0)[0]
    if data.is_static and math.prod(data.sizes) <= MOST_TERMS:
        result.vouched()
    return result if keepdims else _without(b, result, named)


@decomposition("Squeeze", since=14)
def squeeze_as_reshape(b: Builder, data: Tensor, axes: Tensor) -> Tensor:
    return _without(b, data, _named(b, axes, data.rank))


@decomposition("Unsqueeze", since=14)
def unsqueeze_as_reshape(b: Builder, data: Tensor, axes: Tensor) -> Tensor:
    rank = data.rank + math.prod(axes.sizes)
    is_kept = 1 - _named(b, axes, rank).reduce("Sum", [1], keep=False)
    shape = b.vector([1, *data.extents()]).take(is_kept.apply("CumSum", 0) * is_kept, 0)
    return b.op("Reshape", data, shape, allowzero=1)


@decomposition("Slice")
def slice_every_axis(
    b: Builder, data: Tensor, starts: Tensor, ends: Tensor, axes: Tensor, steps: Tensor | None
) -> Results:
    named = _named(b, axes, data.rank)
    strides = None if steps is None else _per_axis(named, steps, 1)
    bounds = _per_axis(named, starts, 0), _per_axis(named, ends, END)
    return b.again(data, *bounds, list(range(data.rank)), strides)


@decomposition("Pad")
def pad_every_axis(
    b: Builder, data: Tensor, pads: Tensor, fill: Tensor | None, axes: Tensor, **attributes: Any
) -> Results:
    named, count = _named(b, axes, data.rank), axes.size(0)
    sides = [_per_axis(named, pads.slice(0, start, start + count), 0) for start in (0, count)]
    return b.again(data, b.concat(sides, 0), fill)


@decomposition("CumProd")
def cumulative_product(
    b: Builder, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int
) -> Tensor:
    """Double the span of each product in every step."""
    along = axis.as_int()
    size = x.extent(along)

    def shifted(value: Tensor, distance: Extent) -> Tensor:
        source = b.arange(size) + (distance if reverse else -distance)
        inside = source.clamp(0, size - 1)
        return source.equals(inside).along(along, x.rank).where(value.take(inside, along), 1)

    result = shifted(x, 1) if exclusive and not is_number(size, 0) else x
    if isinstance(size, Tensor):
        distances = b.const([1 << step for step in range(62)])
        steps = (distances < size).cast(T.INT64).reduce("Sum", [0], keep=False)
        return counted_loop(
            b, steps, [result], [x.type], lambda i, s: [s[0] * shifted(s[0], distances.take(i, 0))]
        )[0]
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
