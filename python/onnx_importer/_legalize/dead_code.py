"""Removes what rewrites have left without a use. What the file left unused stays."""

from __future__ import annotations

from onnx import GraphProto

from onnx_importer._proto.graphs import names_defined, replace_all, subgraphs
from onnx_importer._proto.model_file import Model


def unused_names(model: Model) -> set[str]:
    names = {name for graph in model.census.graphs for name in names_defined(graph)}
    for graph in model.census.graphs:
        names.difference_update(value.name for value in graph.output[:])
        for node in graph.node[:]:
            names.difference_update(node.input[:])
    return names


def remove(model: Model, keep: set[str]) -> None:
    _prune(model.graph, set(), keep)
    model.nodes_changed()


def _prune(graph: GraphProto, used: set[str], keep: set[str]) -> None:
    used.update(value.name for value in graph.output[:])
    nodes, alive = graph.node[:], []
    for node in reversed(nodes):
        results = [name for name in node.output[:] if name]
        if used.isdisjoint(results) and not keep.issuperset(results):
            continue
        alive.append(node)
        used.update(node.input[:])
        for subgraph in subgraphs(node):
            _prune(subgraph, used, keep)
    if len(alive) != len(nodes):
        replace_all(graph.node, reversed(alive))
    tensors = [t for t in graph.initializer[:] if t.name in used or t.name in keep]
    if len(tensors) != len(graph.initializer):
        replace_all(graph.initializer, tensors)
