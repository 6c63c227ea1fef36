"""Changes the default opset of a whole model."""

from __future__ import annotations

from onnx import GraphProto, ModelProto, defs, version_converter

from onnx_importer._graph import types
from onnx_importer._opsets import upgrades
from onnx_importer._proto.constants import literal_tensors, normalize_constant, use_raw_data
from onnx_importer._proto.graphs import names_defined, replace_all, walk_graphs
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.errors import OnnxImportError, one_line


def change_opset(model: Model, target: int) -> None:
    """Convert the model, or raise OnnxImportError and leave it valid."""
    newest = defs.onnx_opset_version()
    if not 1 <= target <= newest:
        raise OnnxImportError(f"there is no opset {target}: onnx knows 1 to {newest}", code="opset")
    if model.opset < min(target, upgrades.OLDEST_OPSET):
        _convert_with_onnx(model, min(target, upgrades.OLDEST_OPSET))
    if model.opset < min(target, upgrades.NEWEST_OPSET):
        _upgrade(model, min(target, upgrades.NEWEST_OPSET))
    if model.opset != target:
        _convert_with_onnx(model, target)


def _upgrade(model: Model, target: int) -> None:
    source = model.opset
    used = (upgrades.STEPS.get(name, ()) for domain, name in model.census.nodes if not domain)
    if any(source < version <= target for versions in used for version in versions):
        context = upgrades.Context(model.names, model.types, literal_tensors(model))
        copy = GraphProto(node=model.graph.node)  # a failure half way must change nothing
        replace_all(model.graph.node, upgrades.upgrade_nodes(copy.node[:], source, target, context))
        model.nodes_changed()
    model.set_opset("", target)


def _convert_with_onnx(model: Model, target: int) -> None:
    typed = ModelProto()
    typed.CopyFrom(model.proto)
    typed.ir_version = max(typed.ir_version, 4)
    for graph in walk_graphs(typed.graph):
        for value in (*graph.input, *graph.output):
            value.type.CopyFrom(types.to_proto(model.type_of(value.name)))
    try:
        converted = version_converter.convert_version(typed, target)
    except Exception as error:  # the converter raises several kinds
        reason = one_line(str(error).rpartition("failed: ")[2])
        raise OnnxImportError(
            f"onnx cannot convert opset {model.opset} to {target}: {reason}", code="opset"
        ) from error
    for graph in walk_graphs(converted.graph):
        model.names.reserve(names_defined(graph))
        del graph.value_info[:]
        for value in graph.output:
            value.ClearField("type")
        for tensor in graph.initializer:
            use_raw_data(tensor)
        for node in graph.node:
            if node.op_type == "Constant":
                normalize_constant(node, model.weights)
    model.graph.CopyFrom(converted.graph)
    model.set_opset("", target)
    model.nodes_changed()
