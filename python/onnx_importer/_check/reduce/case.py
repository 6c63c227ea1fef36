"""A model with its inputs, and the edits that every step of a reduction shares."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from onnx_importer._ir.proto.graphs import (
    names_defined,
    replace_all,
    subgraphs,
    walk_graphs,
    walk_nodes,
)
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ir.tensors.weights import byte_count, is_stub


@dataclass
class Case:
    """Its nodes are sorted, its names unique, and its large tensors in the store."""

    model: ModelProto
    feeds: dict[str, Array]
    seeded: set[str] = field(default_factory=set)  # the tensors that are no longer the user's
    usual: Mapping[str, float] = field(default_factory=dict)  # see InputSet.usual

    def copy(self) -> Case:
        model = ModelProto()
        model.CopyFrom(self.model)
        return Case(model, dict(self.feeds), set(self.seeded), self.usual)

    @property
    def graph(self) -> GraphProto:
        return self.model.graph

    @property
    def opset(self) -> int:
        return next((entry.version for entry in self.model.opset_import if not entry.domain), 0)

    def nodes(self) -> list[NodeProto]:
        return list(walk_nodes(self.graph.node))

    def weights(self) -> list[TensorProto]:
        return [tensor for graph in walk_graphs(self.graph) for tensor in graph.initializer]

    def data_bytes(self) -> int:
        weights = sum(byte_count(t) if is_stub(t) else len(t.raw_data) for t in self.weights())
        return weights + sum(array.nbytes for array in self.feeds.values())

    def names_returned(self) -> set[str]:
        return {value.name for graph in walk_graphs(self.graph) for value in graph.output}

    def names_in_use(self) -> set[str]:
        return self.names_returned().union(*(node.input for node in self.nodes())) - {""}

    def set_outputs(self, names: Collection[str]) -> None:
        declared = {value.name: value for value in self.graph.output}
        replace_all(self.graph.output, [declared[name] for name in names if name in declared])
        for name in names:
            if name not in declared:
                self.graph.output.add(name=name)

    def prune(self) -> Case:
        """Remove all that no output depends on."""
        live: set[str] = set()
        _prune(self.graph, live)
        replace_all(self.graph.input, [value for value in self.graph.input if value.name in live])
        self.feeds = {value.name: self.feeds[value.name] for value in self.graph.input}
        return self


def key_of(node: NodeProto) -> str:
    """Return what identifies a node from one case to the next."""
    return next(filter(None, node.output), "")


def _prune(graph: GraphProto, live: set[str]) -> None:
    live.update(value.name for value in graph.output)
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if live.isdisjoint(node.output):
            del graph.node[index]
            continue
        live.update(filter(None, node.input))
        for subgraph in subgraphs(node):
            _prune(subgraph, live)
    replace_all(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in live])
    defined = set(names_defined(graph))
    replace_all(graph.value_info, [value for value in graph.value_info if value.name in defined])
