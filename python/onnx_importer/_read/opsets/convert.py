"""Changes the default opset of a whole model."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import NodeProto, defs, version_converter

from onnx_importer._ir.from_proto import GraphReader
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Graph, Value
from onnx_importer._ir.proto.constants import normalize_constant, use_raw_data
from onnx_importer._ir.proto.graphs import walk_graphs
from onnx_importer._ir.proto.names import UniqueNames
from onnx_importer._ir.to_proto import model_to_proto, nodes_to_proto
from onnx_importer._read.opsets import upgrades
from onnx_importer._support.errors import OnnxImportError, one_line


def change_opset(model: Model, target: int) -> None:
    """Convert the model, or raise OnnxImportError and leave it valid. New nodes are stale."""
    newest = defs.onnx_opset_version()
    if not 1 <= target <= newest:
        raise OnnxImportError(f"there is no opset {target}: onnx knows 1 to {newest}", code="opset")
    if model.opset < (oldest := min(target, upgrades.OLDEST_OPSET)):
        _convert_with_onnx(model, oldest)
    if model.opset < (reachable := min(target, upgrades.NEWEST_OPSET)):
        upgrades.upgrade_graph(model.graph, model.opset, reachable)
        model.opsets[""] = reachable
    if model.opset != target:
        _convert_with_onnx(model, target)


def upgrade_protos(
    protos: Iterable[NodeProto], source: int, target: int, names: UniqueNames
) -> list[NodeProto]:
    """Upgrade nodes that are not yet part of a graph, such as a function's."""
    graph = Graph("")
    graph.nodes = GraphReader().read_nodes(protos, graph)
    before = set(graph.values())
    upgrades.upgrade_graph(graph, source, target)
    for value in graph.values():
        if value not in before:
            value.name = names.fresh(value.name)
    return nodes_to_proto(graph.nodes, lambda value: value.name)


def _convert_with_onnx(model: Model, target: int) -> None:
    try:
        converted = version_converter.convert_version(model_to_proto(model), target)
    except Exception as error:  # the converter raises several kinds
        reason = one_line(str(error).rpartition("failed: ")[2])
        raise OnnxImportError(
            f"onnx cannot convert opset {model.opset} to {target}: {reason}", code="opset"
        ) from error
    for proto in walk_graphs(converted.graph):
        for tensor in proto.initializer:
            use_raw_data(tensor)
        for node in proto.node:
            if node.op_type == "Constant":
                normalize_constant(node, model.file.weights)
    graph = GraphReader().read_graph(converted.graph)
    earlier: dict[str, Value] = {value.name: value for value in model.graph.values()}
    for value in graph.values():
        if value.name in earlier:
            value.declared = earlier[value.name].declared
    for value in graph.inputs:
        value.type = earlier[value.name].type
    model.graph = graph
    model.opsets[""] = target
