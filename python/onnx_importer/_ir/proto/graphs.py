"""Walking and editing protobuf graphs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from onnx import AttributeProto, GraphProto, NodeProto, helper

from onnx_importer._support.errors import printable, quote, shorten

_GRAPH, _GRAPHS = AttributeProto.GRAPH, AttributeProto.GRAPHS


def subgraphs(node: NodeProto) -> list[GraphProto]:
    graphs = []
    # Slicing a repeated field is several times quicker than iterating over it.
    for attribute in node.attribute[:]:
        kind = attribute.type
        if kind == _GRAPH:
            graphs.append(attribute.g)
        elif kind == _GRAPHS:
            graphs += attribute.graphs[:]
    return graphs


def walk_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield the nodes, each after those of its subgraphs."""
    for node in nodes:
        if node.attribute:
            for graph in subgraphs(node):
                yield from walk_nodes(graph.node[:])
        yield node


def walk_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """Yield the graph, then all the graphs inside it."""
    yield graph
    for node in graph.node[:]:
        if node.attribute:
            for subgraph in subgraphs(node):
                yield from walk_graphs(subgraph)


def names_defined(graph: GraphProto) -> list[str]:
    """Return the names that the graph itself defines, not those of its subgraphs."""
    names = [value.name for value in graph.input[:]]
    names += [tensor.name for tensor in graph.initializer[:]]
    names += [name for node in graph.node[:] for name in node.output[:] if name]
    return names


def operands_of(node: NodeProto) -> Iterator[str]:
    """Yield the names that a node or its subgraphs read."""
    for inner in walk_nodes([node]):
        yield from filter(None, inner.input)
        yield from (value.name for graph in subgraphs(inner) for value in graph.output)


def replace_all(field: Any, items: Iterable[Any]) -> None:
    """Set a repeated field. Messages are copied, so later changes to the items are lost."""
    items = list(items)
    del field[:]
    field.extend(items)


def node_name(node: NodeProto) -> str:
    """Return what best identifies a node to a user: its name, or else its first result."""
    return node.name or next((name for name in node.output if name), "")


def operator_name(node: NodeProto) -> str:
    name = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return shorten(printable(name), 80)


def describe_node(node: NodeProto) -> str:
    return f"{operator_name(node)} node {quote(node_name(node))}"


def attribute_value(node: NodeProto, name: str) -> Any:
    return next((helper.get_attribute_value(a) for a in node.attribute if a.name == name), None)
