"""The model as it was loaded, which the prepare stage repairs in place."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from onnx import GraphProto, ModelProto, NodeProto

from onnx_importer._ir.proto.graphs import names_defined, subgraphs, walk_graphs
from onnx_importer._ir.proto.names import UniqueNames
from onnx_importer._ir.tensors.weights import DataFile, WeightStore


@dataclass
class NodeIndex:
    """One walk of the protobuf, which tells each repair whether it has any work."""

    graphs: list[GraphProto] = field(default_factory=list)
    nodes: dict[tuple[str, str], list[NodeProto]] = field(default_factory=dict)  # by operator

    def add(self, graph: GraphProto, has_subgraphs: bool = True) -> None:
        self.graphs.append(graph)
        for node in graph.node[:]:
            self.nodes.setdefault((node.domain, node.op_type), []).append(node)
            if has_subgraphs and node.attribute:
                for subgraph in subgraphs(node):
                    self.add(subgraph)


@dataclass
class ModelFile:
    """A model's protobuf without its large weights, and where those are."""

    proto: ModelProto
    label: str  # how messages refer to the model
    weights: WeightStore
    source_files: list[DataFile]  # the model's own file and its data files
    has_subgraphs: bool  # in its graph or in its functions
    cut_off: set[str] | None = None  # if it is a part, the inputs and sizes that only the rest has
    given_inputs: list[str] = field(default_factory=list)  # before any became constants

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

    @cached_property
    def names(self) -> UniqueNames:
        return UniqueNames(
            name for graph in walk_graphs(self.graph) for name in names_defined(graph)
        )

    @cached_property
    def index(self) -> NodeIndex:
        index = NodeIndex()
        index.add(self.graph, self.has_subgraphs)
        return index

    def drop_index(self) -> None:
        """Call this after adding, removing or renaming any operator."""
        self.__dict__.pop("index", None)
