"""Reading and writing Loop nodes, for the rules that rebuild them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import GraphProto, NodeProto, TensorProto

from onnx_importer._graph.types import TensorType, ValueType, Wrapper
from onnx_importer._infer import is_counted
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value
from onnx_importer._opsets.instantiate import copy_graph
from onnx_importer._opsets.node_writer import make_attribute
from onnx_importer._proto.graphs import node_name

INDEX_TYPE = TensorType(TensorProto.INT64, ())
FLAG_TYPE = TensorType(TensorProto.BOOL, ())


class LoopParts:
    """The values of a Loop and of its body, by their roles."""

    def __init__(self, n: Site) -> None:
        self._n = n
        self.body: GraphProto = n.attr("body")
        self.trips, self.condition = n.operands(2)
        self.initial = n.inputs[2:]
        arguments = [n.value(value.name) for value in self.body.input]
        results = [n.value(value.name) for value in self.body.output]
        self.index, self.condition_in, self.carried = arguments[0], arguments[1], arguments[2:]
        self.condition_out = results[0]
        self.updated = results[1 : 1 + len(self.initial)]
        self.scanned = results[1 + len(self.initial) :]

    @property
    def is_counted(self) -> bool:
        return bool(self.trips) and is_counted(self._n.node, self.body, self._n.sweep.values)

    @property
    def carried_types(self) -> list[ValueType]:
        return [value.type for value in self.carried]

    @property
    def tensor_positions(self) -> list[int]:
        """The positions of the carried values that are not sequences."""
        return [
            i for i, carried in enumerate(self.carried_types) if not isinstance(carried, Wrapper)
        ]

    @property
    def collects(self) -> bool:
        return bool(self.scanned) or len(self.tensor_positions) < len(self.carried)

    def with_sequences(self, tensors: Sequence[Value]) -> list[Value]:
        """Return a state in which each sequence is as it was at first.

        That suits a body that only appends to them, and whose appends are then left unused.
        """
        given = dict(zip(self.tensor_positions, tensors, strict=False))
        return [given.get(position, first) for position, first in enumerate(self.initial)]

    def copy(self) -> LoopParts:
        """Return the parts of a Loop like this one, whose body's values have other names."""
        n = self._n
        node = NodeProto(op_type="Loop", name=node_name(n.node), input=n.node.input)
        node.attribute.append(make_attribute("body", copy_graph(self.body, n.node, n.model.names)))
        n.sweep.visit(node)
        return LoopParts(n.at(node))

    def run_body(self, index: Value, state: Sequence[Value]) -> None:
        """Add one iteration's nodes, after which the body's results can be used."""
        running = self._n.const(True, TensorProto.BOOL)
        counters = [
            new.reshape([1]) if old.rank else new
            for new, old in ((index, self.index), (running, self.condition_in))
        ]
        self._n.inline(self.body, [*counters, *state])

    def counted(self, trips: Value) -> list[Value]:
        """Add this Loop again, to run for exactly that many iterations."""

        def step(index: Value, state: list[Value]) -> list[Value]:
            self.run_body(index, state)
            return [*self.updated, *self.scanned]

        return counted_loop(self._n, trips, self.initial, self.carried_types, step)


def counted_loop(
    n: Site,
    trips: Value | int,
    initial: Sequence[Value],
    state_types: Sequence[ValueType],
    step: Callable[[Value, list[Value]], Sequence[Value]],
) -> list[Value]:
    """Add a Loop in the only form that the back ends get right."""

    def body(index: Value, running: Value, *state: Value) -> list[Value]:
        return [running.apply("Identity"), *step(index, list(state))]

    graph = n.subgraph([INDEX_TYPE, FLAG_TYPE, *state_types], body)
    running = n.const(True, TensorProto.BOOL)
    return n.ops(len(graph.output) - 1, "Loop", trips, running, *initial, body=graph)


def scalar(value: Value) -> Value:
    return value.reshape([]) if value.rank else value
