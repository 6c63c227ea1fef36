"""One pass over the graph in order, which types each node and folds what its shape needs.

Since types and values advance together, one pass does what repeating whole-graph inference
and folding until nothing changes would do, in linear time.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx import GraphProto, NodeProto

from onnx_importer._graph import types
from onnx_importer._graph.types import UNKNOWN, ValueType
from onnx_importer._infer.control_flow import ControlFlow
from onnx_importer._infer.declared import apply_hint
from onnx_importer._infer.node_types import MisfitError, NodeTypes
from onnx_importer._infer.values import Values
from onnx_importer._proto.graphs import constant_tensor, describe_node, subgraphs
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.errors import one_line


class Sweep:
    """Refines `model.types`. What was known when the sweep began is kept."""

    def __init__(
        self, model: Model, reads_shapes: bool, hints: Mapping[str, ValueType] | None = None
    ) -> None:
        self.model = model
        self.opsets = model.opsets
        self.values = Values(model, reads_shapes)
        self.failures: dict[str, str] = {}  # by the node's first result
        self._established = dict(model.types)
        self._hints = hints or {}
        self._loop_depth = 0
        self._node_types = NodeTypes(model, self.values)
        self._control_flow = ControlFlow(model, self.values, self.visit_graph)

    def visit_graph(
        self, graph: GraphProto, arguments: Sequence[ValueType] = ()
    ) -> list[ValueType]:
        """Type a graph, given the types of its arguments, and return those of its results."""
        self._assign([value.name for value in graph.input[:]], arguments, varies=True)
        for tensor in graph.initializer[:]:
            self.model.types[tensor.name] = types.of_tensor(tensor)
            self.values.literals[tensor.name] = tensor
        self._loop_depth += bool(arguments)
        for node in graph.node[:]:
            self.visit(node)
        self._loop_depth -= bool(arguments)
        return [self.model.type_of(value.name) for value in graph.output[:]]

    def visit(self, node: NodeProto) -> None:
        self.values.define(node)
        names = node.output[:]
        if subgraphs(node):
            self._assign(names, self._control_flow.infer(node), varies=True)
        elif (tensor := constant_tensor(node)) is not None:
            self._assign(names, [types.of_tensor(tensor)])
        elif any(types.static_shape(self._established.get(n, UNKNOWN)) is None for n in names):
            self.failures.pop(names[0], None)
            try:
                self._assign(names, self._node_types.infer(node), varies=self._loop_depth > 0)
            except MisfitError as error:
                reason = one_line(error).removeprefix("[ShapeInferenceError] ")
                self.failures[names[0]] = f"{describe_node(node)} is invalid: {reason}"
                self._assign(names, [])

    def _assign(
        self, names: Sequence[str], inferred: Sequence[ValueType], varies: bool = False
    ) -> None:
        """Where a shape `varies` by iteration or branch, a declared one describes just one."""
        for index, name in enumerate(names):
            if not name:
                continue
            found = inferred[index] if index < len(inferred) else UNKNOWN
            found = types.refine(found, self._established.get(name, UNKNOWN))
            is_settled = varies and isinstance(found, types.TensorType) and types.is_ranked(found)
            if name in self._hints and not is_settled:
                found = apply_hint(found, self._hints[name])
            self.model.types[name] = found
