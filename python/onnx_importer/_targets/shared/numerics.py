"""Casts, ranges, products, signals and other arithmetic."""

from __future__ import annotations

import math

from onnx import TensorProto as T

from onnx_importer._builder import Operation, Tensor
from onnx_importer._ops import (
    cast,
    einsum,
    elementwise,
    fourier,
    functions,
    linear_algebra,
    operands,
    tf_idf,
)
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._tensors.dtypes import DTYPES
from onnx_importer._tensors.layout import is_unreadable

_CASTS = operators("Cast CastLike")


def _casts_float8_directly(n: Operation) -> bool:
    dtypes = {n.x.dtype, n.y.dtype}
    return len(dtypes) == 2 and T.FLOAT not in dtypes and not dtypes.isdisjoint(cast.FLOAT8_LIMITS)


def _needs_saturation(n: Operation) -> bool:
    return n.y.dtype in cast.FLOAT8_LIMITS and n.attr("saturate", 1) != 0 and n.x.dtype != n.y.dtype


def _is_vector_by_batch(n: Operation) -> bool:
    ranks = n.x.rank, n.operand(1).rank
    return min(ranks) == 1 and max(ranks) > 2


def differs(n: Operation, attribute: str, default: float, assumed: float) -> bool:
    """Tell whether an attribute is not what a lowering takes it to be."""
    return bool(abs(n.attr(attribute, default) - assumed) > 1e-6 * assumed)


def _has_other_coefficients(n: Operation) -> bool:
    return n.opset >= 29 and (
        differs(n, "alpha", 0.54, 25 / 46) or differs(n, "beta", 0.46, 21 / 46)
    )


def _may_be_training(n: Operation) -> bool:
    return n.has(2) and any(n.operand(2).ints())


def _widens_nibbles(n: Operation) -> bool:
    return DTYPES[n.x.dtype].bits == 4 and n.x.is_literal


def _has_ragged_rows(x: Tensor) -> bool:
    """Where vectors have 16 lanes, the rest of a row takes a masked load, which 4 bits lack."""
    return not x.rank or x.size(-1) % 16 != 0 or 0 in x.sizes


def _widens_few_nibbles(n: Operation) -> bool:
    if not _widens_nibbles(n) or _has_ragged_rows(n.x):
        return False
    return is_unreadable(math.prod(n.x.sizes)) and not n.x.may_be_parameter


LIMITS = (
    Limit(
        id="cast-float8-directly",
        on=_CASTS,
        effect=Effect.FAILS,
        why="float8 converts only to and from float",
        when=_casts_float8_directly,
        fixes=[cast.through_float],
    ),
    Limit(
        id="cast-float8-saturation",
        on=_CASTS,
        effect=Effect.WRONG_NUMBERS,
        why="a cast to float8 does not saturate",
        when=_needs_saturation,
        fixes=[cast.clamp_first],
    ),
    Limit(
        id="cast-target-type",
        on=operators("Cast"),
        effect=Effect.FAILS,
        why="there is no Cast to float8 or int16",
        when=lambda n: n.y.dtype in cast.FLOAT8_LIMITS or n.y.dtype == T.INT16,
        fixes=[cast.as_cast_like],
    ),
    Limit(
        id="cast-4-bit-rows",
        on=_CASTS,
        effect=Effect.FAILS,
        why="a row of a 4-bit constant must fill whole vectors",
        when=lambda n: _widens_nibbles(n) and _has_ragged_rows(n.x),
        fixes=[cast.fold_literal, cast.from_packed_bytes],
    ),
    Limit(
        id="cast-4-bit-literal",
        on=_CASTS,
        effect=Effect.FAILS,
        why="a 4-bit constant cannot be small",
        when=_widens_few_nibbles,
        fixes=[cast.fold_literal],
    ),
    Limit(
        id="cast-to-4-bit",
        on=_CASTS,
        effect=Effect.FAILS,
        why="nothing converts to a 4-bit type",
        when=lambda n: n.y.dtype in DTYPES and DTYPES[n.y.dtype].bits == 4,
    ),
    Limit(
        id="gemm-rank",
        on=operators("Gemm"),
        effect=Effect.FAILS,
        why="the operands must be matrices",
        when=lambda n: (n.x.rank, n.operand(1).rank) != (2, 2),
        fixes=[functions.function_body],
    ),
    Limit(
        id="matmul-vector-by-batch",
        on=operators("MatMul"),
        effect=Effect.FAILS,
        why="a vector and a batch cannot be multiplied",
        when=_is_vector_by_batch,
        fixes=[linear_algebra.vector_as_matrix],
    ),
    Limit(
        id="det-zero-pivot",
        on=operators("Det"),
        effect=Effect.WRONG_NUMBERS,
        why="the elimination divides by a zero pivot",
        fixes=[linear_algebra.by_elimination],
    ),
    Limit(
        id="einsum-forms",
        on=operators("Einsum"),
        effect=Effect.FAILS,
        why="an implicit result, an ellipsis, a diagonal and broadcasting are mishandled",
        fixes=[einsum.by_products],
    ),
    Limit(
        id="fourier-transform",
        on=operators("DFT STFT"),
        effect=Effect.FAILS,
        why="there is no general Fourier transform",
        fixes=[fourier.dft, fourier.stft],
        reads_old_forms=True,
    ),
    Limit(
        id="hamming-coefficients",
        on=operators("HammingWindow"),
        effect=Effect.WRONG_NUMBERS,
        why="alpha and beta are ignored",
        when=_has_other_coefficients,
        fixes=[functions.function_body],
    ),
    Limit(
        id="dropout-training",
        on=operators("Dropout"),
        effect=Effect.FAILS,
        why="there is no training mode",
        when=_may_be_training,
        fixes=[elementwise.dropout],
    ),
    Limit(
        id="dropout-without-ratio",
        on=operators("Dropout"),
        effect=Effect.FAILS,
        why="a mode needs a ratio",
        when=lambda n: n.has(2) and not n.has(1) and not _may_be_training(n),
        fixes=[elementwise.keep_all],
    ),
    Limit(
        id="random-seed",
        on=operators("Bernoulli RandomNormal RandomNormalLike RandomUniform RandomUniformLike"),
        effect=Effect.FAILS,
        why="there can be no seed",
        when=lambda n: n.attr("seed") is not None,
        fixes=[operands.with_attributes(seed=None)],  # no seed would give ONNX Runtime's numbers
    ),
    Limit(
        id="tf-idf-dynamic",
        on=operators("TfIdfVectorizer"),
        effect=Effect.WRONG_NUMBERS,
        why="dynamic sizes, and some grams of several items, are miscounted",
        when=lambda n: n.x.dtype != T.STRING,
        fixes=[tf_idf.by_comparing_windows],
    ),
)
