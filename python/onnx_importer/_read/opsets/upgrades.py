"""Upgrades single nodes from opset 7 or later.

Only the changes listed here alter an operator's form or meaning; every other new version adds
types or attributes whose defaults keep the old behaviour. onnx's converter cannot serve: it
takes only whole models, and has no adapter, or a wrong one, for several of these.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np
from onnx import TensorProto

from onnx_importer._ir.nodes import Graph, Node, Value, describe_node
from onnx_importer._ir.operands import REDUCTIONS
from onnx_importer._ir.tensors.arrays import to_array
from onnx_importer._ir.tensors.weights import is_stub
from onnx_importer._ir.types import UNKNOWN, TensorType, innermost
from onnx_importer._ir.writer import NodeWriter
from onnx_importer._support.errors import OnnxImportError

OLDEST_OPSET = 7
NEWEST_OPSET = 29

# Writes the node's equivalent in the version that the step leads to.
Step = Callable[[NodeWriter, Node], None]


def upgrade_graph(graph: Graph, source: int, target: int) -> None:
    """Upgrade the nodes, or raise OnnxImportError and change nothing."""
    for node in graph.walk():
        if (reason := _obstacle(node, source, target)) is not None:
            message = f"{describe_node(node)} has no newer form: {reason}"
            raise OnnxImportError(message, code="opset")
    graph.nodes = upgrade_nodes(graph.nodes, source, target)


def upgrade_nodes(nodes: Iterable[Node], source: int, target: int) -> list[Node]:
    """Return the nodes in the target opset's form. Their subgraphs are upgraded in place."""
    upgraded = []
    for node in nodes:
        for graph in node.subgraphs.values():
            graph.nodes = upgrade_nodes(graph.nodes, source, target)
        upgraded += upgrade_node(node, source, target)
    return upgraded


def upgrade_node(node: Node, source: int, target: int) -> list[Node]:
    """Return the nodes that take this one's place and results, leaving subgraphs alone."""
    if node.domain or node.op_type not in STEPS:
        return [node]
    steps = STEPS[node.op_type]
    version = next((version for version in steps if source < version <= target), None)
    if version is None:
        return [node]
    writer = NodeWriter(node)
    steps[version](writer, node)
    node.unlink()
    node.mark_stale()
    for value in node.results:
        value.promised = None if value.type == UNKNOWN else value.type
    return [new for made in writer.nodes for new in upgrade_node(made, version, target)]


def _obstacle(node: Node, source: int, target: int) -> str | None:
    if node.is_op("BatchNormalization") and source < 14 <= target and _any(node.outputs[3:]):
        return "opset 14 dropped the saved mean and variance"
    if node.is_op("Scan") and source < 9 <= target and node.input(0) is not None:
        return "opset 9 dropped sequence_lens"
    return None


def _any(values: Iterable[Value | None]) -> bool:
    return any(value is not None for value in values)


def _data_type(node: Node) -> TensorType:
    data = node.input(0)
    return UNKNOWN if data is None else innermost(data.type)


def _attributes_to_inputs(*names: str, dtype: int = TensorProto.INT64) -> Step:
    def step(w: NodeWriter, node: Node) -> None:
        inputs = [*node.inputs]
        inputs += [w.const(node.attr(name), dtype) for name in names if node.attr(name) is not None]
        w.node(node.op_type, inputs, node.outputs, **node.attributes.without(*names))

    return step


def _like_data(w: NodeWriter, node: Node, number: float) -> Value:
    if dtype := _data_type(node).dtype:
        return w.const(number, dtype)
    return w.op("CastLike", w.const(number, TensorProto.FLOAT), node.input(0))


def _batch_norm_9(w: NodeWriter, node: Node) -> None:
    if node.attr("spatial", 1):
        w.node(node.op_type, node.inputs, node.outputs, **node.attributes.without("spatial"))
        return
    # The statistics have the shape of one sample, so plain broadcasting applies them.
    x, scale, bias, mean, variance = map(node.input, range(5))
    epsilon = _like_data(w, node, node.attr("epsilon", 1e-5))
    normal = w.op("Div", w.op("Sub", x, mean), w.op("Sqrt", w.op("Add", variance, epsilon)))
    w.node("Add", [w.op("Mul", normal, scale), bias], node.outputs[:1])


