"""The operators of ai.onnx.ml."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx.numpy_helper import from_array

from devtools.search.draft import Draft, Name, Shape, T
from devtools.search.recipes.book import recipe
from onnx_importer._ir.proto.schemas import ML
from onnx_importer._ir.tensors.arrays import numpy_dtype

_NUMBERS = (T.FLOAT, T.FLOAT, T.DOUBLE, T.INT64, T.INT32)
_FEATURES = 3
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")


def _floats(d: Draft, count: int, low: float = -1.0) -> list[float]:
    return list(map(float, d.numbers.uniform(low, 1, count)))


def _rows(d: Draft) -> Shape:
    return [d.size(), _FEATURES] if d.chance(0.9) else [_FEATURES]


def _transform(d: Draft) -> str:
    return d.pick("NONE", "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")


def _labels(d: Draft, count: int) -> list[int]:
    return d.random.sample(range(-3, 9), count)


@recipe("Scaler Normalizer", ML, 0.4)
def rescale(d: Draft) -> list[Name]:
    x, count = d.tensor(_rows(d), d.pick(*_NUMBERS), d.pick("mild", "tied")), d.pick(1, _FEATURES)
    norm = d.pick("MAX", "L1", "L2")
    return d.node(x, offset=_floats(d, count), scale=_floats(d, count), norm=norm)


@recipe("Imputer", ML, 0.4)
def imputer(d: Draft) -> list[Name]:
    count = d.pick(1, _FEATURES)
    if d.chance(0.3):
        x = d.tensor(_rows(d), T.INT64, "tied")
        return d.node(x, imputed_value_int64s=_labels(d, count), replaced_value_int64=d.maybe(1))
    x, missing = d.tensor(_rows(d), T.FLOAT, "special"), d.pick(math.nan, 0.0)
    return d.node(x, imputed_value_floats=_floats(d, count), replaced_value_float=missing)


@recipe("ArrayFeatureExtractor", ML, 0.4)
def extractor(d: Draft) -> list[Name]:
    x = d.weight([*d.shape(0, 2), 4], d.pick(*_NUMBERS))
    return d.node(x, d.tensor(d.shape(0, 2), T.INT64, (0, 4)))


@recipe("FeatureVectorizer", ML, 0.3)
def vectorizer(d: Draft) -> list[Name]:
    rows, dtype = d.size(), d.pick(*_NUMBERS)
    parts = [d.tensor([rows, *d.shape(1, 2)], dtype, "mild") for _ in range(d.between(1, 3))]
    return d.node(*parts, inputdimensions=[d.between(1, 5) for _ in parts])


@recipe("OneHotEncoder", ML, 0.3)
def one_hot(d: Draft) -> list[Name]:
    x = d.tensor(d.shape(1, 2), d.pick(T.INT64, T.FLOAT, T.DOUBLE), "tied")
    return d.node(x, cats_int64s=_labels(d, 5))


@recipe("LabelEncoder", ML, 0.6)
def label_encoder(d: Draft) -> list[Name]:
    d.domain_opset = d.pick(2, 4)
    kinds = [d.pick("int64", "float") for _ in "kv"]
    keys, values = ([*map(float if k == "float" else int, _labels(d, 5))] for k in kinds)
    if kinds[0] == "float" and d.chance():
        keys[0] = math.nan
    named: dict[str, Any] = {f"keys_{kinds[0]}s": keys, "default_float": None}
    if d.domain_opset == 4 and d.chance():
        dtype = np.float32 if kinds[1] == "float" else np.int64
        named["values_tensor"] = from_array(np.array(values, dtype))
        named["default_tensor"] = from_array(np.array([7], dtype))
    else:
        named |= {f"values_{kinds[1]}s": values, f"default_{kinds[1]}": d.maybe(values[0] + 20)}
    dtype, kind = (T.FLOAT, d.pick("tied", "special")) if kinds[0] == "float" else (T.INT64, "tied")
    return d.node(d.tensor(d.shape(1, 2), dtype, kind), **named)


@recipe("LinearClassifier LinearRegressor", ML, 0.7)
def linear(d: Draft) -> list[Name]:
    count, classifies = d.between(1, 3), d.op_type == "LinearClassifier"
    return d.node(
        d.tensor([d.size(), _FEATURES], d.pick(*_NUMBERS) if classifies else T.FLOAT, "mild"),
        coefficients=_floats(d, count * _FEATURES),
        intercepts=_floats(d, count) if classifies or d.chance() else None,
        classlabels_ints=_labels(d, max(count, 2)),
        targets=count,
        post_transform=_transform(d),
        results=1 + classifies,
    )


@recipe("SVMClassifier SVMRegressor", ML, 0.8)
def support_vectors(d: Draft) -> list[Name]:
    classifies, is_linear = d.op_type == "SVMClassifier", d.chance(0.2)
    classes = d.between(2, 4) if classifies else 2
    counts, pairs = [d.between(1, 2) for _ in range(classes)], math.comb(classes, 2)
    named: dict[str, Any] = {"coefficients": _floats(d, _FEATURES * (classes if classifies else 1))}
    if not is_linear:
        named = {
            "coefficients": _floats(d, sum(counts) * (classes - 1)),
            "support_vectors": _floats(d, sum(counts) * _FEATURES),
            "vectors_per_class": counts,
            "n_supports": sum(counts),
        }
        named |= {name: _floats(d, pairs) for name in ("prob_a", "prob_b")} if d.chance() else {}
    return d.node(
        d.tensor([d.size(), _FEATURES], T.FLOAT, "mild"),
        kernel_type=d.pick("LINEAR", "POLY", "RBF", "SIGMOID"),
        kernel_params=[0.3, 0.5, d.pick(2.0, 3.0)],
        rho=_floats(d, pairs),
        classlabels_ints=_labels(d, classes),
        one_class=d.maybe(1, 0.3),
        post_transform=_transform(d),
        results=1 + classifies,
        **named,
    )


def _branches(d: Draft) -> list[tuple[int, int] | None]:
    """Return each node's successors, or None for a leaf."""
    nodes: list[tuple[int, int] | None] = [None]
    for _ in range(d.between(0, 5)):
        nodes[d.pick(*(i for i, n in enumerate(nodes) if n is None))] = len(nodes), len(nodes) + 1
        nodes += [None, None]
    return nodes


