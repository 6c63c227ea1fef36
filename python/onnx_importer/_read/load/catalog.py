"""Finds every tensor in a model: in initializers, attributes, subgraphs and functions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto

from onnx_importer._ir.proto.graphs import node_name

_KIND_OF_FIELD = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "g": AttributeProto.GRAPH,
    "tp": AttributeProto.TYPE_PROTO,
    "sparse_tensor": AttributeProto.SPARSE_TENSOR,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
    "tensors": AttributeProto.TENSORS,
    "graphs": AttributeProto.GRAPHS,
    "type_protos": AttributeProto.TYPE_PROTOS,
    "sparse_tensors": AttributeProto.SPARSE_TENSORS,
}
_PLAIN_KINDS = {
    AttributeProto.FLOAT,
    AttributeProto.INT,
    AttributeProto.STRING,
    AttributeProto.FLOATS,
    AttributeProto.INTS,
    AttributeProto.STRINGS,
}


class Named(NamedTuple):
    """A tensor, and the name by which the user knows it."""

    name: str
    tensor: TensorProto


@dataclass
class Catalog:
    dense: list[Named] = field(default_factory=list)  # with the parts of sparse tensors
    sparse_graphs: list[GraphProto] = field(default_factory=list)
    sparse_attributes: list[tuple[str, AttributeProto]] = field(default_factory=list)
    graph_count: int = 0

    def add_graph(self, graph: GraphProto) -> None:
        self.graph_count += 1
        self.dense += [Named(tensor.name, tensor) for tensor in graph.initializer[:]]
        if graph.sparse_initializer:
            self.sparse_graphs.append(graph)
            for sparse in graph.sparse_initializer:
                self._add_sparse(sparse.values.name, sparse)
        self.add_nodes(graph.node[:])

    def add_nodes(self, nodes: Iterable[NodeProto]) -> None:
        for node in nodes:
            for attribute in node.attribute[:]:
                if attribute.type not in _PLAIN_KINDS and not attribute.ref_attr_name:
                    is_constant = node.op_type == "Constant" and node.output
                    owner = node.output[0] if is_constant else f"{node_name(node)}.{attribute.name}"
                    self.add_attribute(owner, attribute)

    def add_attribute(self, name: str, attribute: AttributeProto) -> None:
        if attribute.type == AttributeProto.UNDEFINED:
            # IR version 1 had no type field.
            for present, _ in attribute.ListFields():
                attribute.type = _KIND_OF_FIELD.get(present.name, attribute.type)
        kind = attribute.type
        if kind == AttributeProto.TENSOR:
            self.dense.append(Named(name, attribute.t))
        elif kind == AttributeProto.TENSORS:
            self.dense += [Named(name, tensor) for tensor in attribute.tensors]
        elif kind == AttributeProto.GRAPH:
            self.add_graph(attribute.g)
        elif kind == AttributeProto.GRAPHS:
            for graph in attribute.graphs:
                self.add_graph(graph)
        elif kind in (AttributeProto.SPARSE_TENSOR, AttributeProto.SPARSE_TENSORS):
            self.sparse_attributes.append((name, attribute))
            single = kind == AttributeProto.SPARSE_TENSOR
            for sparse in [attribute.sparse_tensor] if single else attribute.sparse_tensors[:]:
                self._add_sparse(name, sparse)

    def _add_sparse(self, name: str, sparse: SparseTensorProto) -> None:
        self.dense.append(Named(name, sparse.values))
        if sparse.HasField("indices"):
            self.dense.append(Named(f"{name}.indices", sparse.indices))


def catalog_tensors(proto: ModelProto) -> Catalog:
    proto.ClearField("training_info")  # inference never runs those graphs
    catalog = Catalog()
    catalog.add_graph(proto.graph)
    for function in proto.functions:
        catalog.add_nodes(function.node)
        for attribute in function.attribute_proto:
            catalog.add_attribute(f"{function.name}.{attribute.name}", attribute)
    return catalog