def _batch_norm_14(w: NodeWriter, node: Node) -> None:
    is_training = _any(node.outputs[1:])
    outputs = list(map(node.output, range(3 if is_training else 1)))
    mode = 1 if is_training else None
    w.node(node.op_type, node.inputs, outputs, training_mode=mode, **node.attributes.without())


def _clip_11(w: NodeWriter, node: Node) -> None:
    bounds = [node.attr(name) for name in ("min", "max")]
    inputs = [None if bound is None else _like_data(w, node, bound) for bound in bounds]
    w.node("Clip", [node.input(0), *inputs], node.outputs)


def _dft_20(w: NodeWriter, node: Node) -> None:
    inputs = [node.input(0), node.input(1), w.const(node.attr("axis", 1))]
    w.node("DFT", inputs, node.outputs, **node.attributes.without("axis"))


def _dropout_10(w: NodeWriter, node: Node) -> None:
    w.node("Dropout", node.inputs, node.outputs[:1], **node.attributes.without())
    if _any(node.outputs[1:]):  # the mask had the data's type, and keeps everything
        ones = _like_data(w, node, 1)
        w.node("Expand", [ones, w.op("Shape", node.input(0))], node.outputs[1:])


def _grid_sample_20(w: NodeWriter, node: Node) -> None:
    mode = node.attr("mode", "bilinear").removeprefix("bi")
    w.node("GridSample", node.inputs, node.outputs, mode=mode, **node.attributes.without("mode"))


def _group_norm_21(w: NodeWriter, node: Node) -> None:
    """Scale and bias had an entry for each group, and now have one for each channel."""
    x, scale, bias = map(node.input, range(3))
    groups = w.const([node.attr("num_groups", 1)])
    channels = w.op("Gather", w.op("Shape", x), w.const([1]))
    shape = w.op("Concat", groups, w.op("Div", channels, groups), axis=0)
    columns = [w.op("Unsqueeze", item, w.const([1])) for item in (scale, bias)]
    wide = [w.op("Reshape", w.op("Expand", column, shape), channels) for column in columns]
    w.node(node.op_type, [x, *wide], node.outputs, **node.attributes.without())


def _hamming_29(w: NodeWriter, node: Node) -> None:
    """The coefficients became attributes, whose defaults are not the old ones."""
    attributes = node.attributes.without() | {"alpha": 25 / 46, "beta": 21 / 46}
    w.node(node.op_type, node.inputs, node.outputs, **attributes)


def _pad_11(w: NodeWriter, node: Node) -> None:
    inputs = [node.input(0), w.const(node.attr("pads", []))]
    if fill := node.attr("value"):
        inputs.append(_like_data(w, node, fill))
    w.node("Pad", inputs, node.outputs, **node.attributes.without("pads", "value"))


def _resize_11(w: NodeWriter, node: Node) -> None:
    """Resize 10 is asymmetric, and its nearest mode rounds up when it shrinks, else down."""
    x, scales = node.input(0), node.input(1)
    may_shrink = not any(value.is_vouched for value in node.results)
    mode = node.attr("mode", "nearest").lower().removeprefix("bi")
    roi = w.const([], TensorProto.FLOAT)
    common = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode == "nearest" and may_shrink:
        literal = None if scales is None else scales.tensor
        if literal is None or is_stub(literal):
            one = w.const(1, TensorProto.FLOAT)
            smaller, scales = w.op("Min", one, scales), w.op("Max", one, scales)
            x = w.op("Resize", x, roi, smaller, nearest_mode="ceil", **common)
        elif ((factors := to_array(literal)) < 1).any():
            smaller = w.const(np.minimum(factors, 1), TensorProto.FLOAT)
            x = w.op("Resize", x, roi, smaller, nearest_mode="ceil", **common)
            scales = w.const(np.maximum(factors, 1), TensorProto.FLOAT)
    w.node("Resize", [x, roi, scales], node.outputs, nearest_mode="floor", **common)


