"""The result types of one node, from onnx-shape-inference, which knows the contrib operators."""

from __future__ import annotations

from collections.abc import Mapping

from onnx import GraphProto, ValueInfoProto

from onnx_importer._infer.contents import Contents
from onnx_importer._infer.schemas import SizeNames
from onnx_importer._ir import types
from onnx_importer._ir.nodes import Node, describe_node
from onnx_importer._ir.proto.schemas import MICROSOFT, ML
from onnx_importer._ir.tensors.arrays import from_array
from onnx_importer._ir.to_proto import node_to_proto, placeholders
from onnx_importer._ir.types import UNKNOWN, Dim, TensorType, ValueType
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import one_line

_DOMAINS = ("", ML, MICROSOFT)


def ask_registry(
    node: Node, contents: Contents, opsets: Mapping[str, int], report: Report
) -> list[ValueType]:
    operands = {f"x{i}": value for i, value in enumerate(node.inputs) if value is not None}
    are_tensors = all(isinstance(value.type, TensorType) for value in operands.values())
    has_rank = any(types.is_ranked(value.type) for value in operands.values())
    if node.domain not in _DOMAINS or not (are_tensors and has_rank):
        return []
    # These take over a second to import, and most models never get here.
    import onnx_ir
    from onnx_shape_inference import ShapeInferenceContext, registry

    registry.collect()
    function = registry.get(node.domain, node.op_type, opsets.get(node.domain, 1))
    if function is None:
        return []
    names = SizeNames()
    inputs, outputs = placeholders("x", node.inputs), placeholders("y", node.outputs)
    graph = GraphProto(node=[node_to_proto(node, inputs, outputs)])
    for name, value in operands.items():
        if (array := contents.array(value)) is not None:
            graph.initializer.append(from_array(array))
            graph.initializer[-1].name = name
        else:
            known = types.to_proto(value.type, names.name_of)
            graph.input.append(ValueInfoProto(name=name, type=known))
    context = ShapeInferenceContext(dict(opsets))
    try:
        (loaded,) = onnx_ir.from_proto(graph)
        function(context, loaded)
    except Exception as error:  # whatever goes wrong, the types so far stand
        message = f"onnx-shape-inference cannot type {describe_node(node)}: {one_line(error)}"
        report.note(message, code="not-inferred", nodes=[node.name])
        return []

    def size(dim: int | onnx_ir.SymbolicDim) -> Dim:
        return dim if isinstance(dim, int) else names.size_named(dim.value)

    return [
        TensorType(int(result.type.dtype), None if shape is None else tuple(map(size, shape)))
        if isinstance(result.type, onnx_ir.TensorType)
        else UNKNOWN
        for result in loaded.outputs
        for shape in [result.shape]
    ]
