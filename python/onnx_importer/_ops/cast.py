"""Cast, CastLike and BitCast. CastLike's second operand only gives the result's type."""

from __future__ import annotations

import math
from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._ops.decomposition import Results, decomposition
from onnx_importer._ops.formulas.packing import unpack
from onnx_importer._tensors.dtypes import DTYPES

FLOAT8_LIMITS: dict[int, float] = {
    T.FLOAT8E4M3FN: 448,
    T.FLOAT8E4M3FNUZ: 240,
    T.FLOAT8E5M2: 57344,
    T.FLOAT8E5M2FNUZ: 57344,
}


@decomposition("Cast CastLike")
def through_float(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Results:
    return b.again(x.cast(T.FLOAT), *target_type)


@decomposition("Cast CastLike")
def clamp_first(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Results:
    """Saturate to a float8 type's range by comparisons, which leave a NaN alone."""
    limit, wide = FLOAT8_LIMITS[b.node.y.dtype], x.cast(T.FLOAT)
    bounded = (wide > limit).where(limit, (wide < -limit).where(-limit, wide))
    return b.again(bounded, *target_type, saturate=0)


@decomposition("Cast")
def as_cast_like(b: Builder, x: Tensor, *, to: int, **attributes: Any) -> Tensor:
    return b.op("CastLike", x, b.const(0, to), **attributes)


@decomposition("Cast CastLike")
def through_int64(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    """For an unsigned result. A float past int64's range wraps round to the same bits."""
    if b.node.y.dtype == T.UINT64:
        x = x.widened()
        x = (x < 2.0**63).where(x, x - 2.0**64)
    return x.cast(T.INT64).cast(b.node.y.dtype)


@decomposition("Cast CastLike")
def by_byte_tables(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    """Make an unsigned integer as a sum of looked-up constants, one for each byte."""
    dtype, rest, terms = b.node.y.dtype, x.cast(T.INT64), []
    for shift in range(0, DTYPES[dtype].bits, 8):
        byte = rest.apply("Mod", 256)
        terms.append(b.const([value << shift for value in range(256)], dtype).take(byte, 0))
        rest = (rest - byte) / 256
    return sum(terms[1:], terms[0])


@decomposition("Cast CastLike")
def same_type(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    if x.dtype != b.node.y.dtype:
        raise DeclinedError("the types differ")
    return x


@decomposition("Cast CastLike")
def into_range_first(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    """For sizes, in plain arithmetic. What is left for the Cast to do changes no value."""
    dtype, wide = b.node.y.dtype, x.cast(T.INT64)
    if x.known is not None:
        return b.const(x.known, dtype)
    if dtype == T.BOOL:
        return (1 - 1 // (wide * wide + 1)).cast(dtype)
    span = 1 << DTYPES[dtype].bits
    low = 0 if dtype in (T.UINT8, T.UINT16) else -span // 2
    return ((wide - low).apply("Mod", span) + low).cast(dtype)


@decomposition("BitCast")
def bit_cast(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """Between integers of one width, a Cast keeps the bits."""
    keeps_bits = DTYPES[x.dtype].is_integer or x.dtype == T.BOOL
    if x.dtype != to and not (keeps_bits and DTYPES[to].is_integer):
        raise DeclinedError("BitCast is supported only between integers")
    return x.cast(to)


@decomposition("Cast CastLike")
def from_packed_bytes(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    """For a 4-bit constant. A row of odd length ends inside a byte, so those go as one row."""
    if not DTYPES[x.dtype].is_integer:
        raise DeclinedError("only integers are unpacked")
    count, is_even = math.prod(x.sizes), x.rank and x.size(-1) % 2 == 0
    dims = [*x.sizes[:-1], x.size(-1) // 2] if is_even else [(count + 1) // 2]
    codes = unpack(b.packed_bytes(x, dims), 4)
    if x.dtype == T.INT4:
        codes = (codes > 7).where(codes - 16, codes)
    return (codes if is_even else codes.slice(0, 0, count).reshape(x.sizes)).cast(b.node.y.dtype)


@decomposition("Cast CastLike")
def fold_literal(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    if x.may_be_parameter or x.known is None:
        raise DeclinedError("the constant is too large to widen")
    return b.const(x.known, T.FLOAT).cast(b.node.y.dtype)
