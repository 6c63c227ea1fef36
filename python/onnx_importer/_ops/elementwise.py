"""Elementwise operators of one operand, activations and Dropout."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx import TensorProto as T

from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, canonicalization, decomposition
from onnx_importer._rewrite.view import is_float, is_integer

# Below this, 1 + x would round digits of x away, so a series takes over.
_SERIES_BELOW = 0.25


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """Evaluate by Horner's rule, with the constant term first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


@decomposition(op.Log1p)
def log1p_by_series(b: Builder, data: Tensor) -> Tensor:
    x = data.promoted()
    ratio = x / (x + 2)
    terms = 11 if x.dtype == T.DOUBLE else 5
    series = polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(terms)])
    is_small = x.apply("Abs") < _SERIES_BELOW
    return is_small.where(x * (series / (x + 2)), (x + 1).apply("Log")).cast(data.dtype)


@decomposition(op.Expm1)
def expm1_by_series(b: Builder, data: Tensor) -> Tensor:
    x = data.promoted()
    terms = 13 if x.dtype == T.DOUBLE else 7
    series = x * polynomial(x, [1 / math.factorial(k + 1) for k in range(terms)])
    return (x.apply("Abs") < _SERIES_BELOW).where(series, x.apply("Exp") - 1).cast(data.dtype)


def _may_be_training(n: NodeView) -> bool:
    return n.has(2) and any(n.operand(2).ints())


@decomposition(
    op.Dropout, when=lambda n: n.has(2) and (not n.operand(2).is_known or _may_be_training(n))
)
def dropout_by_mask(
    b: Builder, x: Tensor, ratio: Tensor | None, training_mode: Tensor, *, seed: int | None = None
) -> Results:
    share = b.const(0.5, T.FLOAT) if ratio is None else ratio.scalar().cast(T.FLOAT)
    share = training_mode.scalar().where(share, 0)
    draws = x.cast(T.FLOAT).apply("RandomUniformLike", seed=None if seed is None else float(seed))
    is_kept = ~(draws < share)
    return [is_kept.where(x / (1 - share).cast(x.dtype), 0), is_kept]


@decomposition(op.Dropout, when=lambda n: not _may_be_training(n))
def dropout_as_identity(
    b: Builder, x: Tensor, *_: Tensor | None, seed: int | None = None
) -> Results:
    return [x, b.full(x.extents(), 1, T.BOOL)]


@decomposition(op.Shrink)
def shrink_as_where(b: Builder, x: Tensor, *, bias: float, lambd: float) -> Tensor:
    real = x.promoted()
    return (real < -lambd).where(real + bias, (real > lambd).where(real - bias, 0)).cast(x.dtype)


@decomposition(op.Sign, when=is_float, for_extremes=True)
def sign_by_comparison(b: Builder, x: Tensor) -> Tensor:
    """Zero and NaN stay as they are."""
    return (x > 0).where(1, (x < 0).where(-1, x))


@decomposition(op.Neg, when=is_integer)
def neg_as_subtraction(b: Builder, x: Tensor) -> Tensor:
    return 0 - x


@canonicalization(op.Abs, when=lambda n: DTYPES[n.x.dtype].name.startswith("uint"))
def abs_of_unsigned(b: Builder, x: Tensor) -> Tensor:
    return x


FORMS = [
    form(
        op.Abs,
        op.BitwiseNot,
        op.Ceil,
        op.Floor,
        op.IsNaN,
        op.Neg,
        op.Not,
        op.Reciprocal,
        op.Round,
        op.Sign,
        op.Sqrt,
        promote=True,
    ),
    form(op.IsInf, detect_negative=ANY, detect_positive=ANY, promote=True),
    form(op.HardSwish, op.Relu, op.Softsign, promote=True),
    form(op.Celu, op.Elu, op.LeakyRelu, op.ThresholdedRelu, alpha=ANY, promote=True),
    form(op.HardSigmoid, op.Selu, alpha=ANY, beta=ANY, gamma=ANY, promote=True),
    form(op.Gelu, approximate=["none", "tanh"], promote=True),
    form(op.Shrink, bias=ANY, lambd=ANY),
    form(
        op.Dropout,
        seed=ANY,
        apart={
            "dropout-training": _may_be_training,
            "dropout-without-ratio": lambda n: n.has(2) and not n.has(1),
        },
    ),
]
RULES = [
    log1p_by_series,
    expm1_by_series,
    dropout_by_mask,
    dropout_as_identity,
    shrink_as_where,
    sign_by_comparison,
    neg_as_subtraction,
    abs_of_unsigned,
]
