"""The result types of one node without subgraphs, from onnx's schema for it."""

from __future__ import annotations

from functools import partial
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, ValueInfoProto, defs
from onnx.shape_inference import InferenceError, infer_node_outputs, infer_shapes

from onnx_importer._graph import types
from onnx_importer._graph.operands import value_operands
from onnx_importer._graph.types import UNKNOWN, Shape, TensorType, ValueType, Wrapper
from onnx_importer._infer import contrib
from onnx_importer._infer.refinements import refinement
from onnx_importer._infer.values import Values
from onnx_importer._proto.graphs import attribute_value
from onnx_importer._proto.model_file import Model
from onnx_importer._proto.schemas import MICROSOFT, find_schema
from onnx_importer._tensors.arrays import from_array


class MisfitError(Exception):
    """The node's operands or attributes do not fit together."""


class NodeTypes:
    """Asks onnx once for each distinct node, since real graphs repeat themselves."""

    def __init__(self, model: Model, values: Values) -> None:
        self._model = model
        self._opsets = model.opsets
        self._values = values
        self._answers: dict[Any, list[ValueType]] = {}

    def infer(self, node: NodeProto) -> list[ValueType]:
        """Return a type for each result, or fewer if little is known."""
        if node.domain == MICROSOFT and node.op_type in contrib.MISTYPED and node.input:
            tensors = [types.innermost(self._model.type_of(name)) for name in node.input]
            return contrib.contrib_types(node, tensors, partial(self._as_standard, node))
        schema = find_schema(node.domain, node.op_type, self._opsets.get(node.domain, 0))
        if schema is None:
            return []
        inputs = node.input[:]
        operands = {name: self._model.type_of(name) for name in inputs if name}
        if node.op_type == "SequenceEmpty":
            dtype = attribute_value(node, "dtype", TensorProto.FLOAT)
            return [Wrapper("sequence", TensorType(dtype, None), empty=True)]
        if node.op_type in ("SequenceInsert", "Identity") and inputs[:1] != [""] and inputs:
            # onnx cannot tell an empty sequence from one of unknown shapes.
            first = operands[inputs[0]]
            if isinstance(first, Wrapper) and first.empty:
                return [Wrapper("sequence", operands[inputs[1]]) if any(inputs[1:2]) else first]
        if any(t == UNKNOWN for t in operands.values()):
            return self._despite_unknown_operands(node)
        if (
            node.op_type == "STFT"
            and len(shape := types.innermost(operands[inputs[0]]).shape or ()) == 2
        ):
            # ONNX Runtime takes a real signal without its last axis.
            operands[inputs[0]] = types.with_shape(operands[inputs[0]], (*shape, 1))
        results = self._ask_onnx(schema, node, operands)
        if not results:
            return results
        return [types.refine(results[0], refinement(node, self._model, self._values)), *results[1:]]

    def _as_standard(self, node: NodeProto, op_type: str, shapes: list[Shape]) -> Shape | None:
        schema = find_schema("", op_type, 19)
        assert schema is not None
        operands: dict[str, ValueType] = {
            f"x{i}": TensorType(TensorProto.FLOAT, shape) for i, shape in enumerate(shapes)
        }
        attributes = [item for item in node.attribute if item.name in schema.attributes]
        standard = NodeProto(op_type=op_type, input=operands, output=["y"], attribute=attributes)
        return types.innermost(self._ask_onnx(schema, standard, operands)[0]).shape

    def _despite_unknown_operands(self, node: NodeProto) -> list[ValueType]:
        if node.op_type == "Cast" and not node.domain:
            return [TensorType(attribute_value(node, "to", 0), None)]
        return []

    def _ask_onnx(
        self, schema: defs.OpSchema, node: NodeProto, operands: dict[str, ValueType]
    ) -> list[ValueType]:
        known = {name: self._values.exact(name) for name in value_operands(node)}
        data = {name: value for name, value in known.items() if value is not None}
        if node.op_type == "Pad":  # its axes may be int32, but onnx reads only int64 there
            data |= {name: data[name].astype("<i8") for name in node.input[3:] if name in data}
        key = (
            node.domain,
            node.op_type,
            tuple(attribute.SerializeToString() for attribute in node.attribute[:]),
            tuple((operands.get(n), data[n].tobytes() if n in data else None) for n in node.input),
            tuple(map(bool, node.output[:])),
        )
        if key not in self._answers:
            protos = {name: types.to_proto(operand) for name, operand in operands.items()}
            tensors = {name: from_array(value) for name, value in data.items()}
            try:
                found = self._call_onnx(schema, node, protos, tensors)
            except (InferenceError, onnx.checker.ValidationError, ValueError, IndexError) as error:
                if all(map(types.is_ranked, operands.values())):
                    raise MisfitError(str(error)) from error
                found = {}
            self._answers[key] = [
                types.from_proto(found[name], _AnyButGenerated()) if name in found else UNKNOWN
                for name in node.output
            ]
        return self._answers[key]

    def _call_onnx(
        self,
        schema: defs.OpSchema,
        node: NodeProto,
        operands: dict[str, TypeProto],
        data: dict[str, TensorProto],
    ) -> dict[str, TypeProto]:
        opsets = self._model.proto.opset_import[:]
        if schema.has_type_and_shape_inference_function:
            return infer_node_outputs(schema, node, operands, data, opset_imports=opsets)
        # onnx infers the others through their function bodies, but only inside a model.
        inputs = [ValueInfoProto(name=name, type=proto) for name, proto in operands.items()]
        graph = GraphProto(name="node", node=[node], input=inputs)
        model = ModelProto(ir_version=onnx.IR_VERSION, opset_import=opsets, graph=graph)
        return {value.name: value.type for value in infer_shapes(model).graph.value_info}


class _AnyButGenerated:
    """The dimension names that mean the same everywhere, unlike those that onnx makes up."""

    def __contains__(self, name: object) -> bool:
        return not str(name).startswith("unk__")
