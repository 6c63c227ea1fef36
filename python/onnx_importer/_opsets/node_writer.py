"""Writing short runs of nodes in place of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto, helper

from onnx_importer._proto.graphs import node_name
from onnx_importer._proto.names import UniqueNames
from onnx_importer._tensors.arrays import from_array, numpy_dtype


class NodeWriter:
    """Collects nodes, which take their name from the node that they replace."""

    def __init__(self, names: UniqueNames, origin: NodeProto) -> None:
        self.nodes: list[NodeProto] = []
        self.names = names
        self.origin = node_name(origin)

    def fresh(self, hint: str) -> str:
        return self.names.fresh(f"{self.origin}/{hint}")

    def add(self, node: NodeProto) -> None:
        self.nodes.append(node)

    def node(
        self, op_type: str, inputs: Sequence[str], outputs: Sequence[str], /, **attributes: Any
    ) -> None:
        """Add a node. Attributes that are None are left out."""
        node = NodeProto(op_type=op_type, input=inputs, output=outputs, name=self.origin)
        node.attribute.extend(
            make_attribute(name, value) for name, value in attributes.items() if value is not None
        )
        self.add(node)

    def op(self, op_type: str, /, *inputs: str, **attributes: Any) -> str:
        """Add a node with one result, and return that."""
        return self.ops(1, op_type, *inputs, **attributes)[0]

    def ops(self, count: int, op_type: str, /, *inputs: str, **attributes: Any) -> list[str]:
        """Add a node with several results, and return them."""
        outputs = [self.fresh(op_type) for _ in range(count)]
        self.node(op_type, inputs, outputs, **attributes)
        return outputs

    def const(self, value: Any, dtype: int = TensorProto.INT64) -> str:
        return self.op("Constant", value=from_array(np.asarray(value).astype(numpy_dtype(dtype))))


def make_attribute(name: str, value: Any) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, list | tuple) and not value:
        return AttributeProto(name=name, type=AttributeProto.INTS)
    return helper.make_attribute(name, value)


def make_subgraph(
    nodes: Sequence[NodeProto], inputs: Sequence[str], outputs: Sequence[str]
) -> GraphProto:
    return GraphProto(
        name="body",
        node=nodes,
        input=[ValueInfoProto(name=name) for name in inputs],
        output=[ValueInfoProto(name=name) for name in outputs],
    )


def other_attributes(node: NodeProto, *left_out: str) -> dict[str, Any]:
    """Return the node's attributes, to pass them on to another."""
    return {item.name: item for item in node.attribute if item.name not in left_out}
