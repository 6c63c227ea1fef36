"""Values, nodes and graphs. Each value knows its producer, its uses, its type and its data."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn, TypeAlias

from onnx import TensorProto

from onnx_importer._ir.attributes import NO_ATTRIBUTES, Attributes
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.types import UNKNOWN, ValueType, of_tensor
from onnx_importer._support.errors import printable, quote, shorten

Operator: TypeAlias = tuple[str, str]  # domain and name

# Stops the run, with its attribute "message", unless its two int64 scalars are equal.
ASSERT_EQUAL: Operator = ("onnx_importer", "AssertEqual")

# The rules that led to a node: the id of each, and the operator that it rewrote.
Provenance: TypeAlias = tuple[tuple[str, str], ...]
NOT_COMPUTED: Any = object()
NO_SUBGRAPHS: Mapping[str, Graph] = MappingProxyType({})


class Value:
    """An argument, an initializer or a node's result. Its name need not be unique."""

    __slots__ = (
        "contents", "declared", "is_opaque", "is_vouched", "is_weight", "name", "producer",
        "promised", "stored", "symbols", "tensor", "type", "uses",
    )  # fmt: skip

    def __init__(self, name: str, value_type: ValueType = UNKNOWN) -> None:
        self.name = name
        self.type = value_type
        self.producer: Node | None = None
        self.uses: dict[Node | Graph, None] = {}  # an ordered set; a graph uses its results
        self.tensor: TensorProto | None = None  # of an initializer or a Constant node
        self.is_weight = False  # the tensor is the file's own, so it may become a parameter
        self.stored: TensorProto | None = None  # the file's own, if the module reads it otherwise
        self.is_vouched = False  # see Tensor.vouched
        self.is_opaque = False  # see Tensor.opaque
        self.declared: ValueType | None = None  # what the file claims
        self.promised: ValueType | None = None  # what held before its producer was rewritten
        self.contents: Any = NOT_COMPUTED  # see _infer/contents.py
        self.symbols: dict[int, Expression] | None = None  # for the sizes that it introduces

    def __bool__(self) -> NoReturn:
        raise TypeError("a value has no truth value; an omitted one is None")

    def set_tensor(self, tensor: TensorProto) -> None:
        self.tensor, self.type = tensor, of_tensor(tensor)

    def forget_contents(self) -> None:
        """Call this when its type or its producer changes. Its users become stale."""
        self.contents = NOT_COMPUTED
        for user in self.uses:
            node = user if isinstance(user, Node) else user.owner
            if node is not None and not node.is_stale:
                node.mark_stale()

    def replace_uses(self, other: Value) -> None:
        for user in self.uses:
            if isinstance(user, Node):
                user.inputs = [other if value is self else value for value in user.inputs]
            else:
                user.outputs = [other if value is self else value for value in user.outputs]
        other.uses.update(self.uses)
        self.uses = {}


class Node:
    """One operation. None stands for an omitted operand or result."""

    __slots__ = (
        "attributes", "domain", "graph", "inputs", "is_stale", "name", "op_type", "outputs",
        "provenance", "subgraphs",
    )  # fmt: skip

    def __init__(
        self,
        graph: Graph,
        domain: str,
        op_type: str,
        name: str,
        inputs: list[Value | None],
        outputs: list[Value | None],
        attributes: Attributes = NO_ATTRIBUTES,
        subgraphs: Mapping[str, Graph] = NO_SUBGRAPHS,
    ) -> None:
        """Link the node with its values. The caller gives it a place in `graph.nodes`."""
        self.graph = graph
        self.domain = domain
        self.op_type = op_type
        self.name = name  # the file's name for it, or else its first result's
        self.inputs = inputs
        self.outputs = outputs
        self.attributes = attributes
        self.subgraphs = subgraphs
        self.is_stale = True  # its results' types may not follow from its operands'
        self.provenance: Provenance = ()
        for value in inputs:
            if value is not None:
                value.uses[self] = None
        for value in outputs:
            if value is not None:
                value.producer = self
        if subgraphs:
            for subgraph in subgraphs.values():
                subgraph.owner = self

    @property
    def operator(self) -> Operator:
        return self.domain, self.op_type

    @property
    def results(self) -> list[Value]:
        return [value for value in self.outputs if value is not None]

    def is_op(self, *op_types: str) -> bool:
        """Tell whether this is one of some standard operators."""
        return self.op_type in op_types and not self.domain

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def output(self, index: int) -> Value | None:
        return self.outputs[index] if index < len(self.outputs) else None

    def attr(self, name: str, default: Any = None) -> Any:
        value = self.attributes.values.get(name)
        return default if value is None else value

    def unlink(self) -> None:
        """Give up the uses of the operands, and those in the subgraphs."""
        for value in self.inputs:
            if value is not None:
                value.uses.pop(self, None)
        for subgraph in self.subgraphs.values():
            if subgraph.owner is self:  # else a new node has taken it over
                subgraph.unlink()

    def mark_stale(self) -> None:
        node: Node | None = self
        while node is not None:
            node.is_stale = True
            node = node.graph.owner


class Graph:
    """Nodes in an order in which each value is defined before its use."""

    __slots__ = ("initializers", "inputs", "name", "nodes", "outputs", "owner")

    def __init__(self, name: str, inputs: Sequence[Value] = ()) -> None:
        self.name = name
        self.inputs = list(inputs)
        self.initializers: list[Value] = []
        self.nodes: list[Node] = []
        self.outputs: list[Value] = []
        self.owner: Node | None = None

    def set_outputs(self, values: Iterable[Value]) -> None:
        self.outputs = list(values)
        for value in self.outputs:
            value.uses[self] = None

    def unlink(self) -> None:
        for value in self.outputs:
            value.uses.pop(self, None)
        for node in self.nodes:
            node.unlink()

    def walk(self) -> Iterator[Node]:
        """Yield the nodes, each before those of its subgraphs."""
        for node in self.nodes:
            yield node
            if node.subgraphs:
                for subgraph in node.subgraphs.values():
                    yield from subgraph.walk()

    def graphs(self) -> list[Graph]:
        """Return this graph, then all the graphs inside it."""
        return [
            self,
            *(g for node in self.walk() if node.subgraphs for g in node.subgraphs.values()),
        ]

    def values(self) -> Iterator[Value]:
        """Yield every value that is defined here or in a subgraph."""
        for graph in self.graphs():
            yield from graph.inputs
            yield from graph.initializers
            yield from (v for node in graph.nodes for v in node.outputs if v is not None)


def operator_name(operator: Operator) -> str:
    return shorten(printable(".".join(operator) if operator[0] else operator[1]), 80)


def describe_node(node: Node) -> str:
    return f"{operator_name(node.operator)} node {quote(node.name)}"
