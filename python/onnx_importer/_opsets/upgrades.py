"""Upgrades single nodes from opset 7 or later.

Only the changes listed here alter an operator's form or meaning; every other new version adds
types or attributes whose defaults keep the old behaviour. onnx's converter cannot serve: it
takes only whole models, and has no adapter, or a wrong one, for several of these.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto, TensorProto

from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._graph.types import UNKNOWN, TensorType, ValueType, innermost
from onnx_importer._opsets.node_writer import NodeWriter, make_subgraph, other_attributes
from onnx_importer._proto.graphs import attribute_value, describe_node, replace_all, subgraphs
from onnx_importer._proto.names import UniqueNames
from onnx_importer._reporting.errors import OnnxImportError
from onnx_importer._tensors.arrays import to_array
from onnx_importer._tensors.weights import is_stub

OLDEST_OPSET = 7
NEWEST_OPSET = 29


class NoUpgradeError(OnnxImportError):
    """A node has no equivalent in the newer opset."""

    def __init__(self, node: NodeProto, reason: str) -> None:
        super().__init__(f"{describe_node(node)} has no newer form: {reason}", code="opset")


@dataclass
class Context:
    """What is known about the values around the nodes."""

    names: UniqueNames
    types: Mapping[str, ValueType] = field(default_factory=dict)
    literals: Mapping[str, TensorProto] = field(default_factory=dict)

    def tensor_type(self, name: str) -> TensorType:
        return innermost(self.types.get(name, UNKNOWN))


# Writes the node's equivalent in the version that the step leads to.
Step = Callable[[NodeWriter, NodeProto, Context], None]


def upgrade_nodes(
    nodes: Iterable[NodeProto], source: int, target: int, context: Context
) -> list[NodeProto]:
    """Return the nodes in the target opset's form. Their subgraphs are upgraded in place."""
    upgraded = []
    for node in nodes:
        for graph in subgraphs(node):
            replace_all(graph.node, upgrade_nodes(graph.node[:], source, target, context))
        upgraded += upgrade_node(node, source, target, context)
    return upgraded


def upgrade_node(node: NodeProto, source: int, target: int, context: Context) -> list[NodeProto]:
    """Return the nodes that stand for this one in the target opset, leaving subgraphs alone."""
    steps = {} if node.domain else STEPS.get(node.op_type, {})
    version = next((version for version in steps if source < version <= target), None)
    if version is None:
        return [node]
    writer = NodeWriter(context.names, node)
    steps[version](writer, node, context)
    return [new for made in writer.nodes for new in upgrade_node(made, version, target, context)]


def _attributes_to_inputs(*names: str, dtype: int = TensorProto.INT64) -> Step:
    def step(w: NodeWriter, node: NodeProto, context: Context) -> None:
        values = [attribute_value(node, name) for name in names]
        while values and values[-1] is None:
            values.pop()
        inputs = [*node.input, *(w.const(value, dtype) for value in values)]
        w.node(node.op_type, inputs, node.output, **other_attributes(node, *names))

    return step


def _like_input(w: NodeWriter, node: NodeProto, context: Context, value: float) -> str:
    dtype = context.tensor_type(node.input[0]).dtype
    if not dtype:
        return w.op("CastLike", w.const(value, TensorProto.FLOAT), node.input[0])
    with np.errstate(over="ignore"):  # the largest float is infinite as a float16
        return w.const(value, dtype)


def _batch_norm_9(w: NodeWriter, node: NodeProto, context: Context) -> None:
    if attribute_value(node, "spatial", 1):
        w.node(node.op_type, node.input, node.output, **other_attributes(node, "spatial"))
        return
    # The statistics have the shape of one sample, so plain broadcasting applies them.
    x, scale, bias, mean, variance = node.input
    epsilon = _like_input(w, node, context, attribute_value(node, "epsilon", 1e-5))
    normal = w.op("Div", w.op("Sub", x, mean), w.op("Sqrt", w.op("Add", variance, epsilon)))
    w.node("Add", [w.op("Mul", normal, scale), bias], node.output[:1])


def _batch_norm_14(w: NodeWriter, node: NodeProto, context: Context) -> None:
    if any(node.output[3:]):
        raise NoUpgradeError(node, "opset 14 dropped the saved mean and variance")
    is_training = any(node.output[1:])
    outputs = [*node.output, "", ""][:3] if is_training else node.output[:1]
    mode = 1 if is_training else None
    w.node(node.op_type, node.input, outputs, training_mode=mode, **other_attributes(node))


def _clip_11(w: NodeWriter, node: NodeProto, context: Context) -> None:
    bounds = [attribute_value(node, name) for name in ("min", "max")]
    inputs = ["" if bound is None else _like_input(w, node, context, bound) for bound in bounds]
    w.node("Clip", [node.input[0], *inputs], node.output)


def _dft_20(w: NodeWriter, node: NodeProto, context: Context) -> None:
    inputs = [*[*node.input, ""][:2], w.const(attribute_value(node, "axis", 1))]
    w.node("DFT", inputs, node.output, **other_attributes(node, "axis"))


