"""Takes whole turns out of a large angle, without losing the digits of what is left."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

import numpy as np
from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import decomposition

_BOUNDED = {"Atan": 2, **dict.fromkeys(("Cos", "Erf", "Sigmoid", "Sin", "Softmax", "Tanh"), 1)}
_MOVING = (
    "Cast",
    "Expand",
    "Gather",
    "Neg",
    "Reshape",
    "Slice",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)
_MAX_STEPS = 6
_PIECE_BITS = 12  # so that the product of two pieces is exact in a float
_PIECE = 1 << _PIECE_BITS
_INTEGER_BITS = 55  # that hold a double's 53, if its exponent is misjudged by 1
_PI_BITS = 1200  # the largest exponent of a double, and 128 more


def largest_magnitude(x: Tensor, steps: int = _MAX_STEPS) -> float:
    """Return a bound that follows from constants and from functions of a bounded range."""
    if x.known is not None:
        return float(np.abs(x.known.astype(float)).max(initial=0))
    node = x.made_by(*_BOUNDED, *_MOVING, "Add", "Mul", "Sub") if steps else None
    if node is None:
        return math.inf
    if node.op_type in _BOUNDED:
        return _BOUNDED[node.op_type]
    if node.op_type in _MOVING:
        return largest_magnitude(node.x, steps - 1)
    left, right = (largest_magnitude(operand, steps - 1) for operand in node.operands)
    return left * right if node.op_type == "Mul" else left + right


@decomposition("Cos Sin Tan")
def with_turns_removed(b: Builder, x: Tensor) -> Tensor:
    """Cody and Waite's reduction, with the number of turns in two pieces as well as pi.

    Each product is exact with or without fused multiplication, for up to 2**24 turns.
    """
    first = _leading_bits(math.tau)
    second = _leading_bits(math.tau - first)
    rest = x.widened()
    turns = (rest * (1 / math.tau) + 0.5).apply("Floor")
    high = (turns * (1 / _PIECE) + 0.5).apply("Floor") * _PIECE
    for piece in (first, second):
        rest = rest - high * piece - (turns - high) * piece
    rest -= turns * (math.tau - first - second)
    result: Tensor = b.again(rest)[0]
    return result.cast(x.dtype)


def _leading_bits(number: float) -> float:
    fraction, exponent = math.frexp(number)
    return math.ldexp(round(fraction * 2**_PIECE_BITS), exponent - _PIECE_BITS)


def within_a_turn(b: Builder, x: Tensor) -> Tensor:
    """Payne and Hanek's reduction, for any double.

    x is an integer times 2**shift. A table has the fraction of a turn in 2**shift, in fixed point,
    and whole turns overflow out of the product.
    """
    is_large = (x.apply("Abs") > 1 << 20) & (x.apply("Abs") < math.inf)
    large = is_large.where(x, 1 << 20)
    exponent = (large.apply("Abs").apply("Log") / math.log(2)).cast(T.INT64)
    tables = zip(_turn_tables(), (T.DOUBLE, T.INT64, T.DOUBLE), strict=True)
    scale, high, low = (b.const(table, dtype).take(exponent, 0) for table, dtype in tables)
    integer = large * scale
    turns = (integer.cast(T.INT64) * high).cast(T.DOUBLE) + integer * low
    return is_large.where(turns * (math.tau / 2**64), x)


@cache
def _turn_tables() -> tuple[list[float], list[int], list[float]]:
    """For each exponent: 2**-shift, and the first 64 bits of the fraction, then the rest."""
    shifts, tau = range(-_INTEGER_BITS, 1025 - _INTEGER_BITS), _precise_tau()
    parts = [divmod(Fraction(2) ** (shift + 64) / tau, 1) for shift in shifts]
    return (
        [math.ldexp(1, -shift) for shift in shifts],
        [(whole + 2**63) % 2**64 - 2**63 for whole, _ in parts],
        [float(rest) for _, rest in parts],
    )


def _precise_tau() -> Fraction:
    """Machin's formula."""
    one = 1 << _PI_BITS

    def arctangent(inverse: int) -> int:
        terms = range(_PI_BITS // 4)
        return sum((-1) ** k * (one // ((2 * k + 1) * inverse ** (2 * k + 1))) for k in terms)

    return Fraction(32 * arctangent(5) - 8 * arctangent(239), one)
