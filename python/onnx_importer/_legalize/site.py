"""One node as rules see it, and the means to write its replacement.

Rules write standard operators in the form of opset 13, or of the opset that introduced them.
Each new node is upgraded to the model's opset and typed at once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, defs

from onnx_importer._graph import types
from onnx_importer._infer import Sweep
from onnx_importer._legalize.value import Size, Value, required
from onnx_importer._opsets.node_writer import NodeWriter, make_subgraph, other_attributes
from onnx_importer._opsets.upgrades import Context, upgrade_node
from onnx_importer._proto.graphs import attribute_value
from onnx_importer._proto.schemas import find_schema

RULE_OPSET = 13


class NeedsOpsetError(Exception):
    """The rewrite must wait until the model's opset is raised."""

    def __init__(self, opset: int) -> None:
        self.opset = opset


class Site:
    def __init__(self, node: NodeProto, sweep: Sweep, owner: Site | None = None) -> None:
        self.node = node
        self._view_of = owner
        self.sweep = sweep
        self.model = sweep.model
        self.nodes: list[NodeProto] = []  # the replacement so far

    @property
    def _owner(self) -> Site:
        return self._view_of or self

    @property
    def op_type(self) -> str:
        return self.node.op_type

    @property
    def inputs(self) -> list[Value]:
        return [Value(self._owner, name) for name in self.node.input[:]]

    @property
    def outputs(self) -> list[Value]:
        return [Value(self._owner, name) for name in self.node.output[:]]

    @property
    def x(self) -> Value:
        """The first operand."""
        return self.input(0)

    @property
    def y(self) -> Value:
        """The first result."""
        return self.output(0)

    def value(self, name: str) -> Value:
        return Value(self._owner, name)

    def at(self, node: NodeProto) -> Site:
        """Return a view of another node, whose values add nodes to this same rewrite."""
        return Site(node, self.sweep, self._owner)

    def input(self, index: int) -> Value:
        return Value(self._owner, self.node.input[index] if index < len(self.node.input) else "")

    def output(self, index: int) -> Value:
        return Value(self._owner, self.node.output[index] if index < len(self.node.output) else "")

    def operands(self, count: int) -> list[Value]:
        return [self.input(index) for index in range(count)]

    def attr(self, name: str, default: Any = None) -> Any:
        return attribute_value(self.node, name, default)

    def number(self, name: str, default: float) -> float:
        return float(self.attr(name, default))

    def attrs(self, *left_out: str) -> dict[str, Any]:
        return other_attributes(self.node, *left_out)

    def fresh(self, hint: str) -> str:
        return NodeWriter(self.model.names, self.node).fresh(hint)

    def require_opset(self, opset: int) -> None:
        if self.model.opset < opset:
            raise NeedsOpsetError(opset)

    def add(self, node: NodeProto, opset: int) -> None:
        """Add a finished node that is written in the form of the given opset."""
        context = Context(self.model.names, self.model.types, self.sweep.values.literals)
        for upgraded in upgrade_node(node, opset, self.model.opset, context):
            self.sweep.visit(upgraded)
            self._owner.nodes.append(upgraded)

    def op(self, op_type: str, /, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(1, op_type, *inputs, **attributes)[0]

    def ops(self, count: int, op_type: str, /, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add an operator. An operand that is not a Value or None is an int64 constant."""
        self.require_opset(_first_opset(op_type))
        writer = NodeWriter(self.model.names, self.node)
        names = writer.ops(count, op_type, *self._names(inputs), **attributes)
        self.add(writer.nodes[0], RULE_OPSET)
        return [Value(self._owner, name) for name in names]

    def again(
        self, inputs: Sequence[Any] | None = None, results: int | None = None, **changed: Any
    ) -> list[Value]:
        """Add this node again, with other operands or attributes. None removes an attribute."""
        writer = NodeWriter(self.model.names, self.node)
        outputs = [name and writer.fresh(self.op_type) for name in self.node.output[:results]]
        operands = self._names(self.inputs if inputs is None else inputs)
        writer.node(self.op_type, operands, outputs, **(self.attrs() | changed))
        writer.nodes[0].domain = self.node.domain
        self.add(writer.nodes[0], self.model.opset)
        return [Value(self._owner, name) for name in outputs]

    def _names(self, inputs: Sequence[Any]) -> list[str]:
        names = [
            "" if item is None else (item if isinstance(item, Value) else self.const(item)).name
            for item in inputs
        ]
        while names and not names[-1]:
            names.pop()
        return names

    def const(self, value: Any, dtype: int = TensorProto.INT64) -> Value:
        writer = NodeWriter(self.model.names, self.node)
        with np.errstate(over="ignore"):
            name = writer.const(value, dtype)
        self.add(writer.nodes[0], self.model.opset)
        return Value(self._owner, name)

    def vector(self, sizes: Sequence[Size]) -> Value:
        if not any(isinstance(size, Value) for size in sizes):
            return self.const(list(sizes))
        parts = [size.unsqueeze(0) if isinstance(size, Value) else [size] for size in sizes]
        return self.op("Concat", *parts, axis=0)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def arange(self, size: Size) -> Value:
        if isinstance(size, int) and size <= 64:
            return self.const(np.arange(size))
        return self.op("Range", 0, size, 1)

    def full(self, sizes: Sequence[Size], number: float, dtype: int) -> Value:
        return self.const(number, dtype).expand(sizes) if sizes else self.const(number, dtype)

    def inline(self, graph: GraphProto, arguments: Sequence[Value] = ()) -> list[Value]:
        """Move the nodes of one of this node's subgraphs here, and return its results."""
        writer = NodeWriter(self.model.names, self.node)
        for formal, actual in zip(graph.input, arguments, strict=False):
            writer.node("Identity", [actual.name], [formal.name])
        for tensor in graph.initializer:
            writer.node("Constant", [], [tensor.name], value=tensor)
        for node in (*writer.nodes, *graph.node):
            copy = NodeProto()
            copy.CopyFrom(node)
            self.add(copy, self.model.opset)
        return [self.value(result.name) for result in graph.output]

    def subgraph(
        self, arguments: Sequence[types.ValueType], build: Callable[..., Sequence[Value]]
    ) -> GraphProto:
        """Return the graph of the nodes that `build` adds, given a Value for each argument."""
        names = [self.fresh("argument") for _ in arguments]
        self.model.types.update(zip(names, arguments, strict=True))
        outer, self.nodes = self.nodes, []
        try:
            results = build(*map(self.value, names))
            return make_subgraph(self.nodes, names, [result.name for result in results])
        finally:
            self.nodes = outer


def _first_opset(op_type: str) -> int:
    versions = range(RULE_OPSET, defs.onnx_opset_version() + 1)
    return required(next((v for v in versions if find_schema("", op_type, v) is not None), None))
