"""Writes short runs of untyped nodes in the place of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx import TensorProto

from onnx_importer._ir.attributes import constant_attributes, make_attributes
from onnx_importer._ir.nodes import NO_SUBGRAPHS, Graph, Node, Value


class NodeWriter:
    """Collects nodes, which take their name and history from the node that they replace."""

    def __init__(self, origin: Node, graph: Graph | None = None) -> None:
        self.nodes: list[Node] = []
        self._origin = origin
        self._graph = origin.graph if graph is None else graph

    def fresh(self, hint: str) -> Value:
        return Value(f"{self._origin.name}/{hint}")

    def node(
        self,
        op_type: str,
        inputs: Sequence[Value | None],
        outputs: Sequence[Value | None],
        /,
        **attributes: Any,
    ) -> None:
        """Add a standard operator. Attributes that are None are left out."""
        subgraphs = {name: item for name, item in attributes.items() if isinstance(item, Graph)}
        plain = make_attributes({n: item for n, item in attributes.items() if n not in subgraphs})
        name, graphs = self._origin.name, subgraphs or NO_SUBGRAPHS
        node = Node(self._graph, "", op_type, name, list(inputs), list(outputs), plain, graphs)
        node.provenance = self._origin.provenance
        self.nodes.append(node)

    def op(self, op_type: str, /, *inputs: Value | None, **attributes: Any) -> Value:
        """Add a node with one result, and return that."""
        result = self.fresh(op_type)
        self.node(op_type, inputs, [result], **attributes)
        return result

    def const(self, data: Any, dtype: int = TensorProto.INT64) -> Value:
        attributes = constant_attributes(data, dtype)
        result = self.op("Constant", **attributes.without())
        result.set_tensor(attributes.values["value"])
        return result
