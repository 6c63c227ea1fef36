"""Operators that make a tensor out of sizes and a few numbers."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import ANY_VALUE, decomposition


@decomposition("Range")
def by_counting(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = start.scalar(), limit.scalar(), delta.scalar()
    count = ((limit - start) / delta).apply("Ceil").cast(T.INT64).apply("Max", 0)
    return b.arange(count).cast(start.dtype) * delta + start


@decomposition("EyeLike", neutral={"dtype": ANY_VALUE})
def by_comparison(b: Builder, x: Tensor, *, k: int) -> Tensor:
    rows, columns = (b.arange(x.extent(axis)).along(axis, 2) for axis in (0, 1))
    return (rows + k).equals(columns).cast(b.node.y.dtype)


@decomposition("Trilu", since=14)
def triangle(b: Builder, x: Tensor, k: Tensor | None, *, upper: int) -> Tensor:
    diagonal = b.arange(x.extent(-1)) - b.arange(x.extent(-2)).unsqueeze(1)
    edge = b.const(0) if k is None else k.scalar()
    is_cleared = diagonal < edge if upper else diagonal > edge
    return x & ~is_cleared if x.dtype == T.BOOL else is_cleared.where(0, x)


@decomposition("OneHot")
def one_hot(b: Builder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    y, given = b.node.y, indices.cast(T.INT64).unsqueeze(axis)
    count = y.size(axis)
    is_hot = (given < 0).where(given + count, given).equals(b.arange(count).along(axis, y.rank))
    return is_hot.where(values.entry(1), values.entry(0))


@decomposition("Hardmax")
def mark_largest(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    places = b.arange(x.extent(axis)).along(axis, x.rank)
    return b.op("ArgMax", x, axis=x.axis(axis)).equals(places).cast(x.dtype)
