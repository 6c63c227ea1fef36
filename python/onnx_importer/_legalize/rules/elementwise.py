"""Elementwise operators without a lowering, or with one that lacks a form."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import TensorProto as T

from onnx_importer._legalize.rule import NO_LOWERING, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value
from onnx_importer._tensors.dtypes import DTYPES

# Below this, 1 + x would round digits of x away, so a series takes over.
_SERIES_BELOW = 0.25


def at_least_float(value: Value) -> Value:
    return value if value.dtype == T.DOUBLE else value.cast(T.FLOAT)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate by Horner's rule, with the constant term first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


@rejects("Log1p", NO_LOWERING)
def _log1p(n: Site) -> Value:
    x = at_least_float(n.x)
    ratio = x / (x + 2)
    terms = 11 if x.dtype == T.DOUBLE else 5
    series = _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(terms)])
    is_small = x.apply("Abs") < _SERIES_BELOW
    return is_small.where(x * (series / (x + 2)), (x + 1).apply("Log")).cast(n.x.dtype)


@rejects("Expm1", NO_LOWERING)
def _expm1(n: Site) -> Value:
    x = at_least_float(n.x)
    terms = 13 if x.dtype == T.DOUBLE else 7
    series = x * _polynomial(x, [1 / math.factorial(k + 1) for k in range(terms)])
    return (x.apply("Abs") < _SERIES_BELOW).where(series, x.apply("Exp") - 1).cast(n.x.dtype)


@rejects("BitCast", NO_LOWERING)
def _bit_cast(n: Site) -> Value:
    """Between integers of one width, a Cast keeps the bits."""
    keeps_bits = DTYPES[n.x.dtype].is_integer or n.x.dtype == T.BOOL
    if n.x.dtype != n.y.dtype and not (keeps_bits and DTYPES[n.y.dtype].is_integer):
        raise CannotRewriteError
    return n.x.cast(n.y.dtype)


@rejects("Range", "reject a Range of narrow floats", lambda n: n.x.dtype in (T.FLOAT16, T.BFLOAT16))
def _wide_range(n: Site) -> Value:
    return n.again([value.cast(T.FLOAT) for value in n.inputs])[0].cast(n.x.dtype)


@rejects("Range", "need scalars for Range", lambda n: any(value.rank for value in n.inputs))
def _scalar_range(n: Site) -> list[Value]:
    return n.again([value.reshape([]) if value.rank else value for value in n.inputs])


@rejects("Binarizer", NO_LOWERING, domain="ai.onnx.ml")
def _binarizer(n: Site) -> Value:
    return (at_least_float(n.x) > n.number("threshold", 0.0)).cast(n.x.dtype)
