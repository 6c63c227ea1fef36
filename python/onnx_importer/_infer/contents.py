"""Computes what small values hold, on demand, and keeps it in `Value.contents`.

A scalar or vector of int64, int32 or bool is a Vector, of which only some entries may be known.
Any other value is an array if all of it is known, and else None.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from onnx import TensorProto

from onnx_importer._infer import evaluation, vectors
from onnx_importer._infer.vectors import Vector
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import NOT_COMPUTED, Node, Value, describe_node
from onnx_importer._ir.tensors.arrays import Array, numpy_dtype, to_array
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import one_line
from onnx_importer._support.thresholds import MAX_FOLDED_ELEMENTS

Known: TypeAlias = Vector | Array | None
_NO_ENTRIES = types.TensorType(TensorProto.INT64, (0,))


class Contents:
    def __init__(self, model: Model, reads_shapes: bool, report: Report) -> None:
        self._report = report
        self._model = model
        self._reads_shapes = reads_shapes
        # Equal Constant nodes share one tensor. Holding it keeps its id from being used again.
        self._literals: dict[int, tuple[TensorProto, Known]] = {}
        self._vectors: dict[tuple[object, ...], Vector | None] = {}
        self._small_types: dict[types.ValueType, bool] = {}

    def vector(self, value: Value) -> Vector | None:
        known = self.of(value)
        return known if isinstance(known, tuple) else None

    def array(self, value: Value) -> Array | None:
        """Return the contents, if all of them are known."""
        known = self.of(value)
        if not isinstance(known, tuple):
            return known
        if not all(isinstance(entry, int) for entry in known):
            return None
        dtype, shape = types.innermost(value.type)
        return np.array(known, numpy_dtype(dtype)).reshape(-1 if shape else ())

    def of(self, value: Value) -> Known:
        if value.contents is NOT_COMPUTED:
            pending = [value]
            while pending:  # not recursive: chains can be of any length
                pending += self._settle(pending.pop())
        known: Known = value.contents
        return known

    def _settle(self, value: Value) -> Sequence[Value]:
        """Compute the value's contents, or else return it, followed by what it waits for."""
        node = value.producer
        if value.contents is not NOT_COMPUTED:
            return ()
        if value.tensor is not None:
            value.contents = self._literal(value.tensor)
        elif value.type == _NO_ENTRIES:
            value.contents = ()
        elif node is None or node.domain or node.subgraphs or not self._is_small(value, node):
            value.contents = None
        else:
            read = _read_by(node)
            for operand in read:
                if operand.contents is NOT_COMPUTED and operand.tensor is not None:
                    operand.contents = self._literal(operand.tensor)
            if missing := [operand for operand in read if operand.contents is NOT_COMPUTED]:
                return [value, *missing]
            value.contents = self._compute(value, node, read)
        return ()

    def _is_small(self, value: Value, node: Node) -> bool:
        if (is_small := self._small_types.get(value.type)) is None:
            shape = types.static_shape(value.type)
            is_small = shape is not None and math.prod(shape) <= MAX_FOLDED_ELEMENTS
            self._small_types[value.type] = is_small
        # NonZero's size is unknown in advance, but its operand bounds it.
        return is_small or node.op_type == "NonZero"

    def _literal(self, tensor: TensorProto) -> Known:
        if id(tensor) not in self._literals:
            small = self._model.file.weights.resident(tensor)
            known = None
            if small is not None and tensor.data_type != TensorProto.STRING:
                known = _from_array(to_array(small), tensor.data_type)
            self._literals[id(tensor)] = tensor, known
        return self._literals[id(tensor)][1]

    def _compute(self, value: Value, node: Node, read: list[Value]) -> Known:
        if node.op_type in ("Shape", "Size"):
            operand = node.input(0)
            shape = None if operand is None else types.innermost(operand.type).shape
            is_known = shape is not None and self._reads_shapes
            return vectors.of_shape(node, shape or ()) if is_known else None
        if len(read) != len(node.inputs) or not all(type(v.contents) is tuple for v in read):
            result = vectors.compute(node, value)
        else:
            key = (node.op_type, node.attributes, value.type, *[v.contents for v in read])
            if (result := self._vectors.get(key)) is None:
                result = self._vectors[key] = vectors.compute(node, value)
        return self._evaluate(value, node) if result is None else result

    def _evaluate(self, value: Value, node: Node) -> Known:
        expected, read = types.innermost(value.type), _read_by(node)
        arrays = {operand: array for operand in read if (array := self.array(operand)) is not None}
        if len(arrays) < len(set(read)) or not evaluation.is_cheap(node, value, arrays):
            return None
        if expected.dtype not in DTYPES or expected.dtype == TensorProto.STRING:
            return None
        if not self._model.budget.spend_on_fold():
            return None
        try:
            array = evaluation.evaluate(node, value, [arrays[v] for v in read], self._model.opsets)
        except Exception as error:  # what the evaluator cannot do stays in the graph
            message = f"did not fold {describe_node(node)}: {one_line(error)}"
            self._report.note(message, code="not-inferred", nodes=[node.name])
            return None
        fits = not types.contradicts(expected, types.TensorType(0, array.shape))
        is_usable = fits and array.size <= MAX_FOLDED_ELEMENTS
        return _from_array(array, expected.dtype) if is_usable else None


def _from_array(array: Array, dtype: int) -> Known:
    if dtype in vectors.RANGES and array.ndim <= 1:
        return tuple(array.astype(np.int64).reshape(-1).tolist())
    return array


def _read_by(node: Node) -> list[Value]:
    """Return the operands whose contents matter, and not only their types."""
    if node.op_type in ("Shape", "Size"):
        return []
    operands = node.inputs[:1] if node.op_type == "CastLike" else node.inputs
    return [value for value in operands if value is not None]