def _roi_align_16(w: NodeWriter, node: Node) -> None:
    attributes = node.attributes.without() | {"coordinate_transformation_mode": "output_half_pixel"}
    w.node("RoiAlign", node.inputs, node.outputs, **attributes)


def _scan_9(w: NodeWriter, node: Node) -> None:
    """Every operand had a batch axis, which becomes a second Scan around the first."""
    body = Graph("body", [w.fresh("sample") for _ in node.inputs[1:]])
    body.set_outputs(w.fresh("Scan") for _ in node.outputs)
    inner = NodeWriter(node, body)
    inner.node(
        "Scan",
        body.inputs,
        body.outputs,
        scan_input_directions=node.attr("directions"),
        **node.attributes.without("directions"),
        **node.subgraphs,
    )
    body.nodes = inner.nodes
    w.node("Scan", node.inputs[1:], node.outputs, body=body, num_scan_inputs=len(body.inputs))


def _softmax_13(w: NodeWriter, node: Node) -> None:
    """The operator used to span all axes from `axis` on, and now spans only that one."""
    x, axis, shape = node.input(0), node.attr("axis", 1), _data_type(node).shape
    if axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:])):
        w.node(node.op_type, [x], node.outputs, axis=axis)
        return
    rows = w.op(node.op_type, w.op("Flatten", x, axis=axis), axis=-1)
    w.node("Reshape", [rows, w.op("Shape", x)], node.outputs)


def _split_18(w: NodeWriter, node: Node) -> None:
    count = None if _any(node.inputs[1:]) else len(node.outputs)
    w.node("Split", node.inputs, node.outputs, num_outputs=count, **node.attributes.without())


def _top_k_10(w: NodeWriter, node: Node) -> None:
    inputs = [node.input(0), w.const([node.attr("k", 0)])]
    w.node("TopK", inputs, node.outputs, **node.attributes.without("k"))


def _upsample_10(w: NodeWriter, node: Node) -> None:
    w.node("Resize", node.inputs, node.outputs, **node.attributes.without())
    for value in node.results:
        value.is_vouched = True  # no scale of an Upsample is below 1


def _renamed(op_type: str) -> Step:
    return lambda w, node: w.node(op_type, node.inputs, node.outputs, **node.attributes.without())


_AXES = _attributes_to_inputs("axes")
STEPS: dict[str, dict[int, Step]] = {
    **{name: {13 if name == "ReduceSum" else 18: _AXES} for name in REDUCTIONS},
    "BatchNormalization": {9: _batch_norm_9, 14: _batch_norm_14},
    "Clip": {11: _clip_11},
    "DFT": {20: _dft_20},
    "Dropout": {10: _dropout_10, 12: _attributes_to_inputs("ratio", dtype=TensorProto.FLOAT)},
    "GridSample": {20: _grid_sample_20},
    "GroupNormalization": {21: _group_norm_21},
    "HammingWindow": {29: _hamming_29},
    "Hardmax": {13: _softmax_13},
    "LogSoftmax": {13: _softmax_13},
    "Pad": {11: _pad_11},
    "Resize": {11: _resize_11},
    "RoiAlign": {16: _roi_align_16},
    "Scan": {9: _scan_9},
    "Scatter": {11: _renamed("ScatterElements")},
    "Slice": {10: _attributes_to_inputs("starts", "ends", "axes")},
    "Softmax": {13: _softmax_13},
    "Split": {13: _attributes_to_inputs("split"), 18: _split_18},
    "Squeeze": {13: _AXES},
    "TopK": {10: _top_k_10},
    "Unsqueeze": {13: _AXES},
    "Upsample": {
        9: _attributes_to_inputs("scales", dtype=TensorProto.FLOAT),
        10: _upsample_10,
    },
}
