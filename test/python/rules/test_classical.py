"""ai.onnx.ml's labels and forests. The search draws every attribute of its operators."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from models import floats, messages, operators, parse
from numeric import assert_matches, assert_outputs, iree_outputs, onnxruntime_outputs
from onnx_importer import import_model

CLASSIFIER = """(float[N, 2] x) => (string[N] label, seq(map(string, float)) chances) {
    label, scores = ai.onnx.ml.LinearClassifier<
        classlabels_strings = ["rose", "iris", "lily"], post_transform = "SOFTMAX",
        coefficients = [1.0, 0.0, 0.0, 1.0, -1.0, -1.0], intercepts = [0.0, 0.1, 0.2]>(x)
    chances = ai.onnx.ml.ZipMap<classlabels_strings = ["rose", "iris", "lily"]>(scores)
}"""


def forest(trees, depth):
    """Return a regressor of full trees, whose nodes are numbered as in a heap."""
    rng, size = np.random.default_rng(0), 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    is_leaf = node >= size // 2
    ensemble = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=rng.integers(0, 4, node.size).tolist(),
        nodes_values=rng.standard_normal(node.size).tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * node + 1).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * node + 2).tolist(),
        target_treeids=tree[is_leaf].tolist(),
        target_nodeids=node[is_leaf].tolist(),
        target_ids=[0] * int(is_leaf.sum()),
        target_weights=rng.standard_normal(is_leaf.sum()).tolist(),
    )
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", width])
        for name, width in (("x", 4), ("y", 1))
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph([ensemble], "main", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def test_labels_become_indices_in_the_order_of_the_warning():
    model, feeds = parse(CLASSIFIER), {"x": floats(9, 2)}
    result = import_model(model)
    warnings = [item for item in result.diagnostics if item.severity == "warning"]
    assert [item.code for item in warnings] == ["zip-map-dropped", "labels-as-indices"]
    assert all(item.message.endswith("'rose', 'iris', 'lily'") for item in warnings)
    names, (labels, chances) = ["rose", "iris", "lily"], onnxruntime_outputs(model, feeds)
    expected = np.int64([names.index(label) for label in labels])
    assert set(expected) == {0, 1, 2}
    matrix = np.float32([[row[name] for name in names] for row in chances])
    assert_outputs(iree_outputs(result, feeds), [expected, matrix])


def test_strings_that_come_from_outside_stay():
    text = """(string[N] x) => (int64[N] y) {
        y = ai.onnx.ml.CategoryMapper<cats_strings = ["a"], cats_int64s = [4]>(x)
    }"""
    assert "will not compile" in messages(import_model(parse(text)))


def test_the_code_does_not_grow_with_the_forest():
    small, large = (operators(import_model(forest(*size)).module) for size in ((3, 6), (60, 6)))
    assert len(large) <= len(small)


@pytest.mark.parametrize(("trees", "depth"), [(40, 7), (500, 10)])
@pytest.mark.sampled(0)
def test_a_forest_matches(trees, depth):
    assert_matches(forest(trees, depth), {"x": floats(1, 4)}, {"x": floats(50, 4)})


def voting_forest(votes, function):
    """Each leaf votes so often, among 100 targets, and may name one of them twice."""
    model, rng = forest(6, 3), np.random.default_rng(1)
    given = {item.name: helper.get_attribute_value(item) for item in model.graph.node[0].attribute}
    given |= {name: given[name] * votes for name in ("target_treeids", "target_nodeids")}
    count = len(given["target_treeids"])
    given["target_ids"] = rng.choice([0, 1, 2, 3, 57, 99], count).tolist()
    given["target_weights"] = rng.standard_normal(count).tolist()
    given |= {"n_targets": 100, "aggregate_function": function}
    model.graph.node[0].ClearField("attribute")
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in given.items())
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 100
    return model


@pytest.mark.parametrize("function", ["SUM", "MIN", "MAX"])
@pytest.mark.parametrize("votes", [1, 3])
@pytest.mark.sampled(2)
def test_a_leaf_with_few_votes_has_no_row_for_all_targets(votes, function, work):
    model = voting_forest(votes, function)
    assert_matches(model, {"x": floats(1, 4)}, {"x": floats(50, 4)}).save("model.mlir")
    assert "tensor<48x100x" not in (work / "model.mlir").read_text()
