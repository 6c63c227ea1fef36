"""SVMClassifier and SVMRegressor. A classifier has one decision for each pair of classes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from onnx import TensorProto as T

from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._ops.ml import scores
from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, ml
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import Results, decomposition

# libsvm's, since the probabilities depend on where its iteration stops.
_MAX_ROUNDS, _TOLERANCE, _LEAST_PROBABILITY = 100, 0.005, 1e-7


class _Kernel(NamedTuple):
    kernel_type: str
    kernel_params: Sequence[float] = ()
    support_vectors: Sequence[float] = ()

    def apply(self, b: Builder, x: Tensor, count: int) -> Tensor:
        """Return [samples, support vectors]."""
        gamma, offset, degree = [*self.kernel_params, 0, 0, 0][:3]
        vectors = scores.as_matrix(b, self.support_vectors, count)
        if self.kernel_type == "RBF":
            differences = x.unsqueeze(2) - vectors
            return ((differences * differences).reduce("Sum", [1], False) * -gamma).apply("Exp")
        if self.kernel_type == "POLY":
            return (x @ vectors * gamma + offset).apply("Pow", degree)
        if self.kernel_type == "SIGMOID":
            return (x @ vectors * gamma + offset).apply("Tanh")
        return x @ vectors


# The kernel applies no post_transform.
@decomposition(ml.SVMRegressor, neutral={"post_transform": ANY})
def svm_regressor(
    b: Builder,
    data: Tensor,
    *,
    kernel: _Kernel,
    coefficients: Sequence[float],
    rho: Sequence[float],
    n_supports: int,
    one_class: int,
) -> Tensor:
    x = scores.as_samples(data).cast(T.FLOAT)
    terms = kernel.apply(b, x, n_supports) if n_supports else x
    raw = terms @ scores.as_matrix(b, coefficients, 1) + rho[:1]
    return (raw > 0).where(raw.like(1), -1) if one_class else raw


@decomposition(ml.SVMClassifier)
def svm_classifier(
    b: Builder,
    data: Tensor,
    *,
    kernel: _Kernel,
    classlabels_ints: Sequence[int],
    coefficients: Sequence[float],
    rho: Sequence[float],
    vectors_per_class: Sequence[int] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
    post_transform: str,
) -> Results:
    x, classes = scores.as_samples(data).cast(T.FLOAT), len(classlabels_ints)
    if not any(vectors_per_class):
        raw = x @ scores.as_matrix(b, coefficients, classes) + rho[:1]
        label = scores.best_label(b, raw, classlabels_ints)
        if classes == 2 and not prob_a:  # any high score counts for the second class
            top = raw.reduce("Max", [1], keep=False)
            is_high = ~(top < 0.5) if min(coefficients) >= 0 else top > 0
            label = is_high.where(classlabels_ints[1], label)
        return [label, scores.transformed(raw, post_transform)]

    pairs = list(combinations(range(classes), 2))
    weights = _pair_weights(coefficients, vectors_per_class, pairs)
    if min(len(rho), len(prob_a or rho), len(prob_b or rho)) < len(pairs):
        raise InvalidNodeError("rho, prob_a and prob_b need an entry for each pair of classes")
    raw = kernel.apply(b, x, len(weights)) @ b.table(weights, T.FLOAT) + rho[: len(pairs)]
    firsts, seconds = (b.table(np.eye(classes)[side], T.FLOAT) for side in np.transpose(pairs))
    wins = (raw > 0).cast(T.FLOAT)
    label = scores.best_label(b, wins @ firsts + (1 - wins) @ seconds, classlabels_ints)
    if prob_a:
        odds = (-(raw * prob_a[: len(pairs)] + prob_b[: len(pairs)])).apply("Sigmoid")
        raw = _couple(b, odds.clamp(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY), pairs, classes)
    elif classes == 2:
        return [label, scores.for_both_classes(b, raw, post_transform, post_transform != "NONE")]
    return [label, scores.transformed(raw, post_transform)]


def _pair_weights(
    coefficients: Sequence[float], counts: Sequence[int], pairs: list[tuple[int, int]]
) -> np.ndarray:
    """Return [support vectors, pairs]. Each vector has a coefficient against every other class."""
    size = (len(counts) - 1) * sum(counts)
    if not pairs or pairs[-1][1] + 1 != len(counts) or min(counts) < 0 or len(coefficients) < size:
        raise InvalidNodeError("its coefficients and vectors_per_class do not fit its classes")
    given = np.reshape(coefficients[:size], (len(counts) - 1, -1))
    owners = np.repeat(range(len(counts)), counts)
    return np.stack([given[j - 1] * (owners == i) + given[i] * (owners == j) for i, j in pairs], 1)


def _couple(b: Builder, odds: Tensor, pairs: list[tuple[int, int]], classes: int) -> Tensor:
    """Turn the odds within each pair into probabilities, by Wu, Lin and Weng's second method.

    That minimizes p'Qp over the p that add up to 1, one coordinate at a time.
    """
    cells, identity = np.zeros((classes, classes), np.int64), np.eye(classes)
    cells[tuple(np.transpose(pairs))] = range(len(pairs))
    upper = np.triu(np.ones_like(identity), 1)
    beats = odds.take(cells + cells.T, 1) * (upper - upper.T) + upper.T  # [samples, i, j]
    loses = beats.transpose([0, 2, 1])
    q = (loses * loses).reduce("Sum", [2]) * identity - beats * loses
    diagonal = (q * identity).reduce("Sum", [2], keep=False)

    def gradient(p: Tensor) -> Tensor:
        qp = (q * p.unsqueeze(1)).reduce("Sum", [2], keep=False)
        return qp - (qp * p).reduce("Sum", [1])

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        """The last column says whether this round is still needed."""
        p, slope = state[0].slice(1, 0, classes), gradient(state[0].slice(1, 0, classes))
        turn = index.apply("Mod", classes)
        is_far = ~(slope.apply("Abs").reduce("Max", [1]) < _TOLERANCE / classes)
        needed = turn.equals(0).where(is_far.cast(T.FLOAT), state[0].slice(1, classes))
        change = b.arange(classes).equals(turn).where(-slope / diagonal * needed, 0)
        return [b.concat([(p + change) / (1 + change.reduce("Sum", [1])), needed], 1)]

    even = b.full([odds.extent(0), classes + 1], 1 / classes, T.FLOAT)
    return counted_loop(b, _MAX_ROUNDS * classes, [even], [even.type], step)[0].slice(1, 0, classes)
