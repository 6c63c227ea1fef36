"""Takes whole turns out of a large angle, without losing the digits of what is left."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

import numpy as np
from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.rules import decomposition, workaround

_SMALL_ANGLE = 256  # up to which a sine is off by less than 1e-5

_BOUNDED = {"Atan": 2, **dict.fromkeys(("Cos", "Erf", "Sigmoid", "Sin", "Softmax", "Tanh"), 1)}
_MOVING = "Cast Expand Gather Neg Reshape Slice Squeeze Transpose Unsqueeze".split()  # noqa: SIM905
_MAX_STEPS = 6
_PIECE_BITS = 12  # so that the product of two pieces is exact in a float
_PIECE = 1 << _PIECE_BITS
_INTEGER_BITS = 55  # that hold a double's 53, if its exponent is misjudged by 1
_PI_BITS = 1200  # the largest exponent of a double, and 128 more


def largest_magnitude(x: Tensor, steps: int = _MAX_STEPS) -> float:
    """Return a bound that follows from constants and from functions of a bounded range."""
    if x.known is not None:
        return float(np.abs(x.known.astype(float)).max(initial=0))
    node = x.producer(*_BOUNDED, *_MOVING, "Add", "Mul", "Sub") if steps else None
    if node is None:
        return math.inf
    if node.op_type in _BOUNDED:
        return _BOUNDED[node.op_type]
    if node.op_type in _MOVING:
        return largest_magnitude(node.x, steps - 1)
    left, right = (largest_magnitude(operand, steps - 1) for operand in node.operands)
    return left * right if node.op_type == "Mul" else left + right


def _may_be_large_angle(n: NodeView) -> bool:
    if n.x.dtype == T.DOUBLE or n.y.value.is_vouched:
        return False
    return not largest_magnitude(n.x) <= _SMALL_ANGLE


@workaround(
    op.Cos,
    op.Sin,
    op.Tan,
    when=_may_be_large_angle,
    seen_in=EVERY_BACKEND,
    wrong="a large angle is reduced with too few digits of pi",
)
def large_angle(b: Builder, x: Tensor) -> Tensor:
    result: Tensor = b.same_op(_periods(x, math.tau)[1])[0]
    return result.cast(x.dtype)


@workaround(
    op.Sin,
    when=lambda n: n.x.dtype == T.FLOAT,
    seen_in=EVERY_BACKEND,
    wrong="the sine of a small negative angle loses its digits",
)
def small_angle(b: Builder, x: Tensor) -> Tensor:
    return (x.apply("Abs") < 1 / 32).where(x - x * x * x / 6, b.same_op(x)[0])


@decomposition(op.Tan, when=lambda n: n.x.dtype != T.DOUBLE)
def tan_by_quarter_turns(b: Builder, x: Tensor) -> Tensor:
    """Near a pole, the distance to it is taken first, which keeps the cosine's digits."""
    count, rest = _periods(x, math.pi / 2)
    sine, cosine = rest.apply("Sin").vouched(), rest.apply("Cos").vouched()
    is_even = (count / 2).equals((count / 2).apply("Floor"))
    return is_even.where(sine / cosine, -cosine / sine).cast(x.dtype)


def _periods(x: Tensor, period: float) -> tuple[Tensor, Tensor]:
    """Return the nearest whole number of periods, and what is left, after Cody and Waite.

    That number is in two pieces, as well as the period. So each product is exact with or without
    fused multiplication, for up to 2**24 periods.
    """
    first = _leading_bits(period)
    second = _leading_bits(period - first)
    rest = x.promoted()
    count = (rest * (1 / period) + 0.5).apply("Floor")
    high = (count * (1 / _PIECE) + 0.5).apply("Floor") * _PIECE
    for piece in (first, second):
        rest = rest - high * piece - (count - high) * piece
    return count, rest - count * (period - first - second)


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


RULES = [large_angle, small_angle, tan_by_quarter_turns]
