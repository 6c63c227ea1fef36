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
    is_far = (
        (x.apply("Abs") / float(_DIGIT**_DIGITS) > size) & (size > 0) & (x.apply("Abs") < math.inf)
    )
    if b.sweep.model.can_assert:
        far = is_far.cast(T.INT64).reduce("Sum", range(is_far.rank), keep=False)
        b.assert_equal(far, 0, "a quotient of doubles is over 2^104, too large for a remainder")
    scaled = size * (_DIGIT * 2 + 1)
    high = scaled - (scaled - size)
    rest = x.apply("Abs")
    for scale in (float(_DIGIT**place) for place in reversed(range(_DIGITS))):
        digit = (rest / size / scale).apply("Round") * scale
        rest = digit.equals(0).where(rest, rest - digit * high - digit * (size - high))
    rest = (rest < 0).where(rest + size, rest)
    signed = (x < 0).where(-rest, rest)
    differs = (rest > 0) & ~(x < 0).equals(divisor < 0)
    return is_far.where(math.nan, differs.where(signed + divisor, signed))


@decomposition("Div Mod")
def with_spare_lanes_safe(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Results:
    """For integers. The lanes of a vector that lie past a tensor's end read 0, or false.

    So the divisor's stand-in must be chosen in the division's own kernel. It depends on the
    dividend and on the operator, which leaves it nothing else to be shared with.
    """
    stand_in = x.apply("Max", 1 if b.node.op_type == "Div" else 2)
    return b.again(x, ((divisor < 0) | (divisor > 0)).where(divisor, stand_in))


@decomposition("Equal")
def unless_nan(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    return ~left.apply("IsNaN") & left.equals(right)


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
