"""The user's model as a case, which needs no flag for its files, shapes or frozen inputs."""

from __future__ import annotations

from onnx import GraphProto

from onnx_importer._graph import types
from onnx_importer._graph.sizes import symbol
from onnx_importer._load import load
from onnx_importer._prepare import domains, repairs
from onnx_importer._prepare.functions import inline_functions
from onnx_importer._prepare.inputs import fix_inputs
from onnx_importer._prepare.labels import labels_to_numbers
from onnx_importer._prepare.order import sort_nodes
from onnx_importer._prepare.scopes import make_names_unique
from onnx_importer._proto.constants import normalize_constant
from onnx_importer._proto.graphs import replace_all, walk_graphs
from onnx_importer._reduce.case import Case
from onnx_importer._reduce.store import Store
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._settings.options import ImportOptions, Source
from onnx_importer._tensors.arrays import Array
from onnx_importer._tensors.weights import WeightStore
from onnx_importer._validate.plain_copy import write_plain_copy

_FIRST_IR_WITH_FREE_INITIALIZERS = 4


def first_case(
    source: Source, options: ImportOptions, feeds: dict[str, Array], store: Store
) -> Case:
    report = Report()
    file = load(source, options, report)
    domains.unify_default_domain(file, report)
    inline_functions(file, report)
    repairs.repair(file, options, report)
    sort_nodes(file, report)
    make_names_unique(file)
    labels_to_numbers(file, report)
    signature = {value.name: types.from_proto(value.type, symbol) for value in file.graph.input}
    fix_inputs(file, signature, options)
    for graph in walk_graphs(file.graph):
        _constants_to_initializers(graph, file.weights)
        # A reduced model is for sharing, and these hold source paths and stack traces.
        for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
            part.ClearField("doc_string")
            part.ClearField("metadata_props")
    model = write_plain_copy(file, store.directory)
    for name in ("doc_string", "metadata_props", "functions"):
        model.ClearField(name)
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_FREE_INITIALIZERS)
    return Case(model, feeds)


def _constants_to_initializers(graph: GraphProto, weights: WeightStore) -> None:
    returned, kept = {value.name for value in graph.output}, []
    for node in graph.node:
        if (node.domain, node.op_type) != ("", "Constant") or node.output[0] in returned:
            kept.append(node)
            continue
        normalize_constant(node, weights)
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
    replace_all(graph.node, kept)
