"""Copying graphs, and removing what is no longer used."""

from __future__ import annotations

from collections.abc import Callable

from onnx_importer._ir import types
from onnx_importer._ir.attributes import make_attributes
from onnx_importer._ir.nodes import NO_SUBGRAPHS, Graph, Node, Value


class Cloner:
    """Copies nodes. A value that has no copy is from outside, and is used as it is."""

    def __init__(self, rename: Callable[[str], str] = str) -> None:
        self.copies: dict[Value, Value] = {}
        self._rename = rename

    def __getitem__(self, value: Value) -> Value:
        return self.copies.get(value, value)

    def value(self, original: Value) -> Value:
        copy = self.copies[original] = Value(self._rename(original.name))
        copy.declared, copy.is_weight = original.declared, original.is_weight
        copy.stored = original.stored
        copy.is_vouched, copy.is_opaque = original.is_vouched, original.is_opaque
        if original.promised is not None:
            # The copy may run in another scope, in which those symbols mean something else.
            copy.promised = types.without_symbols(original.promised)
        if original.tensor is not None:
            copy.tensor, copy.type = original.tensor, original.type
        return copy

    def node(self, original: Node, into: Graph) -> Node:
        subgraphs = {name: self.graph(graph) for name, graph in original.subgraphs.items()}
        copy = Node(
            into,
            original.domain,
            original.op_type,
            original.name,
            [None if value is None else self[value] for value in original.inputs],
            [None if value is None else self.value(value) for value in original.outputs],
            original.attributes,
            subgraphs or NO_SUBGRAPHS,
        )
        copy.provenance = original.provenance
        return copy

    def constant(self, initializer: Value, into: Graph) -> Node:
        """Return an initializer as a Constant node."""
        copy, attributes = self.value(initializer), make_attributes({"value": initializer.tensor})
        return Node(into, "", "Constant", copy.name, [], [copy], attributes)

    def graph(self, original: Graph) -> Graph:
        copy = Graph(original.name, list(map(self.value, original.inputs)))
        copy.initializers = list(map(self.value, original.initializers))
        copy.nodes = [self.node(node, copy) for node in original.nodes]
        copy.set_outputs(self[value] for value in original.outputs)
        return copy


def unused_names(graph: Graph) -> set[str]:
    """Return the names of the initializers, and of the results of the nodes, that nothing uses.

    A sequence is left out. Few lower, so one that is dead would cost the model its compile.
    """
    names: set[str] = set()
    for inner in graph.graphs():
        names.update(value.name for value in inner.initializers if not value.uses)
        for node in inner.nodes:
            if not is_used(node) and "Sequence" not in node.op_type:
                names.update(value.name for value in node.results)
    return names


def is_used(node: Node) -> bool:
    for value in node.outputs:  # twice as quick as `any`
        if value is not None and value.uses:
            return True
    return not node.outputs  # an assertion


def remove_unused(graph: Graph, keep: set[str]) -> None:
    alive = []
    for node in reversed(graph.nodes):
        if is_used(node) or keep.issuperset([v.name for v in node.outputs if v is not None]):
            alive.append(node)
            if node.subgraphs:
                for subgraph in node.subgraphs.values():
                    remove_unused(subgraph, keep)
        else:
            node.unlink()
    graph.nodes = alive[::-1]
    graph.initializers = [v for v in graph.initializers if v.uses or v.name in keep]
