"""GridSample, whose lowering is right only for linear sampling of images padded with zeros."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.rules.elementwise import at_least_float
from onnx_importer._legalize.rules.resize import cubic_weights
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value


class _Tap(NamedTuple):
    position: Value
    weight: Value


def _mode(n: Site) -> str:
    return str(n.attr("mode", "linear")).removeprefix("bi")


def _by_gathering(n: Site) -> Value:
    x, grid = n.operands(2)
    batch, channels, *sizes = x.extents()
    points = at_least_float(grid).reshape([batch, 1, -1, len(sizes)])
    flat = at_least_float(x).reshape([batch, channels, -1])
    # A point's coordinates are in the reverse order of the axes.
    taps = [
        _taps(n, points.take(len(sizes) - 1 - axis, 3), n.const(0) + size)
        for axis, size in enumerate(sizes)
    ]
    terms = []
    for corner in product(*taps):
        index, weight = corner[0]
        for tap, size in zip(corner[1:], sizes[1:], strict=True):
            index, weight = index * size + tap.position, weight * tap.weight
        picked = n.op("GatherElements", flat, index.expand([1, channels, 1]), axis=2)
        terms.append(picked * weight.cast(flat.dtype))
    total = sum(terms[1:], terms[0])
    return total.reshape([batch, channels, *grid.extents()[1:-1]]).cast(x.dtype)


_nearest = miscomputes("GridSample", "misround GridSample", lambda n: _mode(n) == "nearest")(
    _by_gathering
)
_rejected = rejects(
    "GridSample",
    "lack this form of GridSample",
    lambda n: (
        _mode(n) == "cubic"
        or n.attr("padding_mode", "zeros") != "zeros"
        or n.x.rank != 4
        or not n.x.is_static
    ),
)(_by_gathering)


def _taps(n: Site, normalized: Value, size: Value) -> list[_Tap]:
    length, padding = size.cast(normalized.dtype), n.attr("padding_mode", "zeros")
    margin = 0 if n.attr("align_corners", 0) else 0.5
    span = length - 1 + 2 * margin
    position = (normalized + 1) * span / 2 - margin

    def reflected(value: Value) -> Value:
        period = (span * 2).apply("Max", 1)
        folded = value + margin - ((value + margin) / period).apply("Floor") * period
        return folded.apply("Min", period - folded) - margin

    def tap(place: Value, weight: Value) -> _Tap:
        inside = (reflected(place) if padding == "reflection" else place).clamp(0, length - 1)
        weight = inside.equals(place).where(weight, 0) if padding == "zeros" else weight
        return _Tap(inside.apply("Round").cast(T.INT64), weight)

    if _mode(n) == "nearest":
        position = reflected(position) if padding == "reflection" else position
        return [tap(position.apply("Round"), position.like(1))]
    base, is_linear = position.apply("Floor"), _mode(n) == "linear"
    taps = []
    for offset in (0, 1) if is_linear else (-1, 0, 1, 2):
        distance = (base + offset - position).apply("Abs")
        taps.append(
            tap(base + offset, 1 - distance if is_linear else cubic_weights(distance, -0.75))
        )
    return taps
