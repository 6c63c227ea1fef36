"""Resolves lexical scopes once, by giving each value a name that no other graph uses."""

from __future__ import annotations

from onnx import GraphProto

from onnx_importer._ir.proto.graphs import names_defined, replace_all, subgraphs
from onnx_importer._ir.proto.model_file import ModelFile


def make_names_unique(model: ModelFile) -> None:
    """Rename values in subgraphs. The main graph keeps its names, as does each first use."""
    if len(model.index.graphs) > 1:
        _rename(model, model.graph, set(), {})


def _rename(model: ModelFile, graph: GraphProto, seen: set[str], outer: dict[str, str]) -> None:
    defined = names_defined(graph)
    clashes = {name: model.names.fresh(name) for name in defined if name in seen}
    seen.update(defined)
    renamed = outer | clashes if clashes else outer
    if renamed:
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = renamed.get(value.name, value.name)
        for tensor in graph.initializer:
            tensor.name = renamed.get(tensor.name, tensor.name)
    for node in graph.node[:]:
        if renamed:
            replace_all(node.input, [renamed.get(name, name) for name in node.input[:]])
            replace_all(node.output, [renamed.get(name, name) for name in node.output[:]])
        for subgraph in subgraphs(node):
            _rename(model, subgraph, seen, renamed)
