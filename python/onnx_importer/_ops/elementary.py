"""Elementary functions from plain arithmetic, to the precision of a double.

Exp, Log, Sin, Atan and Erf are the basis. The rest are formulas over those that neither overflow
nor cancel, and so suit floats too.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import hermite
from onnx import TensorProto as T

from onnx_importer._ops.angles import largest_magnitude, within_a_turn
from onnx_importer._ops.elementwise import expm1_by_series, log1p_by_series, polynomial
from onnx_importer._rewrite import Builder, Tensor
from onnx_importer._rewrite.forms import form
from onnx_importer._rewrite.rules import Results, decomposition

_ERF_STEP, _ERF_REACH, _ERF_TERMS = 0.125, 6, 11


def _split(number: float, error: float) -> tuple[float, float]:
    """Return a constant as a short part, whose multiples are exact, and the rest."""
    short = float(np.float32(number))
    return short, number - short + error


_LN2, _PI = _split(math.log(2), 2.3190468138462996e-17), _split(math.pi, 1.2246467991473532e-16)


def _look_up(b: Builder, table: np.ndarray, position: Tensor) -> Tensor:
    """A position that is NaN gives the first entry."""
    return b.const(table, position.dtype).take((position > 0).where(position, 0).cast(T.INT64), 0)


def _exp(b: Builder, x: Tensor) -> Tensor:
    bounded = x.clamp(-750, 750)
    twos = (bounded / math.log(2)).apply("Round")
    rest = bounded - twos * _LN2[0] - twos * _LN2[1]
    # In two factors, since 2**twos alone may not be a double.
    half, powers = (twos / 2).apply("Floor"), np.exp2(np.arange(-550.0, 551))
    series = polynomial(rest, [1 / math.factorial(k) for k in range(14)])
    return series * _look_up(b, powers, half + 550) * _look_up(b, powers, twos - half + 550)


def _log(b: Builder, x: Tensor) -> Tensor:
    """Scale it into a float's range, and refine the float's logarithm."""
    twos = x.like(0)
    for step in (512, 256, 128, 64):
        is_large, is_small = x > 2.0**step, (x < 2.0**-step) & (x > 0)
        x = is_large.where(x * 2.0**-step, is_small.where(x * 2.0**step, x))
        twos = is_large.where(twos + step, is_small.where(twos - step, twos))
    rough = x.cast(T.FLOAT).apply("Log").cast(x.dtype)
    power = rough.apply("Exp")
    refined = rough + 2 * (x - power) / (x + power) + twos * math.log(2)
    return (rough.apply("Abs") < math.inf).where(refined, rough)


def _sin(b: Builder, x: Tensor, quarter_turns: int) -> Tensor:
    x = x if largest_magnitude(x) < 1e6 else within_a_turn(b, x)
    half_turns = (x / math.pi + quarter_turns / 2).apply("Round")
    shift = half_turns - quarter_turns / 2
    rest = x - shift * _PI[0] - shift * _PI[1]
    sine = rest * polynomial(
        rest * rest, [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]
    )
    return (half_turns / 2).equals((half_turns / 2).apply("Floor")).where(sine, -sine)


def _atan(b: Builder, x: Tensor) -> Tensor:
    x = x.clamp(-1e30, 1e30)
    rough = x.cast(T.FLOAT).apply("Atan").cast(x.dtype)
    sine, cosine = rough.apply("Sin"), rough.apply("Cos")
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _erf(b: Builder, x: Tensor) -> Tensor:
    """Expand about the nearest point of a grid. The derivatives are Hermite functions."""
    size = x.apply("Abs").apply("Min", _ERF_REACH)
    position = (size / _ERF_STEP).apply("Round")
    points = np.arange(_ERF_REACH / _ERF_STEP + 1) * _ERF_STEP
    bell = 2 / math.sqrt(math.pi) * np.exp(-points * points)
    result, offset = size.like(0), size - position * _ERF_STEP
    for k in reversed(range(_ERF_TERMS - 1)):
        derivative = (-1) ** k * hermite.hermval(points, [0] * k + [1]) * bell
        result = (result + _look_up(b, derivative / math.factorial(k + 1), position)) * offset
    return _signed(result + _look_up(b, np.array(list(map(math.erf, points))), position), x)


def _signed(magnitude: Tensor, like: Tensor) -> Tensor:
    return (like < 0).where(-magnitude, magnitude)


def _tanh(b: Builder, x: Tensor) -> Tensor:
    less_one = expm1_by_series(b, x.apply("Abs") * -2)
    return _signed(-less_one / (less_one + 2), x)


def _sinh(b: Builder, x: Tensor) -> Tensor:
    root = (x.apply("Abs") / 2).apply("Exp")
    return _signed(root * expm1_by_series(b, x.apply("Abs") * -2) * -0.5 * root, x)


def _cosh(b: Builder, x: Tensor) -> Tensor:
    root = (x.apply("Abs") / 2).apply("Exp")
    return root / 2 * root + 0.5 / root / root


def _asinh(b: Builder, x: Tensor) -> Tensor:
    size = x.apply("Abs")
    near = log1p_by_series(b, size + size * size / ((size * size + 1).apply("Sqrt") + 1))
    return _signed((size > 1e9).where(size.apply("Log") + math.log(2), near), x)


def _acosh(b: Builder, x: Tensor) -> Tensor:
    near = log1p_by_series(b, x - 1 + (x - 1).apply("Sqrt") * (x + 1).apply("Sqrt"))
    return (x > 1e9).where(x.apply("Log") + math.log(2), near)


def _softplus(b: Builder, x: Tensor) -> Tensor:
    return (x < 0).where(0, x) + log1p_by_series(b, (-x.apply("Abs")).apply("Exp"))  # type: ignore[no-any-return]


_FORMULAS: dict[str, Callable[[Builder, Tensor], Tensor]] = {
    "Acos": lambda _, x: ((1 - x) / (1 + x)).apply("Sqrt").apply("Atan") * 2,
    "Acosh": _acosh,
    "Asin": lambda _, x: (x / ((1 - x) * (1 + x)).apply("Sqrt")).apply("Atan"),
    "Asinh": _asinh,
    "Atan": _atan,
    "Atanh": lambda b, x: (log1p_by_series(b, x) - log1p_by_series(b, -x)) / 2,
    "Cos": lambda b, x: _sin(b, x, 1),
    "Cosh": _cosh,
    "Erf": _erf,
    "Exp": _exp,
    "Log": _log,
    "Mish": lambda b, x: x * _softplus(b, x).apply("Tanh"),
    "Sigmoid": lambda _, x: 1 / (1 + (-x).apply("Exp")),
    "Sin": lambda b, x: _sin(b, x, 0),
    "Sinh": _sinh,
    "Softplus": _softplus,
    "Tan": lambda _, x: x.apply("Sin") / x.apply("Cos"),
    "Tanh": _tanh,
}


_BASIS = ("Atan", "Cos", "Erf", "Exp", "Log", "Sin", "Tan")
_NEAR_LIMITS = ("Acos", "Acosh", "Asin", "Asinh", "Atanh", "Cosh", "Mish", "Sinh", "Softplus")


@decomposition(*_FORMULAS, when=lambda n: n.x.dtype == T.DOUBLE or n.op_type not in _BASIS)
def function_by_formula(b: Builder, x: Tensor) -> Tensor:
    return _FORMULAS[b.node.op_type](b, x.promoted()).cast(x.dtype)


@decomposition(*_NEAR_LIMITS, for_extremes=True)
def function_without_overflow(b: Builder, x: Tensor) -> Results:
    return function_by_formula.apply(b)


FORMS = [form(*_FORMULAS, promote=True)]
RULES = [function_by_formula, function_without_overflow]
