"""The user's model as a case, which needs no flag for its files, shapes or frozen inputs."""

from __future__ import annotations

from google.protobuf.message import Message
from onnx import GraphProto

from onnx_importer._check.reduce.case import Case
from onnx_importer._check.reduce.store import Store
from onnx_importer._check.validate.plain_copy import write_plain_copy
from onnx_importer._cut import load_part
from onnx_importer._ir import types
from onnx_importer._ir.proto.constants import normalize_constant
from onnx_importer._ir.proto.graphs import replace_all, walk_graphs
from onnx_importer._ir.sizes import symbol
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ir.tensors.weights import WeightStore
from onnx_importer._read.prepare import domains, repairs
from onnx_importer._read.prepare.functions import inline_functions
from onnx_importer._read.prepare.inputs import fix_inputs
from onnx_importer._read.prepare.labels import labels_to_numbers
from onnx_importer._read.prepare.order import sort_nodes
from onnx_importer._read.prepare.scopes import make_names_unique
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.options import ImportOptions, Source

_FIRST_IR_WITH_FREE_INITIALIZERS = 4
# A reduced model is for sharing, and these hold source paths, stack traces and anything else.
_REMARKS = """doc_string metadata_props denotation quantization_annotation configuration
    device_configurations training_info"""


def first_case(
    source: Source, options: ImportOptions, feeds: dict[str, Array], store: Store
) -> Case:
    report = Report()
    file = load_part(source, options, report)
    domains.unify_default_domain(file, report)
    inline_functions(file, report)
    repairs.repair(file, options, report)
    sort_nodes(file, report)
    make_names_unique(file)
    labels_to_numbers(file, report)
    signature = {value.name: types.from_proto(value.type, symbol) for value in file.graph.input}
    fix_inputs(file, signature, options)
    for dim in (dim for value in file.graph.input for dim in value.type.tensor_type.shape.dim):
        if dim.dim_param in options.distinct_dims:
            dim.Clear()
    for graph in walk_graphs(file.graph):
        _constants_to_initializers(graph, file.weights)
    model = write_plain_copy(file, store.directory)
    model.ClearField("functions")
    model.DiscardUnknownFields()
    for name in ("domain", "model_version", "producer_name", "producer_version"):
        model.ClearField(name)
    _drop_remarks(model)
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_FREE_INITIALIZERS)
    return Case(model, feeds)


def _drop_remarks(message: Message) -> None:
    for field, value in message.ListFields():
        if field.name in _REMARKS.split():
            message.ClearField(field.name)
        elif field.message_type is not None:
            for part in [value] if isinstance(value, Message) else value:
                _drop_remarks(part)


def _constants_to_initializers(graph: GraphProto, weights: WeightStore) -> None:
    returned, kept = {value.name for value in graph.output}, []
    for node in graph.node:
        if is_constant := (node.domain, node.op_type) == ("", "Constant"):
            normalize_constant(node, weights)
        if not is_constant or node.output[0] in returned:
            kept.append(node)
            continue
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
    replace_all(graph.node, kept)
