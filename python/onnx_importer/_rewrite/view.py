"""A read-only view of one node."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from onnx_importer._backends.support import find_lowering
from onnx_importer._backends.targets import Device
from onnx_importer._ir.nodes import Graph, Node, Value
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import innermost
from onnx_importer._read.opsets.upgrades import STEPS
from onnx_importer._rewrite.refusals import FaultyRuleError, InvalidNodeError
from onnx_importer._rewrite.tensor import Tensor

if TYPE_CHECKING:
    from onnx_importer._rewrite.builder import Builder


_Memory = TypeVar("_Memory")


class NodeView:
    __slots__ = ("builder", "node")

    def __init__(self, builder: Builder, node: Node) -> None:
        self.builder = builder
        self.node = node

    @property
    def op_type(self) -> str:
        return self.node.op_type

    @property
    def opset(self) -> int:
        """The model's default opset."""
        return self.builder.opset

    @property
    def x(self) -> Tensor:
        """The first operand."""
        return self.operand(0)

    @property
    def y(self) -> Tensor:
        """The first result."""
        if (result := self.result(0)) is None:
            raise InvalidNodeError("it lacks its first result")
        return result

    @property
    def is_nested(self) -> bool:
        return self.node.graph.owner is not None

    @property
    def is_in_old_form(self) -> bool:
        """Whether the opset is too old to lower it, and it reads otherwise than it will then."""
        node = self.node
        if node.domain or (changes := STEPS.get(node.op_type)) is None:
            return False
        lowering = find_lowering("", node.op_type)
        return any(lowering and self.opset < change <= lowering.min_opset for change in changes)

    @property
    def has_typed_operands(self) -> bool:
        known = (innermost(value.type) for value in self.node.inputs if value is not None)
        return all(dtype and shape is not None for dtype, shape in known)

    @property
    def device(self) -> Device:
        """What an optimization knows of the device."""
        if self.builder.device is None:
            raise FaultyRuleError("only an optimization knows the device")
        return self.builder.device

    @property
    def is_in_decoder(self) -> bool:
        """Whether the model returns an attention's cache, and so runs token by token."""
        return self.builder.sweep.model.has_kv_cache

    @property
    def is_in_perceptron(self) -> bool:
        """Whether each row of a product is a sample of the batch, which is often 1."""
        return self.builder.sweep.model.is_perceptron

    def is_made_by(self, *rule_ids: str) -> bool:
        return any(rule_id in rule_ids for rule_id, _ in self.node.provenance)

    def is_checked(self, fact: Hashable) -> bool:
        """Tell whether the module asserts a fact whenever this node runs."""
        node: Node | None = self.node
        while node is not None and (node.graph, fact) not in self.builder.sweep.checked:
            node = node.graph.owner
        return node is not None

    def memory(self, kind: type[_Memory]) -> _Memory:
        """Return the one object of a class that all nodes share in this pass over the graph."""
        assert self.node.graph is not None  # a stand-in has none, and must leave no trace
        memories = self.builder.sweep.memories
        if kind not in memories:
            memories[kind] = kind()
        return cast(_Memory, memories[kind])

    def has(self, index: int) -> bool:
        return self.node.input(index) is not None

    def operand(self, index: int) -> Tensor:
        if (value := self.node.input(index)) is None:
            raise InvalidNodeError(f"it lacks operand {index}")
        return Tensor(self.builder, value)

    def optional(self, index: int) -> Tensor | None:
        return self._handle(self.node.input(index))

    def result(self, index: int) -> Tensor | None:
        return self._handle(self.node.output(index))

    @property
    def inputs(self) -> list[Tensor | None]:
        return list(map(self._handle, self.node.inputs))

    @property
    def outputs(self) -> list[Tensor | None]:
        return list(map(self._handle, self.node.outputs))

    @property
    def operands(self) -> list[Tensor]:
        """The operands that are not omitted."""
        return [Tensor(self.builder, value) for value in self.node.inputs if value is not None]

    @property
    def results(self) -> list[Tensor]:
        """The results that are not omitted."""
        return [Tensor(self.builder, value) for value in self.node.results]

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attr(name, default)

    @property
    def attributes(self) -> Mapping[str, Any]:
        """All attributes, with the subgraphs."""
        plain = {name: v for name, v in self.node.attributes.values.items() if v is not None}
        return {**plain, **self.node.subgraphs}

    def subgraph(self, name: str) -> Graph:
        if name not in self.node.subgraphs:
            raise InvalidNodeError(f"it lacks the attribute {name}")
        return self.node.subgraphs[name]

    def _handle(self, value: Value | None) -> Tensor | None:
        return None if value is None else Tensor(self.builder, value)


# It sees the graph and adds nothing to it. It may raise UnknownError.
Condition: TypeAlias = Callable[[NodeView], bool]


def always(_: NodeView) -> bool:
    return True


def is_float(n: NodeView) -> bool:
    return DTYPES[n.x.dtype].is_float


def is_integer(n: NodeView) -> bool:
    return DTYPES[n.x.dtype].is_integer
