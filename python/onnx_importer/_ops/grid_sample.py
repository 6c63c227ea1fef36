"""GridSample, as a weighted sum of gathered neighbours, and AffineGrid."""

from __future__ import annotations

import itertools
from functools import reduce
from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._ir import types
from onnx_importer._ops.formulas.interpolation import cubic_weights
from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, op
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition


class _Tap(NamedTuple):
    position: Tensor
    weight: Tensor
    is_outside: Tensor  # so that it counts as 0, even beside an infinity


@decomposition(op.GridSample)
def grid_sample_as_gather(
    b: Builder,
    x: Tensor,  # [batch, channels, *sizes]
    grid: Tensor,  # [batch, *new sizes, coordinates]
    *,
    align_corners: int,
    mode: str,
    padding_mode: str,
) -> Tensor:
    batch, channels, *extents = x.extents()
    points = grid.promoted().reshape([batch, 1, -1, len(extents)])
    flat = x.promoted().reshape([batch, channels, -1])
    # A point's coordinates are in the reverse order of the axes.
    coordinates = [points.take(index, 3) for index in reversed(range(len(extents)))]
    taps = [
        _taps(along, b.as_tensor(extent), mode.removeprefix("bi"), padding_mode, align_corners)
        for along, extent in zip(coordinates, extents, strict=True)
    ]
    terms = []
    for corner in itertools.product(*taps):
        index, weight, _ = corner[0]
        for tap, extent in zip(corner[1:], extents[1:], strict=True):
            index, weight = index * extent + tap.position, weight * tap.weight
        picked = b.op("GatherElements", flat, index.expand([1, channels, 1]), axis=2)
        is_outside = reduce(Tensor.__or__, (tap.is_outside for tap in corner))
        terms.append(is_outside.where(0, picked * weight.cast(flat.dtype)))
    total = sum(terms[1:], terms[0])
    return total.reshape([batch, channels, *grid.extents()[1:-1]]).cast(x.dtype)


@decomposition(op.AffineGrid)
def affine_grid_by_formula(
    b: Builder, theta: Tensor, size: Tensor, *, align_corners: int
) -> Tensor:
    """Each point is the matrices' last column, plus each other column times a coordinate."""
    count, matrices = size.size(0) - 2, theta.promoted()
    if count < 1 or types.contradicts(theta.type, types.TensorType(0, (None, count, count + 1))):
        raise InvalidNodeError("its matrices do not fit its size")
    columns = [
        matrices.take(index, 2).unsqueeze(*range(1, count + 1)) for index in range(count + 1)
    ]
    result = columns.pop()
    for axis, column in enumerate(reversed(columns)):
        length = size.entry(axis + 2)
        steps, real = b.arange(length).cast(result.dtype), length.cast(result.dtype)
        shares = steps / (real - 1).apply("Max", 1) if align_corners else (steps + 0.5) / real
        result = result + column * (shares * 2 - 1).along(axis + 1, count + 2)
    return result.cast(theta.dtype)


def _taps(relative: Tensor, size: Tensor, mode: str, padding: str, aligns: int) -> list[_Tap]:
    """Return the neighbours along one axis of coordinates that run from -1 to 1."""
    length, margin = size.cast(relative.dtype), 0 if aligns else 0.5
    span = length - 1 + 2 * margin
    position = (relative + 1) * span / 2 - margin

    never = size < 0

    def reflected(value: Tensor) -> Tensor:
        period = (span * 2).apply("Max", 1)
        folded = value + margin - ((value + margin) / period).apply("Floor") * period
        return folded.apply("Min", period - folded) - margin

    def tap(place: Tensor, weight: Tensor) -> _Tap:
        inside = (reflected(place) if padding == "reflection" else place).clamp(0, length - 1)
        is_outside = ~inside.equals(place) if padding == "zeros" else never
        return _Tap(inside.apply("Round").cast(T.INT64), weight, is_outside)

    if mode == "nearest":
        position = reflected(position) if padding == "reflection" else position
        return [tap(position.apply("Round"), position.like(1))]
    base, taps = position.apply("Floor"), []
    for offset in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        distance = (base + offset - position).apply("Abs")
        weight = 1 - distance if mode == "linear" else cubic_weights(distance, -0.75)
        taps.append(tap(base + offset, weight))
    return taps


FORMS = [
    form(op.GridSample, name="grid-sample-forms", align_corners=ANY, mode=ANY, padding_mode=ANY)
]
RULES = [grid_sample_as_gather, affine_grid_by_formula]
