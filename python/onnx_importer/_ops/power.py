"""Pow. exp(y * log(x)) is a few units off in the last place, which a Cast or a Floor magnifies.

So whole exponents multiply, halves take a root, and any other result that is all but whole is
rounded.
"""

from __future__ import annotations

import math

import numpy as np
from onnx import TensorProto as T

from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.forms import form
from onnx_importer._rewrite.rules import decomposition
from onnx_importer._rewrite.view import is_float

_EXPONENT_BITS = 6  # any larger power of 2 or more is past every integer type


def _is_doubtful_power(n: NodeView) -> bool:
    """Squares, cubes and roots of floats are folded into other operators, and are right."""
    exponent = n.operand(1)
    is_plain = exponent.is_single and exponent.known in (0.5, 1, 2, 3)
    return not (is_float(n) and is_plain and exponent.dtype == n.x.dtype)


@decomposition(op.Pow)
def pow_exactly(b: Builder, base: Tensor, exponent: Tensor) -> Tensor:
    number, is_real = _only_number(base, exponent), DTYPES[base.dtype].is_float
    if is_real and b.node.y.is_known:  # such as rotary frequencies, which a position magnifies
        with np.errstate(all="ignore"):
            return base.like(np.power(base.array().astype(float), exponent.array().astype(float)))
    if number is not None and number.is_integer() and 1 <= number < 1 << _EXPONENT_BITS:
        return _by_squaring(base.promoted() if is_real else base, int(number)).cast(base.dtype)
    if is_real:
        wide = base.promoted()
        return _real_power(wide, exponent.cast(wide.dtype), number).cast(base.dtype)
    exact = _integer_power(base.cast(T.INT64), exponent.cast(T.INT64))
    if DTYPES[exponent.dtype].is_float:
        real = exponent.cast(T.FLOAT)
        rough = _real_power(base.cast(T.FLOAT), real, number)
        exact = _is_whole(real).where(exact, rough.cast(T.INT64))
    return exact.cast(base.dtype)


def _only_number(base: Tensor, exponent: Tensor) -> float | None:
    known = exponent.known
    is_one = exponent.is_single and exponent.rank <= base.rank
    return float(known.flat[0]) if known is not None and is_one else None


def _is_whole(x: Tensor) -> Tensor:
    return x.equals(x.apply("Floor"))


def _by_squaring(base: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return base
    half = _by_squaring(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _real_power(base: Tensor, exponent: Tensor, number: float | None) -> Tensor:
    """Take the power of the magnitude, then apply the sign and C's special cases."""
    size = base.apply("Abs")
    if number is None:
        is_short = _is_whole(exponent * 2) & (exponent.apply("Abs") < 1 << _EXPONENT_BITS)
        magnitude = is_short.where(_by_halves(size, exponent), _by_logarithm(size, exponent))
    elif (number * 2).is_integer() and 0 < abs(number) < 1 << _EXPONENT_BITS:
        whole, half = divmod(abs(number), 1)
        magnitude = _by_squaring(size, int(whole)) if whole else size.apply("Sqrt")
        magnitude = magnitude * size.apply("Sqrt") if whole and half else magnitude
        magnitude = 1 / magnitude if number < 0 else magnitude
    else:
        magnitude = _by_logarithm(size, exponent)
    magnitude = (size.equals(1) | exponent.equals(0)).where(1, magnitude)
    is_odd = _is_whole(exponent) & ~_is_whole(exponent / 2)
    signed = (is_odd & ((base < 0) | (1 / base < 0))).where(-magnitude, magnitude)
    return ((base < 0) & (size < math.inf) & ~_is_whole(exponent)).where(math.nan, signed)


def _by_logarithm(size: Tensor, exponent: Tensor) -> Tensor:
    rough = (size.apply("Log") * exponent).apply("Exp")
    whole = (rough + 0.5).apply("Floor")
    error = 2e-15 if size.dtype == T.DOUBLE else 1e-6
    return ((rough - whole).apply("Abs") < whole * error).where(whole, rough)


def _by_halves(size: Tensor, exponent: Tensor) -> Tensor:
    """Square and multiply, from the root up. Halving shows each bit as a fraction."""
    left = exponent.apply("Abs")
    result, square = _is_whole(left).where(1, size.apply("Sqrt")), size
    for _ in range(_EXPONENT_BITS):
        left = left.apply("Floor") * 0.5
        result, square = _is_whole(left).where(result, result * square), square * square
    return (exponent < 0).where(1 / result, result)


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """Square and multiply. A negative exponent gives 0, unless the base is 1 or -1."""
    result, square, left = base.like(1), base, exponent.apply("Abs")
    for _ in range(_EXPONENT_BITS):
        result = (left - left / 2 * 2).equals(1).where(result * square, result)
        square, left = square * square, left / 2
    vanishes = ((exponent < 0) & ~(base * base).equals(1)) | (base.equals(0) & (exponent > 0))
    return vanishes.where(0, result)


FORMS = [form(op.Pow, apart={"power-forms": _is_doubtful_power}, promote=is_float)]
RULES = [pow_exactly]
