"""The attributes of a tree ensemble, as tables that any sample can walk in the same way.

The leaves are numbered first, and lead to themselves. Every other node compares a feature with its
threshold, and has a successor for each outcome: less, equal, greater, or NaN.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnx_importer._ir.tensors.arrays import Array, to_array
from onnx_importer._ir.tensors.weights import chunks_of
from onnx_importer._rewrite import InvalidNodeError, NodeView

# In the order of TreeEnsemble's codes. Each says which of the four outcomes take the true branch.
_MODES = {
    "BRANCH_LEQ": (1, 1, 0, 0),
    "BRANCH_LT": (1, 0, 0, 0),
    "BRANCH_GTE": (0, 1, 1, 0),
    "BRANCH_GT": (0, 0, 1, 0),
    "BRANCH_EQ": (0, 1, 0, 0),
    "BRANCH_NEQ": (1, 0, 1, 1),
}
_EQUAL, _MEMBER, _LEAF = 4, 6, 7
_CODES = {name: code for code, name in enumerate([*_MODES, "BRANCH_MEMBER", "LEAF"])}


class Votes(NamedTuple):
    """What the leaves add to the targets. A leaf may have any number of votes."""

    leaves: Array
    targets: Array
    weights: Array


class Forest(NamedTuple):
    roots: Array
    features: Array
    thresholds: Array
    successors: Array  # [nodes, 4]
    depth: int
    leaf_count: int
    trees: Array  # the tree of each leaf, or -1 for one that no root, or several, lead to
    votes: Votes


class _Splits(NamedTuple):
    """The nodes that are not leaves. Their branches are numbered as in a Forest."""

    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    nan_is_true: Array


def read_listed_nodes(node: NodeView, prefix: str) -> Forest:
    """Read a regressor or a classifier, whose nodes are known by their tree and their id in it."""
    modes = np.array([_CODES.get(name, -1) for name in node.attr("nodes_modes", ())], np.int8)
    trees, ids, features, if_true, if_false = (
        _column(node, f"nodes_{name}", len(modes))
        for name in ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    )
    is_leaf = modes == _LEAF
    numbers = np.where(is_leaf, is_leaf.cumsum(), (~is_leaf).cumsum() + is_leaf.sum()) - 1
    keys = (trees << 32) + ids
    order = keys.argsort()

    def number_of(in_trees: Array, with_ids: Array) -> Array:
        wanted = (in_trees << 32) + with_ids
        found = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
        if (keys[found] != wanted).any():
            raise InvalidNodeError("it refers to a tree node that it lacks")
        return np.asarray(numbers[found], np.int32)

    inner = ~is_leaf
    splits = _Splits(
        modes[inner],
        features[inner],
        _column(node, "nodes_values", len(modes))[inner],
        number_of(trees[inner], if_true[inner]),
        number_of(trees[inner], if_false[inner]),
        _nan_is_true(node, len(modes))[inner],
    )
    weights = numbers_of(node, f"{prefix}_weights")
    voters, targets = (
        number_of(*(_column(node, f"{prefix}_{n}", len(weights)) for n in ("treeids", "nodeids"))),
        _column(node, f"{prefix}_ids", len(weights)),
    )
    counts = voters < is_leaf.sum()  # old converters gave weights to inner nodes too
    roots = numbers[np.flatnonzero(np.diff(trees, prepend=trees[0] - 1))]
    votes = Votes(voters[counts], targets[counts], weights[counts])
    return _as_forest(roots, int(is_leaf.sum()), splits, votes)


def read_split_nodes(node: NodeView) -> Forest:
    """Read a TreeEnsemble, which lists its leaves apart."""
    weights, modes = numbers_of(node, "leaf_weights"), numbers_of(node, "nodes_modes")
    leaves = len(weights)

    def branch(side: str) -> Array:
        ids, is_leaf = (_column(node, f"nodes_{side}{n}", len(modes)) for n in ("nodeids", "leafs"))
        return np.where(is_leaf, ids, ids + leaves)

    features, thresholds = (
        _column(node, f"nodes_{n}", len(modes)) for n in ("featureids", "splits")
    )
    nan_is_true = _nan_is_true(node, len(modes))
    splits = _Splits(modes, features, thresholds, branch("true"), branch("false"), nan_is_true)
    splits = _members_as_chains(splits, numbers_of(node, "membership_values"), leaves)
    votes = Votes(np.arange(leaves), _column(node, "leaf_targetids", leaves), weights)
    return _as_forest(numbers_of(node, "tree_roots").astype(int) + leaves, leaves, splits, votes)


def numbers_of(node: NodeView, name: str) -> Array:
    """Return an attribute that is a list or a tensor, which may be too large to be in the graph."""
    given = node.attr(f"{name}_as_tensor") or node.attr(name, [])
    if not isinstance(given, TensorProto):
        return np.array(given)
    data = b"".join(chunks_of(node.builder.sweep.model.file.weights.data(given)))
    return to_array(TensorProto(data_type=given.data_type, dims=given.dims, raw_data=data)).ravel()


def _column(node: NodeView, name: str, length: int) -> Array:
    if len(column := numbers_of(node, name)) != length or not length:
        raise InvalidNodeError(f"its attribute {name} has {len(column)} entries, not {length or 1}")
    return column


def _nan_is_true(node: NodeView, length: int) -> Array:
    given = numbers_of(node, "nodes_missing_value_tracks_true")[:length] == 1
    return np.pad(given, (0, length - len(given)))


def _members_as_chains(splits: _Splits, members: Array, leaves: int) -> _Splits:
    """Test for a set's first member in place, and for each of the others in a new node."""
    tests = np.flatnonzero(splits.modes == _MEMBER)
    if not tests.size:
        return splits
    ends = np.flatnonzero(np.isnan(members))
    if len(ends) < len(tests):
        raise InvalidNodeError("its membership_values have too few sets")
    starts = np.concatenate([[0], ends[:-1] + 1])[: len(tests)]
    extras = (ends[: len(tests)] - starts - 1).clip(min=0)
    sources = np.concatenate([np.arange(len(splits.modes)), np.repeat(tests, extras)])
    grown, free = _Splits(*(column[sources] for column in splits)), len(splits.modes)
    for test, start, count in zip(tests, starts, extras, strict=True):
        chain = np.array([test, *range(free, free + count)])
        grown.modes[chain], grown.thresholds[chain] = _EQUAL, members[start : start + count + 1]
        grown.if_false[chain[:-1]] = chain[1:] + leaves
        free += count
    return grown


