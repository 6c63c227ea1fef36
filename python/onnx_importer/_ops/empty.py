"""Nodes with an operand or a result that is known to have no element."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._graph.types import TensorType
from onnx_importer._ops.decomposition import decomposition
from onnx_importer._tensors.arrays import numpy_dtype
from onnx_importer._tensors.dtypes import DTYPES


def is_empty(tensor: Tensor) -> bool:
    return isinstance(tensor.type, TensorType) and 0 in (tensor.type.shape or ())


def _filled(b: Builder, result: Tensor, number: float) -> Tensor:
    """Each dynamic size must be one that an operand has."""
    known = {
        size: (operand, axis)
        for operand in b.node.operands
        for axis, size in enumerate(operand.shape)
    }
    if not all(isinstance(size, int) or size in known for size in result.shape):
        raise DeclinedError("its result has a size that no operand has")
    if result.is_static and is_empty(result):
        return result.like(np.zeros(result.sizes))
    extents = [n if isinstance(n, int) else known[n][0].extent(known[n][1]) for n in result.shape]
    return b.full(extents, number, result.dtype)


@decomposition()
def over_nothing(b: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    """A reduction or a product of no elements gives its operation's neutral element."""
    y, kind = b.node.y, b.node.op_type.removeprefix("Reduce")
    low, high = (-math.inf, math.inf) if DTYPES[y.dtype].is_float else (0, 1)
    if DTYPES[y.dtype].is_integer and y.dtype != T.BOOL:
        low, high = np.iinfo(numpy_dtype(y.dtype)).min, np.iinfo(numpy_dtype(y.dtype)).max
    neutral = {"Prod": 1, "Min": high, **dict.fromkeys(("Max", "LogSum", "LogSumExp"), low)}
    return _filled(b, y, neutral.get(kind, 0))
