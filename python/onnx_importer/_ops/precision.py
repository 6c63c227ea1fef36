"""Any node again, in a wider type."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._ops.decomposition import Results, decomposition
from onnx_importer._tensors.dtypes import DTYPES

HALVES = (T.FLOAT16, T.BFLOAT16)
_SIGNED: dict[int, int] = {
    **dict.fromkeys((T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16), T.INT32),
    **dict.fromkeys((T.UINT32, T.UINT64), T.INT64),
}
_TOP_BIT = -(2**63)
# Those whose results depend only on the order of the elements.
_ORDERING = """ArgMax ArgMin Clip Greater GreaterOrEqual Less LessOrEqual Max Min ReduceMax
    ReduceMin TopK"""


def _again_in(b: Builder, operands: Sequence[Tensor | None], wider: Mapping[int, int]) -> Results:
    results = b.again(*(x if x is None else x.cast(wider.get(x.dtype, x.dtype)) for x in operands))
    pairs = zip(results, b.node.outputs, strict=True)
    return [None if old is None else new.cast(old.dtype) for new, old in pairs]


@decomposition()
def in_float(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    """For 16-bit floats and bytes, all of whose values a float holds."""
    return _again_in(b, operands, dict.fromkeys((*HALVES, b.node.x.dtype), T.FLOAT))


@decomposition()
def in_signed(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    """There is no wider type for uint64, but sums and products have the same bits in int64."""
    dtype = b.node.x.dtype
    if b.node.op_type in ("ReduceMax", "ReduceMin") and dtype in (T.BOOL, T.INT8, T.INT16):
        # The extreme of nothing is the end of the wide type's range.
        extreme: Tensor = b.again(b.node.x.cast(T.INT32), *operands[1:])[0]
        half = 1 << (DTYPES[dtype].bits - 1)
        return extreme.clamp(*((0, 1) if dtype == T.BOOL else (-half, half - 1))).cast(dtype)
    if dtype != T.UINT64:
        return _again_in(b, operands, _SIGNED)
    if b.node.op_type in ("Div", "Mod"):
        dividend, divisor = (x.cast(T.INT64) for x in b.node.operands)
        quotient = _unsigned_quotient(dividend, divisor)
        is_quotient = b.node.op_type == "Div"
        return (quotient if is_quotient else dividend - quotient * divisor).cast(T.UINT64)
    if b.node.op_type in ("ReduceMean", "ReduceLogSum", "ReduceLogSumExp"):
        raise DeclinedError("no signed type holds a uint64")
    if b.node.op_type == "Sign":
        return b.node.x.cast(T.BOOL).cast(T.UINT64)
    if b.node.op_type not in _ORDERING.split():
        return _again_in(b, operands, _SIGNED)
    # Moving the range down by 2**63 keeps the order.
    moved = (
        x if x is None or x.dtype != T.UINT64 else x.cast(T.INT64) + _TOP_BIT for x in operands
    )
    pairs = zip(b.again(*moved), b.node.outputs, strict=True)
    return [
        (new + _TOP_BIT).cast(T.UINT64) if old is not None and old.dtype == T.UINT64 else new
        for new, old in pairs
    ]


def _unsigned_quotient(dividend: Tensor, divisor: Tensor) -> Tensor:
    """Divide uint64 that are held in int64. Halving first gives a result at most 1 short."""
    is_large = dividend < 0
    half = is_large.where(dividend + _TOP_BIT, dividend) / 2 + is_large.cast(T.INT64) * 2**62
    nearly = (divisor < 0).where(0, half / (divisor < 0).where(1, divisor) * 2)
    is_short = ~(dividend - nearly * divisor + _TOP_BIT < divisor + _TOP_BIT)
    return nearly + is_short.cast(T.INT64)
