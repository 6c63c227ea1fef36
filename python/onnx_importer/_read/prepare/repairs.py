"""Repairs that cannot change a model's meaning."""

from __future__ import annotations

from itertools import zip_longest

from onnx import GraphProto, TensorProto

from onnx_importer._ir.proto.graphs import replace_all, subgraphs
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.tensors.weights import WeightStore, chunks_of, is_stub
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, listing, quote
from onnx_importer._support.options import ImportOptions


def repair(model: ModelFile, options: ImportOptions, report: Report) -> None:
    _merge_metadata(model, report)
    for graph in model.index.graphs:
        if not graph.name:
            graph.name = "main_graph" if graph is model.index.graphs[0] else "subgraph"
            report.note("repaired: named a graph that had an empty name", code="repaired")
        _merge_initializers(graph, model.weights, options.elide_weights, report)
    _separate_inputs_from_initializers(model, options, report)
    _spell_out_auto_pad(model, report)


def _spell_out_auto_pad(model: ModelFile, report: Report) -> None:
    """ONNX Runtime reads an empty one as the default."""
    for (_, op_type), nodes in model.index.nodes.items():
        if "Conv" in op_type or "Pool" in op_type:
            for attribute in (attribute for node in nodes for attribute in node.attribute):
                if attribute.name == "auto_pad" and not attribute.s:
                    attribute.s = b"NOTSET"
                    report.note("repaired: read an empty auto_pad as NOTSET", code="repaired")


def _merge_metadata(model: ModelFile, report: Report) -> None:
    entries = {entry.key: entry for entry in model.proto.metadata_props}
    if len(entries) != len(model.proto.metadata_props):
        replace_all(model.proto.metadata_props, entries.values())
        report.note("repaired: kept the last of each repeated metadata key", code="repaired")


def _merge_initializers(
    graph: GraphProto, weights: WeightStore, elided: bool, report: Report
) -> None:
    tensors: dict[str, TensorProto] = {}
    repeated = []
    for tensor in graph.initializer[:]:
        first = tensors.setdefault(tensor.name, tensor)
        if first is tensor:
            continue
        if not _are_identical(first, tensor, weights, elided):
            raise OnnxImportError(
                f"initializer {quote(tensor.name)} is defined twice, with different contents\n"
                "Remove or rename one of them.",
                code="invalid-model",
            )
        repeated.append(quote(tensor.name))
    if repeated:
        replace_all(graph.initializer, tensors.values())
        report.note(
            f"repaired: merged the identical repeated initializers {listing(repeated)}",
            code="repaired",
        )


def _are_identical(a: TensorProto, b: TensorProto, weights: WeightStore, elided: bool) -> bool:
    if (a.data_type, a.dims, a.string_data) != (b.data_type, b.dims, b.string_data):
        return False
    if elided and is_stub(a):
        return True
    first, second = weights.data(a), weights.data(b)
    pairs = zip_longest(chunks_of(first), chunks_of(second))
    return first == second or all(left == right for left, right in pairs)


def _separate_inputs_from_initializers(
    model: ModelFile, options: ImportOptions, report: Report
) -> None:
    """An input with an initializer is that constant, unless something always overrides it."""
    graph = model.graph
    inputs = {value.name for value in graph.input}
    if model.proto.ir_version < 4:
        missing = [quote(t.name) for t in graph.initializer if t.name not in inputs]
        if missing:
            report.note(
                f"repaired: accepted initializers missing from the inputs: {listing(missing)}",
                code="repaired",
            )
    _resolve_overlap(graph, overridden=inputs & options.frozen_inputs.keys())
    for op_type in ("If", "Loop", "Scan"):
        for node in model.index.nodes.get(("", op_type), ()):
            passed = 0 if op_type == "If" else len(node.input)
            for body in subgraphs(node):
                _resolve_overlap(body, overridden={value.name for value in body.input[:passed]})


def _resolve_overlap(graph: GraphProto, overridden: set[str]) -> None:
    if not graph.input:
        return
    initialized = {tensor.name for tensor in graph.initializer[:]}
    if initialized & overridden:
        replace_all(graph.initializer, [t for t in graph.initializer if t.name not in overridden])
        initialized -= overridden
    if any(value.name in initialized for value in graph.input[:]):
        replace_all(graph.input, [v for v in graph.input if v.name not in initialized])
