"""Elementwise operators of several operands."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import Results, decomposition
from onnx_importer._tensors.dtypes import DTYPES

_EXPONENT_BITS = 6  # any larger power of 2 or more overflows
_DIGIT, _DIGITS = 1 << 26, 4  # so quotients of up to 2**104 leave an exact remainder


@decomposition("Sum Mean Max Min")
def pairwise(b: Builder, *operands: Tensor) -> Tensor:
    op_type = b.node.op_type if b.node.op_type in ("Max", "Min") else "Add"
    result = reduce(lambda left, right: left.apply(op_type, right), operands)
    return result / len(operands) if b.node.op_type == "Mean" else result


@decomposition("Max Min")
def keeping_nan(b: Builder, first: Tensor, second: Tensor) -> Tensor:
    if (known := second.known) is not None and not np.isnan(known.astype(float)).any():
        return second.apply(b.node.op_type, first)
    is_beyond = second > first if b.node.op_type == "Max" else second < first
    return (is_beyond | second.apply("IsNaN")).where(second, first)


@decomposition("Sign")
def sign_by_comparison(b: Builder, x: Tensor) -> Tensor:
    """Zero and NaN stay as they are."""
    return (x > 0).where(1, (x < 0).where(-1, x))


@decomposition("Clip")
def clip_keeping_nan(b: Builder, x: Tensor, *bounds: Tensor | None, **old_bounds: Any) -> Tensor:
    return x.apply("IsNaN").where(x, b.again(x, *bounds)[0])


@decomposition("Neg")
def subtract_from_zero(b: Builder, x: Tensor) -> Tensor:
    return 0 - x


@decomposition("Abs")
def as_it_is(b: Builder, x: Tensor) -> Tensor:
    return x


@decomposition("PRelu")
def parametric_relu(b: Builder, x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).where(x * slope, x)


@decomposition("Clip")
def with_scalar_bounds(b: Builder, x: Tensor, *bounds: Tensor | None) -> Results:
    return b.again(x, *(None if bound is None else bound.scalar() for bound in bounds))


@decomposition("Mod")
def truncated_remainder(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """The remainder with the dividend's sign. Between magnitudes, both kinds are the same."""
    if not DTYPES[x.dtype].is_float:
        return x - x / divisor * divisor
    wide, modulus = x.widened(), divisor.widened().apply("Abs")
    magnitude = wide.apply("Abs").apply("Mod", modulus)
    return (wide < 0).where(-magnitude, magnitude).cast(x.dtype)


@decomposition("Div")
def divide_magnitudes(b: Builder, x: Tensor, divisor: Tensor) -> Tensor:
    """For sizes. No quotient is negative, so it does not matter which way they are rounded."""

    def sign(size: Tensor) -> Tensor:
        if size.known is not None:
            return size.like(np.where(size.known < 0, -1, 1))
        beyond = 1 << (DTYPES[size.dtype].bits - 2)
        return (size + beyond) / beyond * 2 - 1

    x_sign, divisor_sign = sign(x), sign(divisor)
    if divisor.known is not None and (divisor.known > 0).all():
        return x * x_sign / divisor * x_sign
    return x * x_sign / (divisor * divisor_sign) * x_sign * divisor_sign


@decomposition("Mod")
def remainder_twice(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """For sizes. The result has the divisor's sign, whichever sign the first remainder has."""
    return (x.apply("Mod", divisor) + divisor).apply("Mod", divisor)


@decomposition("Mod")
def with_sign_of_divisor(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """Unlike a second remainder, this neither overflows nor rounds what is right already."""
    rest: Tensor = b.again(x, divisor)[0]
    return has_other_sign(rest, divisor).where(rest + divisor, rest)


def has_other_sign(rest: Tensor, divisor: Tensor) -> Tensor:
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


@decomposition("Mod")
def remainder_of_doubles(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """Long division in steps of 2**26. With the divisor in two halves, each product is exact."""
    size = divisor.apply("Abs")
    scaled = size * (_DIGIT * 2 + 1)
    high = scaled - (scaled - size)
    rest = x.apply("Abs")
    for scale in (float(_DIGIT**place) for place in reversed(range(_DIGITS))):
        digit = (rest / size / scale).apply("Round") * scale
        rest = digit.equals(0).where(rest, rest - digit * high - digit * (size - high))
    rest = (rest < 0).where(rest + size, rest)
    signed = (x < 0).where(-rest, rest)
    differs = (rest > 0) & ~(x < 0).equals(divisor < 0)
    return differs.where(signed + divisor, signed)


@decomposition("Pow")
def power(b: Builder, base: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.known
    if known is not None and exponent.is_single and exponent.rank <= base.rank:
        number = float(known.flat[0])
        if number.is_integer() and 1 <= number < 1 << _EXPONENT_BITS:
            return _by_squaring(base, int(number))
    if DTYPES[base.dtype].is_float:
        wide = base.widened()
        return _real_power(wide, exponent.cast(wide.dtype)).cast(base.dtype)
    exact = _integer_power(base.cast(T.INT64), exponent.cast(T.INT64))
    if DTYPES[exponent.dtype].is_float:
        real = exponent.cast(T.FLOAT)
        # A root that is whole must not come out just short of it.
        rough = _real_power(base.cast(T.FLOAT), real)
        whole = rough.apply("Round")
        rough = ((rough - whole).apply("Abs") < whole * 1e-6).where(whole, rough)
        exact = real.equals(real.apply("Floor")).where(exact, rough.cast(T.INT64))
    return exact.cast(base.dtype)


def _by_squaring(base: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return base
    half = _by_squaring(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _real_power(base: Tensor, exponent: Tensor) -> Tensor:
    """Take the power of the magnitude, then apply the sign and C's special cases."""
    size = base.apply("Abs")
    magnitude = (size.apply("Log") * exponent).apply("Exp")
    magnitude = (size.equals(1) | exponent.equals(0)).where(1, magnitude)
    is_whole = exponent.equals(exponent.apply("Floor"))
    is_odd = is_whole & ~(exponent / 2).equals((exponent / 2).apply("Floor"))
    signed = (is_odd & ((base < 0) | (1 / base < 0))).where(-magnitude, magnitude)
    return ((base < 0) & (size < math.inf) & ~is_whole).where(math.nan, signed)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """Square and multiply. A negative exponent gives 0, unless the base is 1 or -1."""
    result, square, left = base.like(1), base, exponent.apply("Abs")
    for _ in range(_EXPONENT_BITS):
        result = (left - left / 2 * 2).equals(1).where(result * square, result)
        square, left = square * square, left / 2
    vanishes = ((exponent < 0) & ~(base * base).equals(1)) | (base.equals(0) & (exponent > 0))
    return vanishes.where(0, result)


@decomposition("Equal")
def neither_less_nor_greater(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    return ~(left < right) & ~(left > right)


@decomposition("Mod")
def remainder_of_infinity(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """A finite number stays as it is, unless its sign is not the divisor's."""
    usual: Tensor = b.again(x, divisor)[0]
    is_beyond = (x.apply("Abs") < math.inf) & divisor.apply("Abs").equals(math.inf)
    return is_beyond.where((x * divisor < 0).where(divisor, x), usual)


@decomposition("Div")
def refined_quotient(b: Builder, x: Tensor, divisor: Tensor) -> Tensor:
    """One step of Newton's method mends the last place, unless an operand is infinite or 0."""
    rough = x / divisor
    step = (x - rough * divisor) / divisor
    return (step.apply("Abs") < math.inf).where(rough + step, rough)
