"""Builds graphs from protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from sys import intern

from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from onnx_importer._ir.attributes import NO_ATTRIBUTES, Attributes, shared_attributes
from onnx_importer._ir.nodes import NO_SUBGRAPHS, Graph, Node, Value
from onnx_importer._ir.types import ValueType, of_tensor

_GRAPH_KINDS = (AttributeProto.GRAPH, AttributeProto.GRAPHS)


class _Values(dict[str, Value | None]):
    """A name that nothing defines stands for a value from outside."""

    def __missing__(self, name: str) -> Value:
        value = self[name] = Value(name)
        return value


class GraphReader:
    """Names must be unique across subgraphs, so that one table serves all scopes."""

    def __init__(
        self,
        known: Mapping[str, Value] | None = None,
        has_weights: bool = True,
        has_subgraphs: bool = True,
    ) -> None:
        self.values = _Values({**(known or {}), "": None})
        self._has_weights = has_weights
        self._has_subgraphs = has_subgraphs
        self._literal_types: dict[Attributes, ValueType] = {}

    def read_graph(self, proto: GraphProto) -> Graph:
        graph = Graph(proto.name, [self._define(item.name) for item in proto.input[:]])
        for tensor in proto.initializer[:]:
            value = self._define(tensor.name)
            value.set_tensor(tensor)
            value.is_weight = self._has_weights
            graph.initializers.append(value)
        graph.nodes = self.read_nodes(proto.node[:], graph)
        results = (self.values[item.name] for item in proto.output[:])
        graph.set_outputs(value for value in results if value is not None)
        return graph

    def read_nodes(self, protos: Iterable[NodeProto], graph: Graph) -> list[Node]:
        values, nodes = self.values, []
        for proto in protos:
            attributes, subgraphs = NO_ATTRIBUTES, NO_SUBGRAPHS
            if given := proto.attribute[:]:
                attributes, subgraphs = self._read_attributes(given)
            inputs = list(map(values.__getitem__, proto.input[:]))
            outputs: list[Value | None] = []
            name, op_type = proto.name, intern(proto.op_type)
            for result in proto.output[:]:
                value = values[result] = Value(result) if result else None
                outputs.append(value)
                name = name or result
            node = Node(graph, proto.domain, op_type, name, inputs, outputs, attributes, subgraphs)
            if op_type == "Constant" and not node.domain:
                self._read_literal(node)
            nodes.append(node)
        return nodes

    def _define(self, name: str) -> Value:
        value = Value(name)
        if name:
            self.values[name] = value
        return value

    def _read_attributes(
        self, protos: list[AttributeProto]
    ) -> tuple[Attributes, Mapping[str, Graph]]:
        if not self._has_subgraphs:
            return shared_attributes(protos), NO_SUBGRAPHS
        plain = [proto for proto in protos if proto.type not in _GRAPH_KINDS]
        attributes = shared_attributes(plain)
        if len(plain) == len(protos):
            return attributes, NO_SUBGRAPHS
        subgraphs = {}
        for proto in protos:
            if proto.type == AttributeProto.GRAPH:
                subgraphs[proto.name] = self.read_graph(proto.g)
            for index, graph in enumerate(proto.graphs):
                subgraphs[f"{proto.name} {index:09}"] = self.read_graph(graph)
        return attributes, subgraphs

    def _read_literal(self, node: Node) -> None:
        tensor, value = node.attributes.values.get("value"), node.output(0)
        if value is None or not isinstance(tensor, TensorProto):
            return
        if node.attributes not in self._literal_types:
            self._literal_types[node.attributes] = of_tensor(tensor)
        value.tensor, value.is_weight = tensor, self._has_weights
        value.type, node.is_stale = self._literal_types[node.attributes], False
