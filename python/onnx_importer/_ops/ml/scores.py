"""What the classifiers and regressors share: their input, and what becomes of their scores.

The schemas say little of two classes, so this follows ONNX Runtime.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto as T

from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor
from onnx_importer._rewrite.binding import unsupported

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
_WINITZKI = 0.147  # the constant of his approximation to the inverse of erf


def as_samples(x: Tensor) -> Tensor:
    """Return [samples, features]. A vector is one sample."""
    x.require_rank(1, 2)
    return x.unsqueeze(0) if x.rank == 1 else x


def as_matrix(b: Builder, entries: Sequence[float], rows: int) -> Tensor:
    """Return the transpose of a matrix that is listed row by row."""
    if rows < 1 or not entries or len(entries) % rows:
        raise InvalidNodeError(f"{len(entries)} numbers do not make {rows} rows")
    return b.table(np.reshape(entries, (rows, -1)).T, T.FLOAT)


def best_label(b: Builder, scores: Tensor, labels: Sequence[int]) -> Tensor:
    if len(labels) < scores.size(1):
        raise InvalidNodeError("it has fewer labels than classes")
    return b.const(labels).take(scores.apply("ArgMax", axis=1, keepdims=0), 0)


def either_label(b: Builder, is_positive: Tensor, labels: Sequence[int]) -> Tensor:
    negative, positive = labels if len(labels) == 2 else (0, 1)
    return is_positive.squeeze(1).where(b.const(positive), negative)


def transformed(scores: Tensor, transform: str) -> Tensor:
    """Of the transforms, only PROBIT applies to a lone score."""
    if transform not in TRANSFORMS:
        raise InvalidNodeError(f"its post_transform must be one of {', '.join(TRANSFORMS)}")
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.size(1) == 1:
        return scores
    if transform == "LOGISTIC":
        return scores.apply("Sigmoid")
    if transform == "SOFTMAX":
        return scores.apply("Softmax", axis=1)
    top = scores.reduce("Max", [1])
    powers = (scores.apply("Abs") > 1e-7).where((scores - top).apply("Exp"), 0)
    return powers / powers.reduce("Sum", [1])


def for_both_classes(b: Builder, score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """Turn the second class's score into one for each."""
    if transform == "PROBIT":  # for which the kernel leaves the second undefined
        raise unsupported(b.node, "PROBIT of one score for two classes")
    if transform == "LOGISTIC":
        return b.concat([-score, score], 1).apply("Sigmoid")
    return b.concat([1 - score if is_probability else -score, score], 1)


def _probit(probability: Tensor) -> Tensor:
    x = probability * 2 - 1
    logarithm = ((1 - x) * (1 + x)).apply("Log")
    middle = logarithm * 0.5 + 2 / (math.pi * _WINITZKI)
    size = ((middle * middle - logarithm / _WINITZKI).apply("Sqrt") - middle).apply("Sqrt")
    return (x < 0).where(-size, size) * math.sqrt(2)
