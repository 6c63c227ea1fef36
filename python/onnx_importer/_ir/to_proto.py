"""Turns graphs back into protobuf, for the tools of onnx that take nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Graph, Node, Value
from onnx_importer._ir.proto.names import UniqueNames

NameOf = Callable[[Value], str]


def model_to_proto(model: Model) -> ModelProto:
    """Return the model with unique names, and with types for all inputs and outputs."""
    unique, graph = UniqueNames(), model.graph
    # The signature and the weights have the first pick.
    weights = (value for value in graph.values() if value.is_weight)
    ordered = dict.fromkeys([*graph.inputs, *graph.outputs, *weights, *graph.values()])
    names = {value: unique.fresh(value.name) for value in ordered}
    return ModelProto(
        ir_version=max(model.file.proto.ir_version, 4),
        opset_import=[helper.make_opsetid(*entry) for entry in model.opsets.items()],
        graph=_graph_to_proto(graph, names.__getitem__),
    )


def nodes_to_proto(nodes: Iterable[Node], name_of: NameOf) -> list[NodeProto]:
    protos = []
    for node in nodes:
        inputs, outputs = (
            ["" if value is None else name_of(value) for value in values]
            for values in (node.inputs, node.outputs)
        )
        proto = node_to_proto(node, inputs, outputs)
        for name, subgraph in node.subgraphs.items():
            proto.attribute.append(helper.make_attribute(name, _graph_to_proto(subgraph, name_of)))
        protos.append(proto)
    return protos


def node_to_proto(node: Node, inputs: Sequence[str], outputs: Sequence[str]) -> NodeProto:
    """Return the node without its subgraphs."""
    return NodeProto(
        domain=node.domain,
        op_type=node.op_type,
        name=node.name,
        input=inputs,
        output=outputs,
        attribute=node.attributes.protos.values(),
    )


def placeholders(prefix: str, values: Sequence[object]) -> list[str]:
    """Return names for the operands or results of a node that stands alone."""
    return ["" if value is None else f"{prefix}{index}" for index, value in enumerate(values)]


def _graph_to_proto(graph: Graph, name_of: NameOf) -> GraphProto:
    def typed(value: Value) -> ValueInfoProto:
        known = None if value.type == types.UNKNOWN else types.to_proto(value.type)
        return ValueInfoProto(name=name_of(value), type=known)

    proto = GraphProto(
        name=graph.name,
        node=nodes_to_proto(graph.nodes, name_of),
        input=map(typed, graph.inputs),
        output=map(typed, graph.outputs),
    )
    for value in graph.initializers:
        assert value.tensor is not None
        proto.initializer.append(value.tensor)
        proto.initializer[-1].name = name_of(value)
    return proto
