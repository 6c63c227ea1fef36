"""The types of If, Loop, Scan and SequenceMap nodes, and of the values inside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import GraphProto, NodeProto, TensorProto

from onnx_importer._graph import types
from onnx_importer._graph.types import UNKNOWN, Dim, TensorType, ValueType, Wrapper
from onnx_importer._infer.values import Values
from onnx_importer._proto.graphs import attribute_value, subgraphs
from onnx_importer._proto.model_file import Model

VisitGraph = Callable[[GraphProto, Sequence[ValueType]], list[ValueType]]


class ControlFlow:
    def __init__(self, model: Model, values: Values, visit_graph: VisitGraph) -> None:
        self._model = model
        self._values = values
        self._visit_graph = visit_graph
        # Starting from the last answer keeps nested loops from taking exponential time.
        self._widened: dict[str, ValueType] = {}

    def infer(self, node: NodeProto) -> list[ValueType]:
        graphs = subgraphs(node)
        operands = [self._model.type_of(name) for name in node.input[:]]
        match node.domain, node.op_type, len(graphs):
            case "", "If", 2:
                first, second = (self._visit_graph(graph, ()) for graph in graphs)
                return list(map(types.join, first, second))
            case "", "Loop", 1 if len(graphs[0].input) >= 2 and graphs[0].output:
                return self._loop(node, graphs[0], operands[2:])
            case "", "Scan", 1 if self._model.opset >= 9:
                return self._scan(node, graphs[0], operands)
            case "", "SequenceMap", 1:
                items = [t.element if isinstance(t, Wrapper) else t for t in operands]
                return [Wrapper("sequence", t) for t in self._visit_graph(graphs[0], items)]
        for graph in graphs:
            self._visit_graph(graph, [self._declared(value.name) for value in graph.input])
        return []

    def _declared(self, name: str) -> ValueType:
        return self._model.declared.get(name, UNKNOWN)

    def _loop(self, node: NodeProto, body: GraphProto, initial: list[ValueType]) -> list[ValueType]:
        # ONNX Runtime passes these two as vectors to a body that declares them so.
        counters = [
            TensorType(dtype, (1,) if types.innermost(self._declared(value.name)).shape else ())
            for dtype, value in zip((TensorProto.INT64, TensorProto.BOOL), body.input, strict=False)
        ]
        names = [value.name for value in body.input[2:]]
        carried, rest = self._fixed_point(
            names, initial, lambda state: self._visit_graph(body, [*counters, *state])[1:]
        )
        trips = self._trip_count(node, body)
        return [*carried, *(_with_axis(item, 0, trips) for item in rest)]

    def _trip_count(self, node: NodeProto, body: GraphProto) -> Dim:
        if not (node.input and node.input[0]) or not is_counted(node, body, self._values):
            return None
        count = self._values.partial(node.input[0])
        trips = count.item() if count is not None and count.size == 1 else None
        if isinstance(trips, int):
            return max(trips, 0)
        return trips if trips in self._model.symbols else None

    def _scan(
        self, node: NodeProto, body: GraphProto, operands: list[ValueType]
    ) -> list[ValueType]:
        states = max(len(operands) - attribute_value(node, "num_scan_inputs", 0), 0)
        input_axes = attribute_value(node, "scan_input_axes", [])
        length: Dim = None
        slices: list[ValueType] = []
        for index, operand in enumerate(map(types.innermost, operands[states:])):
            dims = list(operand.shape or ())
            axis = input_axes[index] if index < len(input_axes) else 0
            if not -len(dims) <= axis < len(dims):
                slices.append(TensorType(operand.dtype, None))
                continue
            size = dims.pop(axis)
            length = length if isinstance(length, int) or size is None else size
            slices.append(TensorType(operand.dtype, tuple(dims)))
        names = [value.name for value in body.input[:states]]
        carried, rest = self._fixed_point(
            names, operands[:states], lambda state: self._visit_graph(body, [*state, *slices])
        )
        axes = [*attribute_value(node, "scan_output_axes", []), *[0] * len(rest)]
        return [*carried, *(_with_axis(t, a, length) for t, a in zip(rest, axes, strict=False))]

    def _fixed_point(
        self,
        names: list[str],
        initial: list[ValueType],
        iterate: Callable[[list[ValueType]], list[ValueType]],
    ) -> tuple[list[ValueType], list[ValueType]]:
        """Widen the carried types until they hold in every iteration. Return the rest too."""
        pairs = zip(names, initial, strict=False)
        state = [types.join(first, self._widened.get(name, first)) for name, first in pairs]
        while True:
            results = iterate(state)
            widened = [*map(types.join, state, results), *state[len(results) :]]
            if widened == state:
                self._widened.update(zip(names, state, strict=False))
                return state, results[len(state) :]
            state = widened


def is_counted(loop: NodeProto, body: GraphProto, values: Values) -> bool:
    """Tell whether a Loop's condition is absent or always true. Its body must be visited."""
    if len(loop.input) < 2 or not loop.input[1]:
        initial_holds = True
    else:
        initial = values.exact(loop.input[1])
        initial_holds = initial is not None and bool(initial.all())
    name = body.output[0].name
    while (node := values.producers.get(name)) is not None and node.op_type in ("Identity", "Cast"):
        name = node.input[0]
    computed = values.exact(name)
    stays = name == body.input[1].name or (computed is not None and bool(computed.all()))
    return initial_holds and stays


def _with_axis(item: ValueType, axis: int, size: Dim) -> ValueType:
    tensor = types.innermost(item)
    if tensor.shape is None or not -len(tensor.shape) - 1 <= axis <= len(tensor.shape):
        return TensorType(tensor.dtype, None)
    axis %= len(tensor.shape) + 1
    return TensorType(tensor.dtype, (*tensor.shape[:axis], size, *tensor.shape[axis:]))
