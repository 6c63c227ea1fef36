"""ScatterElements, ScatterND and TensorScatter."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import Results, decomposition
from onnx_importer._tensors.dtypes import DTYPES


@decomposition("ScatterElements")
def as_scatter_nd(
    b: Builder, data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = ""
) -> Tensor:
    extents = indices.extents()
    coordinates = [
        indices.cast(T.INT64)
        if i == data.axis(axis)
        else b.arange(extent).along(i, data.rank).expand(extents)
        for i, extent in enumerate(extents)
    ]
    points = b.concat([coordinate.reshape([-1, 1]) for coordinate in coordinates], 1)
    return b.op("ScatterND", data, points, updates.reshape([-1]), reduction=reduction or None)


@decomposition("ScatterND")
def mean_by_counting(
    b: Builder, data: Tensor, indices: Tensor, updates: Tensor, **attributes: Any
) -> Tensor:
    def scatter_add(target: Tensor, values: Tensor) -> Tensor:
        result: Tensor = b.again(target, indices, values, reduction="add")[0]
        return result

    sums = scatter_add(data, updates)
    counts = scatter_add(*(b.full(item.extents(), 1, data.dtype) for item in (data, updates)))
    if DTYPES[data.dtype].is_float:
        return sums / counts
    return (sums - sums.apply("Mod", counts)) / counts


@decomposition("TensorScatter")
def tensor_scatter(
    b: Builder,
    past_cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None,
    *,
    axis: int,
    mode: str,
) -> Tensor:
    axis, length = past_cache.axis(axis), past_cache.extent(axis)
    source = b.arange(length).along(axis, past_cache.rank)
    if write_indices is not None:
        source -= write_indices.along(0, past_cache.rank)
    if mode == "circular":
        source = source.apply("Mod", length)
    inside = source.clamp(0, update.extent(axis) - 1)
    picked = b.op("GatherElements", update, inside.expand(past_cache.extents()), axis=axis)
    return source.equals(inside).where(picked, past_cache)


@decomposition("ScatterElements ScatterND")
def into_own_copy(
    b: Builder, data: Tensor, indices: Tensor, updates: Tensor, **attributes: Any
) -> Results:
    """The copy depends on all the operands."""
    never, total = _never_true(indices, updates)
    return b.again(never.where(total.cast(data.dtype), data), indices, updates)


@decomposition("NonZero")
def with_own_size(b: Builder, x: Tensor) -> Results:
    """The lowering scatters into zeros of the operand's size, which so depends on its values."""
    axis = next(i for i, size in enumerate(x.shape) if not isinstance(size, int))
    never, _ = _never_true(x)
    return b.again(x.slice(axis, 0, b.as_tensor(x.extent(axis)) - never.cast(T.INT64)))


def _never_true(*tensors: Tensor) -> tuple[Tensor, Tensor]:
    """Return a test of the tensors' sum that fails but is not folded, and that sum."""
    first, *others = (
        x.cast(T.FLOAT).reduce("Sum", range(x.rank), keep=False).vouched() for x in tensors
    )
    total = sum(others, first)
    return total < total, total
