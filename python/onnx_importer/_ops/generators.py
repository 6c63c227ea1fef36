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
