"""One pass over the graph in order, which types each stale node.

Types and contents advance together, so one pass does what repeating inference and folding until
nothing changes would do. A changed type makes its users stale, and no other node is typed again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

from onnx_importer._infer import declared
from onnx_importer._infer.contents import Contents
from onnx_importer._infer.control_flow import ControlFlow
from onnx_importer._infer.node_types import NodeTypes
from onnx_importer._infer.schemas import MisfitError
from onnx_importer._ir import sizes, types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import NOT_COMPUTED, Graph, Node, Operator, Value
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.types import UNKNOWN, Dim, TensorType, ValueType
from onnx_importer._support.diagnostics import Report

# A user's functions, each of which gives the types of its operator's results.
TypeRules: TypeAlias = Mapping[Operator, Callable[["Sweep", Node], Sequence[ValueType]]]


class Sweep:
    def __init__(
        self, model: Model, reads_shapes: bool, report: Report, type_rules: TypeRules | None = None
    ) -> None:
        self._type_rules = type_rules or {}
        self.model = model
        self.contents = Contents(model, reads_shapes, report)
        self.misfits: dict[Node, MisfitError] = {}
        self.contradicted: dict[Value, None] = {}  # those whose declared type is stale
        self.has_used_declared = False
        # For an edited sequence: the node that began it, and each element's index there or the
        # node that inserted it. It holds for one pass of rewrites.
        self.sequences: dict[Value, tuple[Node, list[int | Node]]] = {}
        # What rules remember of earlier nodes, by its class. It holds for one pass, too.
        self.memories: dict[type, Any] = {}
        # What the module checks at run time, in each graph.
        self.checked: set[tuple[Graph, Hashable]] = set()
        self._node_types = NodeTypes(model, self.contents, report)
        self._control_flow = ControlFlow(model, self.contents, self.visit_graph)

    def visit_graph(self, graph: Graph, arguments: Sequence[ValueType] = ()) -> list[ValueType]:
        """Type a graph, given its arguments' types. Return its results' as seen from outside."""
        if graph is not self.model.graph:
            self.set_arguments(graph, arguments)
        for node in graph.nodes:
            if node.is_stale:
                self.visit(node)
        return [outside_of(graph, value.type) for value in graph.outputs]

    def set_arguments(self, graph: Graph, arguments: Sequence[ValueType]) -> None:
        for value, found in zip_longest(graph.inputs, arguments[: len(graph.inputs)]):
            self._assign(value, UNKNOWN if found is None else found, graph)

    def visit(self, node: Node) -> None:
        outputs = node.outputs
        found: Sequence[ValueType]
        if node.subgraphs:
            found = self._control_flow.infer(node)
        elif outputs and outputs[0] is not None and outputs[0].tensor is not None:
            node.is_stale = False  # a constant has had its type from the start
            return
        else:
            found = self._plain_types(node)
        for index, value in enumerate(outputs):
            if value is not None:
                self._assign(value, found[index] if index < len(found) else UNKNOWN, node.graph)
        node.is_stale = False

    def infer_undeclared(self, node: Node, result: Value) -> ValueType:
        """Return the type that a result has without the one that the file declares for it."""
        found = self._control_flow.infer(node) if node.subgraphs else self._plain_types(node)
        return dict(zip(node.outputs, found, strict=False)).get(result, UNKNOWN)

    def forget(self, nodes: Iterable[Node]) -> None:
        """Drop what was wrong with nodes that have left the graph."""
        for node in nodes if self.misfits or self.contradicted else ():
            self.misfits.pop(node, None)
            for value in node.results:
                self.contradicted.pop(value, None)

    def _plain_types(self, node: Node) -> Sequence[ValueType]:
        if self.misfits:
            self.misfits.pop(node, None)
        if self._type_rules and (rule := self._type_rules.get(node.operator)) is not None:
            return rule(self, node)
        try:
            return self._node_types.infer(node)
        except MisfitError as error:
            self.misfits[node] = error.with_traceback(None)
            return ()

    def _assign(self, value: Value, found: ValueType, graph: Graph) -> None:
        if value.promised is not None:
            found = _keep_promise(found, value.promised)
        if value.declared is not None:
            found = self._with_declared(value, found, value.declared)
        if isinstance(found, TensorType) and found.shape and None in found.shape:
            found = TensorType(found.dtype, self._with_symbols(value, found.shape, graph))
        if found != value.type or value.contents is not NOT_COMPUTED:
            value.type = found
            value.forget_contents()

    def _with_declared(self, value: Value, found: ValueType, claim: ValueType) -> ValueType:
        if declared.differs_only_in_rank(found, claim):
            return found
        if declared.is_stale(found, claim):
            self.contradicted[value] = None
            return found
        self.contradicted.pop(value, None)
        if isinstance(found, TensorType) and types.is_ranked(found):
            return found
        filled = declared.fill_gaps(value, found, claim)
        self.has_used_declared |= filled != found
        return filled

    def _with_symbols(self, value: Value, shape: types.Shape, graph: Graph) -> types.Shape:
        """Name each unknown size, by the same symbol whenever the value is typed again."""
        symbols = value.symbols = value.symbols or {}
        scope = None if graph is self.model.graph else graph
        for axis, dim in enumerate(shape):
            if dim is None and axis not in symbols:
                symbols[axis] = sizes.symbol(scope=scope)
        return tuple(symbols[axis] if dim is None else dim for axis, dim in enumerate(shape))


def outside_of(graph: Graph, value_type: ValueType) -> ValueType:
    """Return the type without the sizes that mean something only in one run of the graph."""

    def visible(dim: Dim) -> Dim:
        return None if isinstance(dim, Expression) and graph in dim.scopes else dim

    return types.with_dims(value_type, visible)


def _keep_promise(found: ValueType, promised: ValueType) -> ValueType:
    """A rewrite loses nothing that was known, and its users keep the symbols that they had."""
    are_tensors = isinstance(found, TensorType) and isinstance(promised, TensorType)
    if not are_tensors or types.contradicts(found, promised):
        return found
    return types.refine(promised, found)
