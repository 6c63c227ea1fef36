"""Cast, CastLike and BitCast. CastLike's second operand only gives the result's type."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._ops.decomposition import Results, decomposition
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


@decomposition("BitCast")
def bit_cast(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """Between integers of one width, a Cast keeps the bits."""
    keeps_bits = DTYPES[x.dtype].is_integer or x.dtype == T.BOOL
    if x.dtype != to and not (keeps_bits and DTYPES[to].is_integer):
        raise DeclinedError("BitCast is supported only between integers")
    return x.cast(to)