def _as_forest(roots: Array, leaves: int, splits: _Splits, votes: Votes) -> Forest:
    total = leaves + len(splits.modes)
    links = np.concatenate([roots, splits.if_true, splits.if_false])
    if not roots.size or links.min() < 0 or links.max() >= total:
        raise InvalidNodeError("it refers to a tree node that it lacks")
    if ((splits.modes < 0) | (splits.modes >= len(_MODES)) | (splits.features < 0)).any():
        raise InvalidNodeError("it has a tree node of an unknown mode or feature")
    is_true = np.array(list(_MODES.values()), bool)[splits.modes]
    is_unordered = np.isnan(splits.thresholds)
    is_true[is_unordered] = is_true[is_unordered, 3:]
    is_true[:, 3] |= splits.nan_is_true
    successors = np.arange(total, dtype=np.int32).repeat(4).reshape(total, 4)
    successors[leaves:] = np.where(is_true, splits.if_true[:, None], splits.if_false[:, None])
    depth, trees = _explore(roots, leaves, splits)
    features = np.pad(splits.features, (leaves, 0))
    thresholds = np.pad(np.where(is_unordered, 0, splits.thresholds), (leaves, 0))
    return Forest(roots, features, thresholds, successors, depth, leaves, trees, votes)


def _explore(roots: Array, leaves: int, splits: _Splits) -> tuple[int, Array]:
    """Return the length of the longest path, and the tree of each leaf."""
    count = len(roots)
    lowest, highest = np.full(leaves, count), np.full(leaves, -1)
    reached = roots.astype(np.int64) * count + np.arange(count)  # pairs of a node and a tree
    for depth in range(len(splits.modes) + 1):
        nodes, trees = np.divmod(np.unique(reached), count)
        is_leaf = nodes < leaves
        np.minimum.at(lowest, nodes[is_leaf], trees[is_leaf])
        np.maximum.at(highest, nodes[is_leaf], trees[is_leaf])
        if is_leaf.all():
            return depth, np.where(lowest == highest, lowest, -1)
        inner = nodes[~is_leaf] - leaves
        branches = np.stack([splits.if_true[inner], splits.if_false[inner]]).astype(np.int64)
        reached = branches * count + trees[~is_leaf]
    raise InvalidNodeError("its tree nodes form a cycle")
