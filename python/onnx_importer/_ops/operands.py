"""Any node again, with its operands and results in a plainer form."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from onnx_importer._builder import Builder, Operation, Tensor
from onnx_importer._graph.operands import VALUE_OPERANDS
from onnx_importer._ops.decomposition import Edit, Results, decomposition, edit
from onnx_importer._tensors.arrays import from_array, to_array


@decomposition(since=1)
def trim_omissions(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    outputs = enumerate(b.node.outputs, 1)
    return b.again(
        *operands, results=max((n for n, item in outputs if item is not None), default=0)
    )


def computed_constants(node: Operation) -> dict[int, Tensor]:
    """Return the shapes, axes and bounds that are known but not literal, by position."""
    operands = ((index, node.optional(index)) for index in VALUE_OPERANDS[node.op_type])
    return {i: t for i, t in operands if t is not None and not t.is_literal and t.is_known}


@decomposition(" ".join(VALUE_OPERANDS), since=1)
def fold_operands(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    literals = {i: tensor.like(tensor.known) for i, tensor in computed_constants(b.node).items()}
    return b.again(*(literals.get(index, operand) for index, operand in enumerate(operands)))


def with_attributes(**values: Any) -> Edit:
    @edit()
    def set_attributes(_: Operation) -> dict[str, Any]:
        return values

    return set_attributes


@decomposition("ConstantOfShape")
def fill_then_cast(b: Builder, shape: Tensor, *, value: TensorProto) -> Tensor:
    signed = from_array(to_array(value).astype("int64"))
    return b.op("ConstantOfShape", shape, value=signed).cast(value.data_type)
