"""Writes the nodes that replace one node.

Rules write standard operators in the form of opset 13, or of the opset that introduced
them. Each new node is upgraded to the model's opset and typed at once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from onnx import TensorProto, defs

from onnx_importer._backends.support import Outcome
from onnx_importer._backends.targets import Device
from onnx_importer._infer import Sweep
from onnx_importer._ir.attributes import Attributes, constant_attributes, make_attributes
from onnx_importer._ir.editing import Cloner
from onnx_importer._ir.nodes import (
    ASSERT_EQUAL,
    NO_SUBGRAPHS,
    Graph,
    Node,
    Provenance,
    Value,
    describe_node,
)
from onnx_importer._ir.operands import is_random
from onnx_importer._ir.proto.schemas import find_schema
from onnx_importer._ir.tensors.arrays import Array, numpy_dtype
from onnx_importer._ir.types import ValueType
from onnx_importer._read.opsets.upgrades import upgrade_node
from onnx_importer._rewrite.refusals import (
    DeclinedError,
    FaultyRuleError,
    InvalidNodeError,
    NeedsOpsetError,
)
from onnx_importer._rewrite.tensor import Extent, Tensor
from onnx_importer._rewrite.view import NodeView

if TYPE_CHECKING:
    from onnx_importer._rewrite.legality import Legality

WRITTEN_OPSET = 13

NodeKey: TypeAlias = tuple[Any, ...]


def node_key(node: Node) -> NodeKey | None:
    """Return a key that equal nodes share, or None for a node that cannot stand for another."""
    is_single = len(node.outputs) == 1 and node.outputs[0] is not None
    if not is_single or node.subgraphs or node.domain or is_random(node):
        return None
    return node.op_type, node.attributes, *node.inputs


class Builder:
    """Without a node to replace, it serves conditions, and refuses to add anything."""

    def __init__(
        self,
        sweep: Sweep,
        legality: Legality,
        device: Device | None = None,
        replaced: Node | None = None,
        provenance: Provenance = (),
        earlier: Mapping[NodeKey, Node] | None = None,
        may_raise_opset: bool = False,
    ) -> None:
        """`earlier` has finished nodes of the same graph, whose results can be used again."""
        self.sweep = sweep
        self.legality = legality
        self.device = device
        self.contents = sweep.contents
        self.opset = sweep.model.opset
        self.may_raise_opset = may_raise_opset
        self.nodes: list[Node] = []  # the replacement so far
        self.created: list[Node] = []  # those in its subgraphs too
        self.warnings: list[tuple[str, str]] = []  # codes and messages, if the rewrite is kept
        self.checked: set[tuple[Graph, Hashable]] = set()  # likewise, what it asserts
        self._replaced = replaced
        self._provenance = provenance
        self._graph = sweep.model.graph if replaced is None else replaced.graph
        self._earlier = earlier or {}
        self._shared: dict[NodeKey, Node] = {}
        self._floor = sweep.model.budget.floor()

    @property
    def node(self) -> NodeView:
        """The node that is being replaced."""
        return NodeView(self, self._origin)

    @property
    def _origin(self) -> Node:
        if self._replaced is None:
            raise FaultyRuleError("a condition cannot add nodes")
        return self._replaced

    @property
    def is_for_gpu(self) -> bool:
        return bool(self.legality.target.gpu_flags)

    def view(self, node: Node) -> NodeView:
        return NodeView(self, node)

    def tensors(self, values: Iterable[Value]) -> list[Tensor]:
        return [Tensor(self, value) for value in values]

    def require_opset(self, opset: int) -> None:
        if self.opset < opset:
            raise NeedsOpsetError(opset)

    def is_legal(self, result: Tensor) -> bool:
        """Tell whether the node that makes a result needs no further rewrite."""
        assert result.value.producer is not None
        return self.legality.judge(self.view(result.value.producer)).outcome <= Outcome.INEXACT

    # Operators

    def op(self, op_type: str, /, *operands: Any, **attributes: Any) -> Tensor:
        """Add an operator. An operand that is neither a Tensor nor None is an int64 constant."""
        return self.ops(1, op_type, *operands, **attributes)[0]

    def ops(self, count: int, op_type: str, /, *operands: Any, **attributes: Any) -> list[Tensor]:
        self.require_opset(_first_opset(op_type))
        inputs = self._values(operands)
        subgraphs = {name: item for name, item in attributes.items() if isinstance(item, Graph)}
        plain = make_attributes({n: item for n, item in attributes.items() if n not in subgraphs})
        key = (op_type, plain, *inputs)
        if count == 1 and not subgraphs and (same := self._find(key)) is not None:
            return self.tensors(same.results)
        node = self._new_node("", op_type, inputs, [True] * count, plain, subgraphs)
        results = self.tensors(node.results)
        if self.add([node], WRITTEN_OPSET) == [node] and node_key(node) is not None:
            self._shared[key] = node
        return results

    def same_op(self, *operands: Any, results: int | None = None, **changed: Any) -> list[Any]:
        """Add the replaced node again, with these operands. None removes an attribute.

        Returns a Tensor for each of its first `results`, and None for an omitted one.
        """
        old = self._origin
        attributes = make_attributes(old.attributes.without() | changed)
        wanted = [value is not None for value in old.outputs[:results]]
        self._spend_on_copies(old.subgraphs.values())
        subgraphs = {name: Cloner().graph(graph) for name, graph in old.subgraphs.items()}
        inputs = self._values(operands)
        node = self._new_node(old.domain, old.op_type, inputs, wanted, attributes, subgraphs)
        for new, original in zip(node.results, old.results, strict=False):
            new.is_vouched = original.is_vouched
        self.add([node], self.opset)
        return list(self.view(node).outputs)

    def add(self, nodes: Sequence[Node], written_in: int) -> list[Node]:
        """Add finished nodes in the form of some opset. Return them in the model's."""
        first = len(self.created)
        self.created += nodes  # so that they are discarded if an upgrade fails
        upgraded = [new for node in nodes for new in upgrade_node(node, written_in, self.opset)]
        self.created[first:] = upgraded
        for node in upgraded:
            node.provenance = self._provenance
            self._append(node)
            if (misfit := self.sweep.misfits.get(node)) is not None:
                what = f"its rewrite has an invalid {node.op_type}: {misfit}"
                if misfit.is_of_dtype:
                    self.require_opset(_next_version(node.op_type, self.opset))
                # A valid node's types always fit. Its sizes may not, as few schemas check those.
                raise InvalidNodeError(what) if misfit.is_of_shapes else FaultyRuleError(what)
        return upgraded

    # Checks at run time

    def assert_equal(self, left: Extent, right: Extent, why: str, fact: Hashable = None) -> None:
        """Stop the run unless two sizes are equal. `NodeView.is_checked` then knows the `fact`."""
        operands = [self.as_tensor(extent) for extent in (left, right)]
        if fact is not None:
            self.checked.add((self._graph, fact))
        if all(x.is_known for x in operands) and operands[0].as_int() == operands[1].as_int():
            return
        attributes = make_attributes({"message": f"{describe_node(self._origin)}: {why}"})
        node = self._new_node(*ASSERT_EQUAL, self._values(operands), [], attributes, {})
        self.created.append(node)
        self._append(node)

    def assert_true(self, condition: Tensor, why: str) -> None:
        self.assert_equal(condition.scalar().where(self.const(1), 0), 1, why)

    # Constants and vectors

    def const(self, data: Any, dtype: int = TensorProto.INT64) -> Tensor:
        return self._literal(constant_attributes(data, dtype))

    def _literal(self, attributes: Attributes) -> Tensor:
        key = ("Constant", attributes)
        if (node := self._find(key)) is None:
            node = self._shared[key] = self._new_node("", "Constant", [], [True], attributes, {})
            node.results[0].set_tensor(node.attr("value"))
            self.created.append(node)
            self._append(node)
        return Tensor(self, node.results[0])

    def table(self, array: Array, dtype: int) -> Tensor:
        """Return a constant that may be large, and then waits in a file like a weight."""
        tensor = TensorProto(data_type=dtype, dims=array.shape)
        data = np.ascontiguousarray(array, numpy_dtype(dtype)).reshape(-1).view(np.uint8).data
        self.sweep.model.file.weights.place(tensor, data)
        return self._literal(make_attributes({"value": tensor}))

    def reinterpreted(self, tensor: Tensor, dtype: int) -> Tensor:
        """Return integers as another type of their width. A constant is one again, unread."""
        if not tensor.is_literal:
            return tensor.cast(dtype)
        return self._same_bytes(tensor, dtype, tensor.sizes)

    def packed_bytes(self, tensor: Tensor, dims: Sequence[int]) -> Tensor:
        """Return a 4-bit constant's bytes, unread. As a parameter they have the same key."""
        return self._same_weight(tensor, TensorProto.UINT8, dims)

    def packed_words(self, tensor: Tensor, dims: Sequence[int]) -> Tensor:
        """Return a constant of bytes as uint16, unread. A parameter file still has the bytes."""
        words = self._same_weight(tensor, TensorProto.UINT16, dims)
        words.value.stored = tensor.value.tensor
        return words

    def reshaped(self, tensor: Tensor, dims: Sequence[int]) -> Tensor:
        """An inline constant is one again, which spares the compiler a copy of it."""
        source = tensor.source
        if not source.is_literal or source.may_be_parameter:
            return tensor.reshape(dims)
        return self._same_weight(source, source.dtype, dims)

    def _same_weight(self, tensor: Tensor, dtype: int, dims: Sequence[int]) -> Tensor:
        result = self._same_bytes(tensor, dtype, dims)
        result.value.name, result.value.is_weight = tensor.value.name, tensor.value.is_weight
        return result

    def _same_bytes(self, tensor: Tensor, dtype: int, dims: Sequence[int]) -> Tensor:
        assert tensor.value.tensor is not None
        copy = TensorProto()
        copy.CopyFrom(tensor.value.tensor)
        copy.data_type, copy.dims[:] = dtype, dims
        return self._literal(make_attributes({"value": copy}))

    def as_tensor(self, extent: Extent) -> Tensor:
        return extent if isinstance(extent, Tensor) else self.const(extent)

    def vector(self, extents: Sequence[Extent]) -> Tensor:
        if not any(isinstance(extent, Tensor) for extent in extents):
            return self.const(list(extents))
        parts = [e.unsqueeze(0) if isinstance(e, Tensor) else self.const([e]) for e in extents]
        return self.concat(parts, 0)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def arange(self, extent: Extent) -> Tensor:
        if isinstance(extent, int) and extent <= 64:
            return self.const(np.arange(extent))
        return self.op("Range", 0, extent, 1).vouched()

    def full(self, extents: Sequence[Extent], number: float, dtype: int) -> Tensor:
        return self.const(number, dtype).expand(extents) if extents else self.const(number, dtype)

    # Subgraphs

    def inline(
        self,
        graph: Graph,
        arguments: Sequence[Tensor] = (),
        wanted: Sequence[Tensor] | None = None,
        rename: Callable[[str], str] = str,
        captured: Mapping[Value, Tensor] | None = None,
    ) -> list[Tensor]:
        """Add a copy of a graph's nodes. Return its results, or the copies of `wanted` values.

        It reads the `captured` tensors in the place of those values of an outer graph.
        """
        self._spend_on_copies(g for node in graph.nodes for g in node.subgraphs.values())
        cloner = Cloner(rename)
        cloner.copies.update(zip(graph.inputs, (item.value for item in arguments), strict=False))
        cloner.copies.update({old: new.value for old, new in (captured or {}).items()})
        copies = [cloner.constant(value, self._graph) for value in graph.initializers]
        copies += [cloner.node(node, self._graph) for node in graph.nodes]
        self.created += copies
        for node in copies:
            self._append(node)
        originals = graph.outputs if wanted is None else [item.value for item in wanted]
        return self.tensors(cloner[value] for value in originals)

    def subgraph(
        self, argument_types: Sequence[ValueType], build: Callable[..., Sequence[Tensor]]
    ) -> Graph:
        """Return the graph of the nodes that `build` adds, given a Tensor for each argument."""
        graph = Graph("body", [self._fresh("argument") for _ in argument_types])
        self.sweep.set_arguments(graph, argument_types)
        outer = self._graph, self.nodes, self._earlier, self._shared
        self._graph, self.nodes, self._earlier, self._shared = graph, graph.nodes, {}, {}
        try:
            results: list[Value] = []
            for result in build(*self.tensors(graph.inputs)):
                # ONNX wants each result to have a node of its own in the graph.
                producer = result.value.producer
                is_own = producer is not None and producer.graph is graph
                is_new = result.value not in results
                results.append(result.value if is_own and is_new else self.copy(result).value)
            graph.set_outputs(results)
        finally:
            self._graph, self.nodes, self._earlier, self._shared = outer
        return graph

    def copy(self, tensor: Tensor) -> Tensor:
        """Return a new value, which no other use shares."""
        node = self._new_node("", "Identity", [tensor.value], [True], make_attributes({}), {})
        self.add([node], self.opset)
        return Tensor(self, node.results[0])

    def _find(self, key: NodeKey) -> Node | None:
        return self._shared.get(key) or self._earlier.get(key)

    def _values(self, operands: Sequence[Any]) -> list[Value | None]:
        values = [
            None if item is None else (item if isinstance(item, Tensor) else self.const(item)).value
            for item in operands
        ]
        while values and values[-1] is None:
            values.pop()
        return values

    def _fresh(self, hint: str) -> Value:
        return Value(f"{self._origin.name}/{hint}")

    def _new_node(
        self,
        domain: str,
        op_type: str,
        inputs: list[Value | None],
        wanted: Sequence[bool],
        attributes: Attributes,
        subgraphs: Mapping[str, Graph],
    ) -> Node:
        outputs = [self._fresh(op_type) if is_wanted else None for is_wanted in wanted]
        name, graphs = self._origin.name, subgraphs or NO_SUBGRAPHS
        node = Node(self._graph, domain, op_type, name, inputs, outputs, attributes, graphs)
        node.provenance = self._provenance
        return node

    def _append(self, node: Node) -> None:
        self.nodes.append(node)
        self.spend(1)
        self.sweep.visit(node)

    def _spend_on_copies(self, graphs: Iterable[Graph]) -> None:
        self.spend(sum(1 for graph in graphs for _ in graph.walk()))

    def spend(self, units: int) -> None:
        """Count work, in nodes. A decomposition does so itself before it builds a large table."""
        if not self.sweep.model.budget.spend(units, self._origin.name, self._floor):
            raise DeclinedError("its rewrite would be too large for a model of this size")


def _next_version(op_type: str, opset: int) -> int:
    """Return the opset of the operator's next version, which may take more types, or 0."""
    later = range(opset + 1, defs.onnx_opset_version() + 1)
    schemas = ((number, find_schema("", op_type, number)) for number in later)
    return next((number for number, s in schemas if s and s.since_version == number), 0)


@cache
def _first_opset(op_type: str) -> int:
    for opset in range(WRITTEN_OPSET, defs.onnx_opset_version() + 1):
        if find_schema("", op_type, opset) is not None:
            return opset
    raise FaultyRuleError(f"there is no operator {op_type}")
