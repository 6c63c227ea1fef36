"""Merges the arithmetic on sizes that exporters repeat in every layer, which is slow to compile."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache

from onnx_importer._infer import Sweep
from onnx_importer._ir import types
from onnx_importer._ir.nodes import Graph, Node, Value

_ARITHMETIC = {
    "Add", "Cast", "Concat", "Div", "Gather", "Mul", "Reshape", "Slice", "Squeeze", "Sub",
    "Unsqueeze",
}  # fmt: skip


class SizeMerger:
    def __init__(self, sweep: Sweep, has_checks: bool) -> None:
        """Until the rules have added the checks that types rest on, no tensor may become unused."""
        self._has_checks, self._is_read = has_checks, cache(_is_read)
        self._contents = sweep.contents
        self._least_parameter = sweep.model.parameter_elements

    def merge(self, graph: Graph) -> None:
        """Give the uses of each repeated result to the first. The repeats stay, unused."""
        firsts: dict[Hashable, Value] = {}
        derived: set[Value | None] = set()  # from a Shape, and constants
        for node in graph.nodes:
            if node.subgraphs:
                for subgraph in node.subgraphs.values():
                    self.merge(subgraph)
            key = self._key(node, derived)
            if key is not None and (result := node.output(0)) is not None:
                derived.add(result)
                first = firsts.setdefault((key, node.op_type, node.attributes, result.type), result)
                if first is not result and result.uses and graph not in result.uses:
                    result.replace_uses(first)

    def _key(self, node: Node, derived: set[Value | None]) -> Hashable | None:
        """Return what decides the node's result, besides its operator and its attributes."""
        if node.domain:
            return None
        if node.op_type == "Shape" and (operand := node.input(0)) is not None:
            # A check reads the operand itself, whatever its type says.
            is_own = node.results[0].is_vouched or not (self._has_checks or self._is_read(operand))
            shape = None if is_own else types.innermost(operand.type).shape
            return shape if shape is not None and None not in shape else operand
        if node.op_type in _ARITHMETIC and not derived.isdisjoint(node.inputs):
            keys = tuple([v if v in derived else self._constant(v) for v in node.inputs])
            return None if None in keys else keys
        return None

    def _constant(self, value: Value | None) -> Hashable | None:
        if value is None or value.tensor is None:
            return None
        entries, least = self._contents.vector(value), self._least_parameter
        if entries is None or (value.is_weight and least is not None and len(entries) >= least):
            return None
        return value.type, entries


def _is_read(value: Value) -> bool:
    """Tell whether it has a use beyond its sizes."""
    return any(isinstance(use, Graph) or not use.is_op("Shape", "Size") for use in value.uses)
