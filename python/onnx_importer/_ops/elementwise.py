"""Elementwise operators."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import Results, decomposition

# Below this, 1 + x would round digits of x away, so a series takes over.
_SERIES_BELOW = 0.25


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Evaluate by Horner's rule, with the constant term first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


@decomposition("Log1p")
def log1p(b: Builder, data: Tensor) -> Tensor:
    x = data.widened()
    ratio = x / (x + 2)
    terms = 11 if x.dtype == T.DOUBLE else 5
    series = polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(terms)])
    is_small = x.apply("Abs") < _SERIES_BELOW
    return is_small.where(x * (series / (x + 2)), (x + 1).apply("Log")).cast(data.dtype)


@decomposition("Expm1")
def expm1(b: Builder, data: Tensor) -> Tensor:
    x = data.widened()
    terms = 13 if x.dtype == T.DOUBLE else 7
    series = x * polynomial(x, [1 / math.factorial(k + 1) for k in range(terms)])
    return (x.apply("Abs") < _SERIES_BELOW).where(series, x.apply("Exp") - 1).cast(data.dtype)


@decomposition("Dropout")
def dropout(
    b: Builder, x: Tensor, ratio: Tensor | None, training_mode: Tensor, *, seed: int | None = None
) -> Results:
    share = b.const(0.5, T.FLOAT) if ratio is None else ratio.scalar().cast(T.FLOAT)
    share = training_mode.scalar().where(share, 0)
    draws = x.cast(T.FLOAT).apply("RandomUniformLike", seed=None if seed is None else float(seed))
    is_kept = ~(draws < share)
    return [is_kept.where(x / (1 - share).cast(x.dtype), 0), is_kept]


@decomposition("Dropout")
def keep_all(b: Builder, x: Tensor, *_: Tensor | None, seed: int | None = None) -> Results:
    return [x, b.full(x.extents(), 1, T.BOOL)]


@decomposition("Shrink")
def shrink(b: Builder, x: Tensor, *, bias: float, lambd: float) -> Tensor:
    real = x.widened()
    return (real < -lambd).where(real + bias, (real > lambd).where(real - bias, 0)).cast(x.dtype)
