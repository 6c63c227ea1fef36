"""Reading and writing Loop nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import TensorProto as T

from onnx_importer._infer import is_counted
from onnx_importer._infer.sweep import outside_of
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.operands import is_while_loop
from onnx_importer._ir.types import TensorType, ValueType, Wrapper
from onnx_importer._rewrite import END, Builder, Extent, InvalidNodeError, NodeView, Tensor

INDEX_TYPE = TensorType(T.INT64, ())
FLAG_TYPE = TensorType(T.BOOL, ())
_RARE_SIZE = 251
Step = Callable[[Tensor, list[Tensor]], Sequence[Tensor]]  # from the index and the state
# A compiler may find that these leave their first operand's buffer as it is.
VIEWS = ("Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")


class LoopParts:
    """The values of a Loop and of its body, by their roles."""

    def __init__(self, node: NodeView) -> None:
        self.node, self.body = node, node.subgraph("body")
        # Outside of the body
        self.limit, self.condition = node.optional(0), node.optional(1)
        self.initial = [node.operand(index) for index in range(2, len(node.inputs))]
        arguments, results = map(node.builder.tensors, (self.body.inputs, self.body.outputs))
        if len(arguments) != 2 + len(self.initial) or len(results) <= len(self.initial):
            raise InvalidNodeError("its body does not fit its operands")
        # The body's arguments
        self.index, self.condition_in, *self.carried = arguments
        # The body's results
        self.condition_out = results[0]
        self.updated = results[1 : 1 + len(self.initial)]
        self.scanned = results[1 + len(self.initial) :]

    @property
    def is_counted(self) -> bool:
        """Whether it surely runs just as many times as its limit says."""
        return self.limit is not None and is_counted(self.node.node, self.node.builder.contents)

    @property
    def is_while(self) -> bool:
        return is_while_loop(self.node.node)

    @property
    def carried_types(self) -> list[ValueType]:
        """The types that hold in every iteration. A size that may change is None."""
        return [outside_of(self.body, tensor.type) for tensor in self.carried]

    @property
    def tensor_positions(self) -> list[int]:
        """The positions of the carried values that are not sequences."""
        return [i for i, item in enumerate(self.carried) if not isinstance(item.type, Wrapper)]

    @property
    def dynamic_positions(self) -> list[int]:
        return [i for i in self.tensor_positions if not self.carried[i].is_static]

    @property
    def collects(self) -> bool:
        return bool(self.scanned) or len(self.tensor_positions) < len(self.carried)

    def is_inside(self, tensor: Tensor) -> bool:
        return any(value is tensor.value for value in self.body.values())

    def with_sequences(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Return a state of these tensors, in which each sequence is as it was at first.

        That suits a body that only appends to them, and whose appends are then left unused.
        """
        given = dict(zip(self.tensor_positions, tensors, strict=False))
        return [given.get(position, first) for position, first in enumerate(self.initial)]

    def run_body(
        self, index: Tensor, state: Sequence[Tensor], wanted: Sequence[Tensor]
    ) -> list[Tensor]:
        """Add one iteration's nodes, and return what the body's `wanted` values are in it."""
        b = self.node.builder
        pairs = ((index, self.index), (b.const(True, T.BOOL), self.condition_in))
        counters = [new.reshape([1]) if old.rank else new for new, old in pairs]
        return b.inline(self.body, [*counters, *state], wanted)


def counted_loop(
    b: Builder,
    trips: Extent,
    initial: Sequence[Tensor],
    state_types: Sequence[ValueType],
    step: Step,
) -> list[Tensor]:
    """Add a Loop whose condition is always true. `step` gives the new state, then scan outputs."""

    def body(index: Tensor, running: Tensor, *state: Tensor) -> list[Tensor]:
        return [b.copy(running), *step(index, list(state))]

    graph = b.subgraph([INDEX_TYPE, FLAG_TYPE, *state_types], body)
    return b.ops(len(graph.outputs) - 1, "Loop", trips, b.const(True, T.BOOL), *initial, body=graph)


def while_loop(
    b: Builder, initial: Sequence[Tensor], state_types: Sequence[ValueType], step: Step
) -> list[Tensor]:
    """Add a Loop that runs while the first tensor of its state is true. Its count takes that place.

    IREE can follow the buffers only of a do-while. It makes a loop one if it can hoist the
    allocation of some tensor, so the condition passes through one of a size that no other has.
    """

    def body(_: Tensor, running: Tensor, count: Tensor, *state: Tensor) -> list[Tensor]:
        goes_on, *new = step(count, [b.const(True, T.BOOL), *state])
        varying = _computed_from([count, *state], b.nodes)
        for position, x in enumerate(new):
            # Nor may IREE find that a new value is a constant, or another of them.
            if x.value not in varying or any(x.is_copy_of(other) for other in new[:position]):
                new[position] = _tied_to(b, x, (count + position + 1).apply("Min", 0))
        spread = b.arange(_RARE_SIZE).cast(T.INT32) * (goes_on & (count > -1)).cast(T.INT32)
        return [spread.reduce("Max", [0], keep=False) > 0, count + 1, *new]

    graph = b.subgraph([INDEX_TYPE, FLAG_TYPE, INDEX_TYPE, *state_types[1:]], body)
    results = b.ops(len(initial), "Loop", END, initial[0], 0, *initial[1:], body=graph)
    return [results[0].vouched(), *results[1:]]


def _computed_from(arguments: Sequence[Tensor], nodes: Sequence[Node]) -> set[Value | None]:
    found: set[Value | None] = {x.value for x in arguments}
    for node in nodes:
        if not node.is_op("Shape", "Size") and not found.isdisjoint(node.inputs):
            found.update(node.results)
    return found


def _tied_to(b: Builder, x: Tensor, zero: Tensor) -> Tensor:
    if not x.rank:
        return (zero < 0).where(b.const(1, x.dtype), (zero > 0).where(b.const(0, x.dtype), x))
    return x.take(b.arange(x.extent(0)) + zero, 0)
