"""Integers of any width and sign, in terms of narrower or simpler operations."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._ops.arithmetic import has_other_sign
from onnx_importer._ops.decomposition import decomposition
from onnx_importer._tensors.dtypes import DTYPES

_SAME_BITS: dict[int, int] = {T.UINT8: T.INT8, T.UINT16: T.INT16, T.UINT32: T.INT32}
# Three parts of 24 bits cover an int64, and a float holds each exactly.
_PLACES = (1 << 48, 1 << 24, 1)


@decomposition("Cast CastLike")
def widen_unsigned(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    if x.dtype not in _SAME_BITS:
        raise DeclinedError("no signed type holds a uint64")
    signed = b.reinterpreted(x, _SAME_BITS[x.dtype])
    wide = signed.cast(T.INT64 if x.dtype == T.UINT32 else T.INT32)
    return _finish(b, (wide < 0).where(wide + (1 << DTYPES[x.dtype].bits), wide), attributes)


@decomposition("Cast CastLike")
def cast_in_parts(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    """To or from int64. Every step rounds toward zero, as the Cast does."""
    dtype = b.node.y.dtype
    if DTYPES[x.dtype].is_integer and DTYPES[dtype].is_integer:
        return x.cast(T.INT32).cast(dtype)
    if x.known is not None and x.dtype == T.INT64 and dtype == T.FLOAT:
        return b.const(x.known, dtype)
    rest, terms = x if x.dtype == T.INT64 else x.widened(), []
    for place in _PLACES:
        part = (rest / place).cast(T.INT32)
        rest -= part.cast(rest.dtype) * place
        terms.append(part.cast(dtype if dtype in (T.INT64, T.DOUBLE) else T.FLOAT) * place)
    return _finish(b, sum(terms[1:], terms[0]), attributes)


def _finish(b: Builder, x: Tensor, attributes: dict[str, Any]) -> Tensor:
    dtype = b.node.y.dtype
    return x if x.dtype == dtype else b.op("Cast", x, **{**attributes, "to": dtype})


@decomposition("Gather GatherElements GatherND")
def gather_in_halves(b: Builder, data: Tensor, indices: Tensor, **attributes: Any) -> Tensor:
    low = data.cast(T.INT32)
    high = ((data - low.cast(T.INT64)) / (1 << 32)).cast(T.INT32)
    picked: list[Tensor] = [b.again(half, indices)[0].cast(T.INT64) for half in (high, low)]
    return picked[0] * (1 << 32) + picked[1]


@decomposition("Add Sub Neg Mod")
def sum_by_reduction(b: Builder, x: Tensor, *others: Tensor, **attributes: Any) -> Tensor:
    """Products, quotients and reductions keep all 64 bits."""
    if not others:
        return x * -1
    if b.node.op_type != "Mod":
        return _sum(b, x, others[0] * -1 if b.node.op_type == "Sub" else others[0])
    divisor = others[0]
    rest = _sum(b, x, x / divisor * divisor * -1)
    if attributes.get("fmod", 0):
        return rest
    return has_other_sign(rest, divisor).where(_sum(b, rest, divisor), rest)


def _sum(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    if left.shape != right.shape:  # this broadcasts without a shape as an operand
        left, right = left.apply("BitwiseOr", right * 0), right.apply("BitwiseOr", left * 0)
    return b.concat([left.unsqueeze(0), right.unsqueeze(0)], 0).reduce("Sum", [0], keep=False)


@decomposition("BitShift")
def shift_within_width(b: Builder, x: Tensor, amount: Tensor, **attributes: Any) -> Tensor:
    """An amount past the width shifts every bit out."""
    places = amount.cast(T.INT64)
    is_within = (places > -1) & (places < DTYPES[x.dtype].bits)
    shifted: Tensor = b.again(x, is_within.where(amount, 0))[0]
    if DTYPES[x.dtype].name.startswith("int") and attributes["direction"] == "RIGHT":
        return is_within.where(shifted, (x < 0).where(-1, x.like(0)))
    return is_within.where(shifted, 0)


@decomposition("BitShift")
def shift_by_powers(b: Builder, x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    """An amount that is negative or past the width shifts every bit out."""
    bits = DTYPES[x.dtype].bits
    if bits > 32:
        raise DeclinedError("no wider type holds its powers of two")
    wide, places = x.cast(T.INT64), amount.cast(T.INT64)
    places = (places < 0).where(bits, places.apply("Min", bits))
    power = b.const([1 << place for place in range(bits + 1)]).take(places, 0)
    if direction == "LEFT":
        return (wide * power).cast(x.dtype)
    return ((wide < 0).where(wide - power + 1, wide) / power).cast(x.dtype)
