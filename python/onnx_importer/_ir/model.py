"""The model between the stages that read it and those that write it."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnx_importer._ir.budget import Budget
from onnx_importer._ir.nodes import Graph
from onnx_importer._ir.proto.model_file import ModelFile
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
    has_kv_cache: bool = field(init=False)  # as it was read: rewrites remove the signs

    def __post_init__(self) -> None:
        self.has_kv_cache = any(
            (node := value.producer) is not None
            and node.op_type.endswith("Attention")
            and value is not node.output(0)
            for value in self.graph.outputs
        )

    @property
    def opset(self) -> int:
        return self.opsets[""]
