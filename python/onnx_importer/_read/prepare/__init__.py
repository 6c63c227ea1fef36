"""Prepare: repair the file's protobuf, inline its functions, check it, and build the graph."""

from __future__ import annotations

from contextlib import suppress

from onnx_importer._ir.budget import Budget
from onnx_importer._ir.from_proto import GraphReader
from onnx_importer._ir.model import Model
from onnx_importer._ir.proto.constants import normalize_constant
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._read.prepare import domains, repairs
from onnx_importer._read.prepare.checker import run_checker
from onnx_importer._read.prepare.declarations import extract_declarations
from onnx_importer._read.prepare.functions import inline_functions
from onnx_importer._read.prepare.inputs import fix_inputs
from onnx_importer._read.prepare.labels import labels_to_numbers
from onnx_importer._read.prepare.order import sort_nodes
from onnx_importer._read.prepare.scopes import make_names_unique
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions


def prepare(file: ModelFile, options: ImportOptions, report: Report) -> Model:
    """Return a valid, sorted graph with unique names and no local functions."""
    file.given_inputs = [value.name for value in file.graph.input]
    domains.unify_default_domain(file, report)
    inline_functions(file, report)
    domains.repair_domains(file, options.clear_domain, report)
    repairs.repair(file, options, report)
    # The checker sees several times as fast as we do that a plain graph is in order.
    defers_sorting = options.check and not file.has_subgraphs
    if not defers_sorting:
        sort_nodes(file, report)
        make_names_unique(file)
    for node in file.index.nodes.get(("", "Constant"), ()):
        normalize_constant(node, file.weights)
    labels_to_numbers(file, report)
    declarations = extract_declarations(file, report)
    input_types, sizes = fix_inputs(file, declarations.signature, options)
    if defers_sorting:
        _check_or_sort(file, report)
    elif options.check:
        run_checker(file)

    reader = GraphReader(has_subgraphs=file.has_subgraphs)
    graph = reader.read_graph(file.graph)
    for value in graph.inputs:
        value.type = input_types[value.name]
    declarations.attach(reader.values, sizes)
    file.drop_index()
    budget = Budget(len(reader.values))
    least = options.num_elements_threshold if options.externalize_params else None
    return Model(graph, file.opsets, declarations.signature, file, budget, least)


def _check_or_sort(file: ModelFile, report: Report) -> None:
    with suppress(OnnxImportError):
        return run_checker(file)
    sort_nodes(file, report)
    return run_checker(file)
