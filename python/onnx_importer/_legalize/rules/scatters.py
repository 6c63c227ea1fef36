"""Scatters with reductions that the lowerings lack, and TensorScatter."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._legalize.rule import NO_LOWERING, miscomputes, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value
from onnx_importer._tensors.dtypes import DTYPES


@rejects(
    "ScatterElements",
    "lack max and min for ScatterElements",
    lambda n: n.attr("reduction") in ("max", "min"),
)
def _as_scatter_nd(n: Site) -> Value:
    data, indices, updates = n.inputs
    axis, sizes = n.attr("axis", 0) % data.rank, indices.extents()
    coordinates = [
        indices.cast(T.INT64) if i == axis else n.arange(size).along(i, data.rank).expand(sizes)
        for i, size in enumerate(sizes)
    ]
    points = n.concat([coordinate.reshape([-1, 1]) for coordinate in coordinates], 1)
    return n.op("ScatterND", data, points, updates.reshape([-1]), reduction=n.attr("reduction"))


@miscomputes(
    "ScatterElements ScatterND",
    "ignore the mean reduction",
    lambda n: n.attr("reduction") == "mean",
)
def _mean(n: Site) -> Value:
    data, indices, updates = n.inputs
    (sums,) = n.again(reduction="add")
    ones = [n.full(value.extents(), 1, data.dtype) for value in (data, updates)]
    (counts,) = n.again([ones[0], indices, ones[1]], reduction="add")
    if DTYPES[data.dtype].is_float:
        return sums / counts
    return (sums - sums.apply("Mod", counts)) / counts


@rejects("TensorScatter", NO_LOWERING)
def _tensor_scatter(n: Site) -> Value:
    cache, update, starts = n.operands(3)
    axis = n.attr("axis", -2) % cache.rank
    length, written = cache.extent(axis), update.extent(axis)
    source = n.arange(length).along(axis, cache.rank)
    if starts:
        source -= starts.along(0, cache.rank)
    if n.attr("mode", "linear") == "circular":
        source = source.apply("Mod", length)
    inside = source.clamp(0, written - 1)
    picked = n.op("GatherElements", update, inside.expand(cache.extents()), axis=axis)
    return source.equals(inside).where(picked, cache)