def _dropout_10(w: NodeWriter, node: NodeProto, context: Context) -> None:
    w.node("Dropout", node.input, node.output[:1], **other_attributes(node))
    if any(node.output[1:]):  # the mask had the data's type, and keeps everything
        ones = _like_input(w, node, context, 1)
        w.node("Expand", [ones, w.op("Shape", node.input[0])], node.output[1:])


def _grid_sample_20(w: NodeWriter, node: NodeProto, context: Context) -> None:
    mode = attribute_value(node, "mode", "bilinear").removeprefix("bi")
    w.node("GridSample", node.input, node.output, mode=mode, **other_attributes(node, "mode"))


def _group_norm_21(w: NodeWriter, node: NodeProto, context: Context) -> None:
    """Scale and bias had an entry for each group, and now have one for each channel."""
    x, scale, bias = node.input
    groups = w.const([attribute_value(node, "num_groups")])
    channels = w.op("Gather", w.op("Shape", x), w.const([1]))
    shape = w.op("Concat", groups, w.op("Div", channels, groups), axis=0)
    columns = [w.op("Unsqueeze", item, w.const([1])) for item in (scale, bias)]
    wide = [w.op("Reshape", w.op("Expand", column, shape), channels) for column in columns]
    w.node(node.op_type, [x, *wide], node.output, **other_attributes(node))


def _pad_11(w: NodeWriter, node: NodeProto, context: Context) -> None:
    inputs = [node.input[0], w.const(attribute_value(node, "pads"))]
    if value := attribute_value(node, "value"):
        inputs.append(_like_input(w, node, context, value))
    w.node("Pad", inputs, node.output, **other_attributes(node, "pads", "value"))


def _resize_11(w: NodeWriter, node: NodeProto, context: Context) -> None:
    """Resize 10 is asymmetric, and its nearest mode rounds up when it shrinks, else down."""
    x, scales = node.input
    mode = attribute_value(node, "mode", "nearest").lower().removeprefix("bi")
    roi = w.const([], TensorProto.FLOAT)
    common = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    literal = context.literals.get(scales)
    if mode == "nearest" and literal is not None and not is_stub(literal):
        factors = to_array(literal)
        if (factors < 1).any():
            smaller = w.const(np.minimum(factors, 1), TensorProto.FLOAT)
            x = w.op("Resize", x, roi, smaller, nearest_mode="ceil", **common)
            scales = w.const(np.maximum(factors, 1), TensorProto.FLOAT)
    w.node("Resize", [x, roi, scales], node.output, nearest_mode="floor", **common)


def _roi_align_16(w: NodeWriter, node: NodeProto, context: Context) -> None:
    attributes = other_attributes(node) | {"coordinate_transformation_mode": "output_half_pixel"}
    w.node("RoiAlign", node.input, node.output, **attributes)


def _scan_9(w: NodeWriter, node: NodeProto, context: Context) -> None:
    """Every operand had a batch axis, which becomes a second Scan around the first."""
    if node.input[0]:
        raise NoUpgradeError(node, "opset 9 dropped sequence_lens")
    inner = NodeWriter(w.names, node)
    samples = [w.fresh("sample") for _ in node.input[1:]]
    results = inner.ops(
        len(node.output),
        "Scan",
        *samples,
        scan_input_directions=attribute_value(node, "directions"),
        **other_attributes(node, "directions"),
    )
    body = make_subgraph(inner.nodes, samples, results)
    w.node("Scan", node.input[1:], node.output, body=body, num_scan_inputs=len(samples))


def _softmax_13(w: NodeWriter, node: NodeProto, context: Context) -> None:
    """The operator used to span all axes from `axis` on, and now spans only that one."""
    x, axis = node.input[0], attribute_value(node, "axis", 1)
    shape = context.tensor_type(x).shape
    if axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:])):
        w.node(node.op_type, [x], node.output, axis=axis)
        return
    rows = w.op(node.op_type, w.op("Flatten", x, axis=axis), axis=-1)
    w.node("Reshape", [rows, w.op("Shape", x)], node.output)


def _split_18(w: NodeWriter, node: NodeProto, context: Context) -> None:
    count = None if any(node.input[1:]) else len(node.output)
    w.node("Split", node.input, node.output, num_outputs=count, **other_attributes(node))


def _top_k_10(w: NodeWriter, node: NodeProto, context: Context) -> None:
    inputs = [node.input[0], w.const([attribute_value(node, "k")])]
    w.node("TopK", inputs, node.output, **other_attributes(node, "k"))


def _renamed(op_type: str) -> Step:
    return lambda w, node, _: w.node(op_type, node.input, node.output, **other_attributes(node))


_AXES = _attributes_to_inputs("axes")
STEPS: dict[str, dict[int, Step]] = {
    **{name: {13 if name == "ReduceSum" else 18: _AXES} for name in REDUCTIONS},
    "BatchNormalization": {9: _batch_norm_9, 14: _batch_norm_14},
    "Clip": {11: _clip_11},
    "DFT": {20: _dft_20},
    "Dropout": {10: _dropout_10, 12: _attributes_to_inputs("ratio", dtype=TensorProto.FLOAT)},
    "GridSample": {20: _grid_sample_20},
    "GroupNormalization": {21: _group_norm_21},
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
        10: _renamed("Resize"),
    },
}
