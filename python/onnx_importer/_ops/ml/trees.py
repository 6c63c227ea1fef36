"""Tree ensembles. Every sample walks down every tree at once, by looking each step up.

So the code is the same for any forest, and only the tables of forest.py grow.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto as T

from onnx_importer._ir.tensors.arrays import Array, numpy_dtype
from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._ops.ml import scores
from onnx_importer._ops.ml.forest import Forest, numbers_of, read_listed_nodes, read_split_nodes
from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, ml
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import Results, decomposition

_MOST_SPARSE_VOTES, _LEAST_SPARSE_GAIN = 8, 16
_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")
# As ONNX Runtime reads them. TreeEnsemble's schema has the second and the third the other way.
_TRANSFORM_CODES = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
# What forest.py reads from the node itself, and the hit rates, which are only a hint.
_TABLES = dict.fromkeys(
    (
        *(f"nodes_{name}" for name in ("featureids", "missing_value_tracks_true", "modes")),
        *(f"nodes_{name}" for name in ("nodeids", "splits", "treeids")),
        *(f"nodes_{side}{name}" for side in ("true", "false") for name in ("leafs", "nodeids")),
        *(f"{who}_{name}" for who in ("class", "target") for name in ("ids", "nodeids", "treeids")),
        *(
            name + form
            for name in ("base_values", "class_weights", "target_weights", "nodes_values")
            for form in ("", "_as_tensor")
        ),
        *("leaf_targetids", "leaf_weights", "membership_values", "tree_roots"),
        *("nodes_hitrates", "nodes_hitrates_as_tensor"),
    ),
    ANY,
)


@decomposition(ml.TreeEnsemble, neutral=_TABLES)
def tree_ensemble(
    b: Builder, x: Tensor, *, n_targets: int, aggregate_function: int, post_transform: int
) -> Tensor:
    if aggregate_function not in range(4) or post_transform not in range(5):
        raise InvalidNodeError("its aggregate_function or its post_transform is unknown")
    walk = _Walk(b, x, read_split_nodes(b.node), n_targets)
    raw = walk.aggregate(_AGGREGATES[aggregate_function])
    return scores.transformed(raw, _TRANSFORM_CODES[post_transform]).cast(x.dtype)


@decomposition(ml.TreeEnsembleRegressor, neutral=_TABLES)
def tree_regressor(
    b: Builder, x: Tensor, *, n_targets: int, aggregate_function: str, post_transform: str
) -> Tensor:
    if aggregate_function not in _AGGREGATES:
        raise InvalidNodeError("its aggregate_function is unknown")
    raw = _Walk(b, x, read_listed_nodes(b.node, "target"), n_targets).aggregate(aggregate_function)
    base = numbers_of(b.node, "base_values")
    biased = raw + base if len(base) == n_targets else raw
    return scores.transformed(biased.cast(T.FLOAT), post_transform)


@decomposition(ml.TreeEnsembleClassifier, neutral=_TABLES)
def tree_classifier(
    b: Builder, x: Tensor, *, classlabels_int64s: Sequence[int], post_transform: str
) -> Results:
    forest, labels = read_listed_nodes(b.node, "class"), classlabels_int64s
    walk, base = _Walk(b, x, forest, len(labels)), numbers_of(b.node, "base_values")
    raw = walk.aggregate("SUM").cast(T.FLOAT)
    if len(labels) <= 2:
        return _two_classes(b, raw, forest, base, labels, post_transform)
    raw += np.pad(base[: len(labels)], (0, max(len(labels) - len(base), 0)))
    ranked = raw
    if len(base) < len(labels) and forest.votes.weights.min(initial=1) <= 0:
        # A class without a vote cannot win, though its score of 0 may be the highest.
        has_base = b.const(np.arange(len(labels)) < len(base), T.BOOL)
        ranked = (has_base | (walk.count_votes() > 0)).where(raw, -math.inf)
    return [scores.best_label(b, ranked, labels), scores.transformed(raw, post_transform)]


def _two_classes(
    b: Builder, raw: Tensor, forest: Forest, base: Array, labels: Sequence[int], transform: str
) -> Results:
    """Converters mostly vote for just one class, whose score then stands for the second."""
    voted = set(np.unique(forest.votes.targets).tolist())
    is_probability = len(voted) == 1 and forest.votes.weights.min() >= 0
    first = raw.slice(1, 0, 1)
    if voted <= {0} and len(base) < 2:
        margin = first + base.sum()
        result = scores.for_both_classes(b, margin, transform, is_probability)
    else:
        if len(base) == 2 and 1 in voted:
            both = scores.for_both_classes(b, first + base[1], "NONE", is_probability=False)
        else:
            both = raw + [*base, 0, 0][:2]
        margin = both.slice(1, 1) if 1 in voted else both.slice(1, 0, 1)
        # A class without a vote shows no score.
        result = scores.transformed(both * [0 in voted, 1 in voted], transform)
    is_second = margin > (0.5 if is_probability else 0)
    return [scores.either_label(b, is_second, labels if len(voted) == 1 else ()), result]


class _Walk:
    """The leaf that each sample reaches in each tree."""

    def __init__(self, b: Builder, data: Tensor, forest: Forest, targets: int) -> None:
        x = scores.as_samples(data).promoted()
        if not set(np.unique(forest.votes.targets).tolist()) <= set(range(targets)) or targets < 1:
            raise InvalidNodeError("a leaf votes for a target that it lacks")
        if isinstance(x.shape[1], int) and forest.features.max() >= x.size(1):
            raise InvalidNodeError(f"it reads feature {forest.features.max()} of {x.size(1)}")
        self._b, self._forest, self._targets, self._dtype = b, forest, targets, x.dtype
        features, successors = (
            b.table(table.ravel(), T.INT32) for table in (forest.features, forest.successors)
        )
        thresholds = b.table(forest.thresholds, x.dtype)

        def step(_: Tensor, state: list[Tensor]) -> list[Tensor]:
            nodes = state[0].cast(T.INT64)
            value = b.op("GatherElements", x, features.take(nodes, 0).cast(T.INT64), axis=1)
            limit = thresholds.take(nodes, 0)
            above = (value > limit).where(b.const(2), 3)
            outcome = (value < limit).where(0, value.equals(limit).where(1, above))
            return [successors.take(nodes * 4 + outcome, 0)]

        roots = b.table(forest.roots, T.INT32).expand([x.extent(0), len(forest.roots)])
        self._leaves = counted_loop(b, forest.depth, [roots], [roots.type], step)[0].cast(T.INT64)

    def aggregate(self, function: str) -> Tensor:
        """Return [samples, targets]."""
        weights = self._forest.votes.weights
        if function in ("SUM", "AVERAGE"):
            total = self._sum(weights)
            return total / len(self._forest.roots) if function == "AVERAGE" else total
        idle, combine = (math.inf, np.minimum) if function == "MIN" else (-math.inf, np.maximum)
        extreme = self._by_target(weights, combine, idle).reduce(function.title(), [1], False)
        return extreme.equals(idle).where(0, extreme)

    def count_votes(self) -> Tensor:
        return self._sum(np.ones(len(self._forest.votes.weights)))

    def _sum(self, weights: Array) -> Tensor:
        forest, (leaves, targets, _) = self._forest, self._forest.votes
        serves = np.zeros((len(forest.roots), self._targets))
        serves[forest.trees[leaves], targets] = 1
        if self._targets == 1 or (forest.trees[leaves] < 0).any() or serves.sum(1).max() > 1:
            return self._by_target(weights, np.add, 0).reduce("Sum", [1], keep=False)
        # Boosted trees serve one class each, so a leaf needs one number and not a row.
        values = self._b.table(np.bincount(leaves, weights, forest.leaf_count), self._dtype)
        return values.take(self._leaves, 0) @ self._b.table(serves, self._dtype)

    def _by_target(self, weights: Array, combine: np.ufunc, idle: float) -> Tensor:
        """Return [samples, trees, targets]."""
        b, (leaves, targets, _) = self._b, self._forest.votes
        # A leaf has a column for each target, or else one for each of its few votes.
        cells, inverse = np.unique(leaves * np.int64(self._targets) + targets, return_inverse=True)
        leaves, targets = np.divmod(cells, self._targets)
        columns = np.arange(len(cells)) - np.searchsorted(leaves, leaves)
        width = int(columns.max(initial=0)) + 1
        is_sparse = width <= min(_MOST_SPARSE_VOTES, self._targets // _LEAST_SPARSE_GAIN)
        if not is_sparse:
            columns, width = targets, self._targets
        rows = np.full((self._forest.leaf_count, width), idle, numpy_dtype(self._dtype))
        combine.at(rows, (leaves[inverse], columns[inverse]), weights)
        values = b.table(rows, self._dtype).take(self._leaves, 0)
        if not is_sparse:
            return values
        named = np.full(rows.shape, -1, np.int32)
        named[leaves, columns] = targets
        voted, result = b.table(named, T.INT32).take(self._leaves, 0), values.like(idle)
        for column in range(width):
            target, value = (x.slice(2, column, column + 1) for x in (voted, values))
            result = target.equals(b.arange(self._targets).cast(T.INT32)).where(value, result)
        return result
