"""The types of If, Loop, Scan and SequenceMap nodes, and of the values inside them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import TensorProto

from onnx_importer._infer.contents import Contents
from onnx_importer._ir import sizes, types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Graph, Node, Value
from onnx_importer._ir.types import UNKNOWN, Dim, TensorType, ValueType, Wrapper

VisitGraph = Callable[[Graph, Sequence[ValueType]], list[ValueType]]
_PATIENT_ROUNDS = 12  # real loops settle in two or three


class ControlFlow:
    def __init__(self, model: Model, contents: Contents, visit_graph: VisitGraph) -> None:
        self._model = model
        self._contents = contents
        self._visit_graph = visit_graph
        self._depth = 0
        # Starting from the last answer keeps nested loops from taking exponential time.
        self._widened: dict[Value, ValueType] = {}

    def infer(self, node: Node) -> list[ValueType]:
        if not self._depth:
            self._widened.clear()  # a rewrite may have made the last answer too wide
        self._depth += 1
        try:
            return self._infer(node, list(node.subgraphs.values()))
        finally:
            self._depth -= 1

    def _infer(self, node: Node, graphs: list[Graph]) -> list[ValueType]:
        operands = [UNKNOWN if value is None else value.type for value in node.inputs]
        match node.domain, node.op_type, len(graphs):
            case "", "If", 2:
                first, second = (self._visit_graph(graph, ()) for graph in graphs)
                return list(map(types.join, first, second))
            case "", "Loop", 1 if len(graphs[0].inputs) >= 2 and graphs[0].outputs:
                return self._loop(node, graphs[0], operands[2:])
            case "", "Scan", 1 if self._model.opset >= 9 and _has_layout(node):
                return self._scan(node, graphs[0], operands)
            case "", "SequenceMap", 1:
                items = [t.element if isinstance(t, Wrapper) else t for t in operands]
                return [Wrapper("sequence", t) for t in self._visit_graph(graphs[0], items)]
        for graph in graphs:
            self._visit_graph(graph, ())
        return []

    def _loop(self, node: Node, body: Graph, initial: list[ValueType]) -> list[ValueType]:
        # ONNX Runtime passes these two as vectors to a body that declares them so.
        counters = [
            TensorType(dtype, (1,) if types.innermost(value.declared or UNKNOWN).shape else ())
            for dtype, value in zip(
                (TensorProto.INT64, TensorProto.BOOL), body.inputs, strict=False
            )
        ]
        carried, rest = self._fixed_point(
            body.inputs[2:],
            body.outputs[1:],
            initial,
            lambda state: self._visit_graph(body, [*counters, *state])[1:],
        )
        trips = self._trip_count(node)
        return [*carried, *(_with_axis(item, 0, trips) for item in rest)]

    def _trip_count(self, loop: Node) -> Dim:
        limit = loop.input(0)
        if limit is None or not is_counted(loop, self._contents):
            return None
        count = self._contents.vector(limit)
        if count is None or len(count) != 1 or count[0] is None:
            return None
        return sizes.maximum(count[0], 0)

    def _scan(self, node: Node, body: Graph, operands: list[ValueType]) -> list[ValueType]:
        states = max(len(operands) - node.attr("num_scan_inputs", 0), 0)
        input_axes = node.attr("scan_input_axes", [])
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
        carried, rest = self._fixed_point(
            body.inputs[:states],
            body.outputs,
            operands[:states],
            lambda state: self._visit_graph(body, [*state, *slices]),
        )
        axes = [*node.attr("scan_output_axes", []), *[0] * len(rest)]
        return [*carried, *(_with_axis(t, a, length) for t, a in zip(rest, axes, strict=False))]

    def _fixed_point(
        self,
        arguments: list[Value],
        updates: list[Value],
        initial: list[ValueType],
        iterate: Callable[[list[ValueType]], list[ValueType]],
    ) -> tuple[list[ValueType], list[ValueType]]:
        """Widen the carried types until they hold in every iteration. Return the rest too."""
        pairs = zip(arguments, initial, strict=False)
        state = [types.join(first, self._widened.get(value, first)) for value, first in pairs]
        rounds = 0
        while True:
            results = iterate(state)
            widened = [*map(types.join, state, results), *state[len(results) :]]
            if widened == state:
                self._widened.update(zip(arguments, state, strict=False))
                return state, results[len(state) :]
            rounds += 1
            if rounds % _PATIENT_ROUNDS == 0:
                # A change that moves along by one value in each round would take quadratic time.
                changed = [a for a, x, y in zip(arguments, state, widened, strict=False) if x != y]
                reached = _reached(changed, dict(zip(arguments, updates, strict=False)))
                for index, argument in enumerate(arguments[: len(widened)]):
                    if argument in reached:
                        widened[index] = _vaguer(widened[index], rounds > _PATIENT_ROUNDS)
            state = widened


def _reached(start: list[Value], updates: dict[Value, Value]) -> set[Value]:
    """Return the values that these can affect, in any later iteration."""
    next_arguments: dict[Value, list[Value]] = {}
    for argument, update in updates.items():
        next_arguments.setdefault(update, []).append(argument)
    body = {user for update in updates.values() for user in update.uses if isinstance(user, Graph)}
    found, pending = set[Value](), list(start)
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        pending += next_arguments.get(value, ())
        for user in value.uses:
            node = user if isinstance(user, Node) else None if user in body else user.owner
            pending += () if node is None else node.results
    return found


def _vaguer(item: ValueType, drops_rank: bool) -> ValueType:
    if drops_rank and isinstance(item, TensorType):
        return TensorType(item.dtype, None)
    return types.with_dims(item, lambda _: None)


def is_counted(loop: Node, contents: Contents) -> bool:
    """Tell whether a Loop's condition is absent or always true. Its body must be typed."""
    (body,), initial = loop.subgraphs.values(), loop.input(1)
    if initial is not None and contents.vector(initial) != (1,):
        return False
    result = body.outputs[0]
    while result.producer is not None and result.producer.is_op("Identity", "Cast"):
        if (operand := result.producer.input(0)) is None:
            return False
        result = operand
    return result is body.inputs[1] or contents.vector(body.outputs[0]) == (1,)


def _has_layout(scan: Node) -> bool:
    """Without the checker, an attribute can have any type."""
    axes = [scan.attr(name, []) for name in ("scan_input_axes", "scan_output_axes")]
    if not all(isinstance(items, list) for items in axes):
        return False
    return all(isinstance(n, int) for n in (scan.attr("num_scan_inputs", 0), *axes[0], *axes[1]))


def _with_axis(item: ValueType, axis: int, size: Dim) -> ValueType:
    tensor = types.innermost(item)
    if tensor.shape is None or not -len(tensor.shape) - 1 <= axis <= len(tensor.shape):
        return TensorType(tensor.dtype, None)
    axis %= len(tensor.shape) + 1
    return TensorType(tensor.dtype, (*tensor.shape[:axis], size, *tensor.shape[axis:]))
