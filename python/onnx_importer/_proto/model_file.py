"""The model on its way through the pipeline."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from onnx import GraphProto, ModelProto, NodeProto

from onnx_importer._graph.types import UNKNOWN, ValueType, describe, innermost, with_shape
from onnx_importer._proto.graphs import names_defined, subgraphs, walk_graphs
from onnx_importer._proto.names import UniqueNames
from onnx_importer._reporting.errors import printable
from onnx_importer._tensors.weights import DataFile, WeightStore

Operator = tuple[str, str]  # domain and name


@dataclass
class Census:
    """One walk of the graph, which tells the later passes whether they have any work."""

    graphs: list[GraphProto] = field(default_factory=list)
    nodes: dict[Operator, list[NodeProto]] = field(default_factory=dict)

    def add(self, graph: GraphProto) -> None:
        self.graphs.append(graph)
        for node in graph.node[:]:
            self.nodes.setdefault((node.domain, node.op_type), []).append(node)
            if node.attribute:
                for subgraph in subgraphs(node):
                    self.add(subgraph)


@dataclass
class Model:
    """A graph without its large weights, and what is known about its values.

    From the prepare stage on, each value's name is unique across all subgraphs, and types
    live in these tables, not in the protobuf.
    """

    proto: ModelProto
    label: str  # how messages refer to the model
    weights: WeightStore
    source_files: list[DataFile]  # the model's own file and its data files
    types: dict[str, ValueType] = field(default_factory=dict)  # given for inputs, else inferred
    declared: dict[str, ValueType] = field(default_factory=dict)  # what the file claims
    signature: dict[str, ValueType] = field(default_factory=dict)  # with the file's size names
    # Each dynamic input size has a symbol of ours, since the file's names can be any text.
    symbols: dict[str, str] = field(default_factory=dict)  # symbol: name for messages
    settled: set[str] = field(default_factory=set)  # results that need no second rewrite

    @property
    def graph(self) -> GraphProto:
        return self.proto.graph

    @property
    def opsets(self) -> dict[str, int]:
        return {entry.domain: entry.version for entry in self.proto.opset_import}

    @property
    def opset(self) -> int:
        return self.opsets[""]

    def set_opset(self, domain: str, version: int) -> None:
        for entry in self.proto.opset_import:
            if entry.domain == domain:
                entry.version = version
                return
        self.proto.opset_import.add(domain=domain, version=version)

    def type_of(self, name: str) -> ValueType:
        return self.types.get(name, UNKNOWN)

    def describe_type(self, name: str) -> str:
        """Return a value's type for a message, with the file's names for its sizes."""
        known = self.type_of(name)
        shape = innermost(known).shape
        named = shape and tuple(self.symbols.get(d) if isinstance(d, str) else d for d in shape)
        return printable(describe(with_shape(known, named)))

    @cached_property
    def names(self) -> UniqueNames:
        return UniqueNames(
            name for graph in walk_graphs(self.graph) for name in names_defined(graph)
        )

    @cached_property
    def census(self) -> Census:
        census = Census()
        census.add(self.graph)
        return census

    def nodes_changed(self) -> None:
        """Call this after adding, removing or renaming any operator."""
        self.__dict__.pop("census", None)
