"""Elementwise formulas that are wrong for some values."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto as T

from onnx_importer._builder import Operation
from onnx_importer._ops import arithmetic, opset
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._tensors.dtypes import DTYPES


def _is_float(n: Operation) -> bool:
    return DTYPES[n.x.dtype].is_float


def _may_lose_nan(n: Operation) -> bool:
    if len(n.inputs) != 2 or not _is_float(n):
        return False
    known = n.x.known
    return known is None or bool(np.isnan(known.astype(float)).any())


def _is_doubtful_power(n: Operation) -> bool:
    """Squares, cubes and roots of floats are folded into other operators, and are right."""
    exponent = n.operand(1)
    is_plain = exponent.is_single and exponent.known in (0.5, 1, 2, 3)
    return not (_is_float(n) and is_plain and exponent.dtype == n.x.dtype)


LIMITS = (
    Limit(
        id="extremum-of-nan",
        on=operators("Max Min"),
        effect=Effect.WRONG_NUMBERS,
        why="a NaN in the first operand is lost",
        when=_may_lose_nan,
        fixes=[arithmetic.keeping_nan],
    ),
    Limit(
        id="sign-of-nan",
        on=operators("Sign"),
        effect=Effect.WRONG_NUMBERS,
        why="a NaN is lost",
        when=_is_float,
        fixes=[arithmetic.sign_by_comparison],
    ),
    Limit(
        id="power-forms",
        on=operators("Pow"),
        effect=Effect.WRONG_NUMBERS,
        why="a negative base gives NaN, and integers are rounded",
        when=_is_doubtful_power,
        fixes=[arithmetic.power],
    ),
    Limit(
        id="fmod-rounding",
        on=operators("Mod"),
        effect=Effect.WRONG_NUMBERS,
        why="fmod rounds its quotient",
        when=lambda n: n.attr("fmod", 0) != 0,
        fixes=[arithmetic.truncated_remainder],
    ),
    Limit(
        id="remainder-of-doubles",
        on=operators("Mod"),
        effect=Effect.FAILS,
        why="there is no fmod for doubles",
        when=lambda n: n.x.dtype == T.DOUBLE and not n.attr("fmod", 0),
        fixes=[arithmetic.remainder_of_doubles],
    ),
    Limit(
        id="clip-old-form",
        on=operators("Clip"),
        effect=Effect.FAILS,
        why="bounds that are attributes need static sizes",
        when=lambda n: n.opset < 11 and not n.x.is_static,
        fixes=[opset.raise_to(11)],
    ),
)
