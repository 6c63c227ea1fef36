"""The result types of one node without subgraphs.

onnx's schema checks the node and gives most types. Our own function for the operator, if there is
one, adds the sizes that are expressions, and wins where the two differ. What is then still
unranked goes to onnx-shape-inference.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from onnx_importer._infer import operators, ranks
from onnx_importer._infer.contents import Contents
from onnx_importer._infer.registry import ask_registry
from onnx_importer._infer.schemas import SchemaTypes
from onnx_importer._ir import sizes, types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Node
from onnx_importer._ir.operands import VALUE_OPERANDS
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.types import UNKNOWN, Dim, TensorType, ValueType
from onnx_importer._support.diagnostics import Report


class NodeTypes:
    """Works each distinct node out once, since real graphs repeat themselves."""

    def __init__(self, model: Model, contents: Contents, report: Report) -> None:
        self._report = report
        self._opsets = model.opsets
        self._contents = contents
        self._schemas = SchemaTypes(model, contents)
        self._answers: dict[Any, Sequence[ValueType]] = {}

    def infer(self, node: Node) -> Sequence[ValueType]:
        """Return a type for each result, or fewer if little is known. May raise MisfitError."""
        inputs, op_type, outputs = node.inputs, node.op_type, node.outputs
        key: list[Any] = [node.domain, op_type, self._opsets[""], node.attributes]
        key.append(len(outputs) if None not in outputs else tuple(v is None for v in outputs))
        key += [None if value is None else value.type for value in inputs]
        for index in VALUE_OPERANDS.get(op_type, ()):
            if index < len(inputs) and (value := inputs[index]) is not None:
                known = self._contents.of(value)
                key.append(known if known is None or isinstance(known, tuple) else known.tobytes())
        frozen = tuple(key)
        found = self._answers.get(frozen)
        if found is None:
            found = self._answers[frozen] = self._work_out(node)
        return found

    def _work_out(self, node: Node) -> list[ValueType]:
        ranks.check_operands(node)
        theirs = self._schemas.infer(node)
        ours = operators.infer(node, self._contents)
        if ours is not None and node.is_op("Einsum"):  # onnx does not broadcast its sizes
            theirs = [TensorType(types.innermost(known).dtype, None) for known in theirs]
        found = [_merge(*pair) for pair in zip_longest(ours or (), theirs, fillvalue=UNKNOWN)]
        if ours is None and not (found and types.is_ranked(found[0])):
            others = ask_registry(node, self._contents, self._opsets, self._report)
            found = [types.refine(*pair) for pair in zip_longest(found, others, fillvalue=UNKNOWN)]
        ranks.check_types(node, found)
        return list(map(_as_sizes, found))


def _merge(ours: ValueType, theirs: ValueType) -> ValueType:
    if not isinstance(ours, TensorType) or not isinstance(theirs, TensorType):
        return theirs if ours == UNKNOWN else ours
    dtype = ours.dtype or theirs.dtype
    return types.refine(TensorType(dtype, ours.shape), TensorType(dtype, theirs.shape))


def _as_sizes(value_type: ValueType) -> ValueType:
    """No size is negative when the node runs, and what follows may rely on that."""

    def clamped(dim: Dim) -> Dim:
        if isinstance(dim, Expression):
            return sizes.maximum(dim, 0)
        return dim if isinstance(dim, int) and 0 <= dim < 1 << 63 else None

    return types.with_dims(value_type, clamped)
