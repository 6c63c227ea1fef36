"""Operands and results in a form that the lowerings cannot read."""

from __future__ import annotations

from onnx import defs

from onnx_importer._core.lowerings import find_lowering
from onnx_importer._core.model import Operator
from onnx_importer._core.operands import VALUE_OPERANDS
from onnx_importer._core.schemas import find_schema
from onnx_importer._legalize.rule import Rule, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value


def _may_omit(operator: Operator, opset: int) -> bool:
    schema = find_schema(*operator, opset)
    if schema is None:
        return find_lowering(*operator) is not None
    optional = defs.OpSchema.FormalParameterOption.Optional
    return any(item.option == optional for item in (*schema.inputs, *schema.outputs))


def _ends_in_omission(n: Site) -> bool:
    # A Loop needs both of its first operands to be listed.
    return n.op_type != "Loop" and "" in (*n.node.input[-1:], *n.node.output[-1:])


def _trim(n: Site) -> list[Value]:
    count = max((index + 1 for index, result in enumerate(n.outputs) if result), default=0)
    return n.again(results=count)


_trailing_omissions = Rule(
    _may_omit, "reject trailing omitted operands and results", _ends_in_omission, _trim
)


def _foldable(n: Site) -> list[int]:
    operands = ((index, n.input(index)) for index in VALUE_OPERANDS[n.op_type])
    return [
        i for i, value in operands if value and not value.is_literal and value.known is not None
    ]


@rejects(" ".join(VALUE_OPERANDS), "need its shape operands as literals", _foldable)
def _fold_operands(n: Site) -> list[Value]:
    inputs = n.inputs
    for index in _foldable(n):
        inputs[index] = inputs[index].like(inputs[index].known)
    return n.again(inputs)
