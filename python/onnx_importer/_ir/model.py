"""The model between the stages that read it and those that write it."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass, field

from onnx_importer._ir.budget import Budget
from onnx_importer._ir.nodes import Graph, Node, Value
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.tensors.weights import byte_count
from onnx_importer._ir.types import ValueType


@dataclass
class Model:
    graph: Graph
    opsets: dict[str, int]
    signature: dict[str, ValueType]  # the file's inputs and outputs, with its names for sizes
    file: ModelFile
    budget: Budget
    parameter_elements: int | None = None  # weights of at least this size may become parameters
    can_assert: bool = True  # whether its target can stop a run
    has_barriers: bool = False  # whether a rule has made any value opaque
    # As it was read, since rewrites remove the signs:
    has_kv_cache: bool = field(init=False)
    is_perceptron: bool = field(init=False)  # it has no layers for images or sequences

    def __post_init__(self) -> None:
        branches = (
            g for node in self.graph.nodes if node.is_op("If") for g in node.subgraphs.values()
        )
        inputs = set(self.graph.inputs)
        self.has_kv_cache = any(appends_to_cache(g, inputs) for g in (self.graph, *branches))
        self.is_perceptron = not any(map(_mixes_positions, self.graph.nodes))

    @property
    def constant_bytes(self) -> int:
        tensors = (value.tensor for value in self.graph.values() if value.tensor is not None)
        return sum(map(byte_count, tensors))

    @property
    def opset(self) -> int:
        return self.opsets[""]


def _mixes_positions(node: Node) -> bool:
    if node.op_type == "Softmax":  # of an attention, if a node reads it
        return any(isinstance(use, Node) for y in node.results for use in y.uses)
    return node.op_type.endswith(("Attention", "Conv", "ConvInteger", "GRU", "LSTM", "RNN"))


def appends_to_cache(graph: Graph, inputs: Container[Value | None]) -> bool:
    """Tell whether it returns an attention's cache, or one of the model's inputs made longer."""
    for value in graph.outputs:
        if (node := value.producer) is None:
            continue
        if node.op_type.endswith("Attention") and value is not node.output(0):
            return True
        if node.is_op("Concat") and node.attr("axis") in (2, -2) and node.input(0) in inputs:
            return True
    return False