def _tree_input(d: Draft, dtype: int) -> Name:
    return d.tensor([d.size(), _FEATURES], dtype, d.pick("mild", "tied", "special"))


@recipe("TreeEnsembleClassifier TreeEnsembleRegressor", ML, 1.5)
def listed_trees(d: Draft) -> list[Name]:
    classifies, d.domain_opset = d.op_type == "TreeEnsembleClassifier", d.pick(1, 3)
    count = d.between(1 + classifies, 3)
    voted = d.pick([0], [0], [1], [0, 1]) if classifies and count == 2 else range(count)
    trees = [_branches(d) for _ in range(d.between(1, 4))]
    nodes = [(t, i, pair) for t, tree in enumerate(trees) for i, pair in enumerate(tree)]
    is_boosted = d.chance() and len(trees) >= len(voted)
    votes = [
        (tree, index, target)
        for tree, index, pair in nodes
        for target in ([voted[tree % len(voted)]] if is_boosted else voted)
        if pair is None
    ]
    prefix, modes = "class" if classifies else "target", d.pick(_MODES[:1], _MODES)
    columns = zip(("treeids", "nodeids", "ids"), zip(*votes, strict=True), strict=True)
    bases = d.pick(1, 2) if classifies and count == 2 else count
    return d.node(
        _tree_input(d, d.pick(*_NUMBERS[: 5 if classifies else 3])),
        nodes_treeids=[node[0] for node in nodes],
        nodes_nodeids=[node[1] for node in nodes],
        nodes_truenodeids=[(node[2] or (0, 0))[0] for node in nodes],
        nodes_falsenodeids=[(node[2] or (0, 0))[1] for node in nodes],
        nodes_modes=[f"BRANCH_{d.pick(*modes)}" if node[2] else "LEAF" for node in nodes],
        nodes_featureids=[d.between(0, _FEATURES - 1) for _ in nodes],
        nodes_values=[d.between(-2, 2) / 2 for _ in nodes],
        nodes_missing_value_tracks_true=d.maybe([d.between(0, 1) for _ in nodes]),
        base_values=d.maybe(_floats(d, bases)),
        classlabels_int64s=_labels(d, count),
        n_targets=count,
        aggregate_function=d.pick("SUM", "SUM", "AVERAGE", "MIN", "MAX"),
        post_transform=_transform(d),
        results=1 + classifies,
        **{f"{prefix}_{name}": list(column) for name, column in columns},
        **{f"{prefix}_weights": _floats(d, len(votes), d.pick(-1, 0))},
    )


@recipe("TreeEnsemble", ML)
def split_trees(d: Draft) -> list[Name]:
    d.domain_opset, dtype, count = 5, d.pick(T.FLOAT, T.DOUBLE), d.between(1, 3)
    roots, inner, leaves = [], [], 0
    for tree in ([(1, 2), None, None] if len(t) == 1 else t for t in map(_branches, [d] * 3)):
        is_leaf = np.array([pair is None for pair in tree])
        numbers = np.where(is_leaf, is_leaf.cumsum() + leaves, (~is_leaf).cumsum() + len(inner)) - 1
        roots.append(len(inner))
        inner += [[(int(numbers[i]), int(is_leaf[i])) for i in pair] for pair in tree if pair]
        leaves += int(is_leaf.sum())
    modes = [d.between(0, 6) for _ in inner]
    members = [v for _ in range(modes.count(6)) for v in (*_labels(d, d.between(1, 4)), math.nan)]
    named: dict[str, Any] = {
        f"nodes_{side}{name}": [node[i][j] for node in inner]
        for i, side in enumerate(("true", "false"))
        for j, name in enumerate(("nodeids", "leafs"))
    }
    reals = {
        "nodes_splits": [d.between(-2, 2) / 2 for _ in inner],
        "leaf_weights": _floats(d, leaves),
        "membership_values": members,
    }
    # ONNX Runtime drops a number's fraction before it looks for it in a set.
    whole = d.numbers.integers(-3, 9, (4, _FEATURES)).astype(numpy_dtype(dtype))
    return d.node(
        d.tensor([d.sized(4), _FEATURES], dtype, whole) if members else _tree_input(d, dtype),
        tree_roots=roots,
        nodes_modes=from_array(np.array(modes, np.uint8)),
        nodes_featureids=[d.between(0, _FEATURES - 1) for _ in inner],
        nodes_missing_value_tracks_true=d.maybe([d.between(0, 1) for _ in inner]),
        leaf_targetids=[d.between(0, count - 1) for _ in range(leaves)],
        n_targets=count,
        aggregate_function=d.between(0, 3),
        post_transform=d.between(0, 2),
        **{name: from_array(np.array(v, numpy_dtype(dtype))) for name, v in reals.items() if v},
        **named,
    )
