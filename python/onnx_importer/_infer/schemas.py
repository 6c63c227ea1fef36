"""The result types of one node, from onnx's schema for it."""

from __future__ import annotations

from functools import cache
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, TensorProto, TypeProto, ValueInfoProto, defs, helper
from onnx.shape_inference import InferenceError, infer_node_outputs, infer_shapes

from onnx_importer._infer.contents import Contents
from onnx_importer._ir import sizes, types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Node
from onnx_importer._ir.operands import VALUE_OPERANDS
from onnx_importer._ir.proto.schemas import find_schema
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._ir.to_proto import node_to_proto, placeholders
from onnx_importer._ir.types import UNKNOWN, Dim, ValueType, Wrapper
from onnx_importer._support.errors import one_line


class MisfitError(Exception):
    """The node's operands or attributes do not fit together."""

    def __init__(self, error: Exception) -> None:
        reason = one_line(error)
        super().__init__(reason.removeprefix("[ShapeInferenceError] "))
        self.is_of_shapes = isinstance(error, InferenceError) and "[TypeInf" not in reason
        self.is_of_dtype = "unsupported type" in reason


class SizeNames:
    """Plain names for expressions, in their order of appearance, for tools that take no others."""

    def __init__(self) -> None:
        self._names: dict[Expression, str] = {}
        self._sizes: dict[str, Expression] = {}

    def name_of(self, size: Expression) -> str:
        name = self._names.setdefault(size, f"s{len(self._names)}")
        self._sizes[name] = size
        return name

    def size_named(self, name: str | None) -> Expression | None:
        return self._sizes.get(name or "")


_stand_in = cache(sizes.symbol)


class SchemaTypes:
    """Asks onnx once for all the nodes that differ only in their symbols."""

    def __init__(self, model: Model, contents: Contents) -> None:
        self._opsets = model.opsets
        self._contents = contents
        self._answers: dict[Any, list[ValueType]] = {}

    def infer(self, node: Node) -> list[ValueType]:
        schema = find_schema(node.domain, node.op_type, self._opsets.get(node.domain, 0))
        operands = [None if value is None else value.type for value in node.inputs]
        if schema is None or UNKNOWN in operands:
            return []
        first = operands[0] if operands else None
        if node.is_op("SequenceInsert") and isinstance(first, Wrapper) and first.empty:
            return []  # onnx cannot tell an empty sequence from one of unknown shapes
        if node.is_op("STFT") and first and len(shape := types.innermost(first).shape or ()) == 2:
            # ONNX Runtime takes a real signal without its last axis.
            operands[0] = types.with_shape(first, (*shape, 1))

        names = SizeNames()

        def disguised(dim: Dim) -> Dim:
            return _stand_in(names.name_of(dim)) if isinstance(dim, Expression) else dim

        def revealed(dim: Dim) -> Dim:
            return names.size_named(dim.label) if isinstance(dim, Expression) else dim

        plain = [None if item is None else types.with_dims(item, disguised) for item in operands]
        data = self._known_operands(node)
        key = (
            (node.domain, node.op_type, self._opsets[""], node.attributes),
            (*plain, *(value is None for value in node.outputs)),
            tuple((index, array.tobytes()) for index, array in data.items()),
        )
        if key not in self._answers:
            self._answers[key] = self._ask_onnx(schema, node, plain, data)
        return [types.with_dims(result, revealed) for result in self._answers[key]]

    def _known_operands(self, node: Node) -> dict[int, Array]:
        data = {}
        for index in () if node.domain else VALUE_OPERANDS.get(node.op_type, ()):
            value = node.input(index)
            if value is not None and (array := self._contents.array(value)) is not None:
                data[index] = array
        if node.op_type == "Pad" and 3 in data:  # its axes may be int32, but onnx reads only int64
            data[3] = data[3].astype("<i8")
        if node.op_type == "Range":  # ONNX Runtime also takes vectors of one element
            return {i: array.reshape(()) if array.size == 1 else array for i, array in data.items()}
        return data

    def _ask_onnx(
        self,
        schema: defs.OpSchema,
        node: Node,
        operands: list[ValueType | None],
        data: dict[int, Array],
    ) -> list[ValueType]:
        inputs, outputs = placeholders("x", operands), placeholders("y", node.outputs)
        proto = node_to_proto(node, inputs, outputs)
        proto.ClearField("name")
        typed = {
            name: types.to_proto(operand, lambda size: size.label or "")
            for name, operand in zip(inputs, operands, strict=True)
            if operand is not None
        }
        tensors = {inputs[index]: from_array(array) for index, array in data.items()}
        try:
            found = self._call(schema, proto, typed, tensors)
        except (InferenceError, onnx.checker.ValidationError, ValueError, IndexError) as error:
            if all(operand is None or types.is_ranked(operand) for operand in operands):
                raise MisfitError(error) from error
            return []

        def size_named(name: str) -> Dim:
            return None if name.startswith("unk__") else _stand_in(name)

        return [types.from_proto(found[y], size_named) if y in found else UNKNOWN for y in outputs]

    def _call(
        self,
        schema: defs.OpSchema,
        node: onnx.NodeProto,
        operands: dict[str, TypeProto],
        data: dict[str, TensorProto],
    ) -> dict[str, TypeProto]:
        opsets = [helper.make_opsetid(*entry) for entry in self._opsets.items()]
        if schema.has_type_and_shape_inference_function:
            return infer_node_outputs(schema, node, operands, data, opset_imports=opsets)
        # onnx infers the others through their function bodies, but only inside a model.
        inputs = [ValueInfoProto(name=name, type=proto) for name, proto in operands.items()]
        graph = GraphProto(name="node", node=[node], input=inputs)
        model = ModelProto(ir_version=onnx.IR_VERSION, opset_import=opsets, graph=graph)
        return {value.name: value.type for value in infer_shapes(model).graph.value_info}
