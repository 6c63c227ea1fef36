"""Operands and results in a form that the lowerings cannot read."""

from __future__ import annotations

from onnx import defs

from onnx_importer._graph.operands import VALUE_OPERANDS
from onnx_importer._legalize.rule import Rule, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value
from onnx_importer._lowerings.table import find_lowering
from onnx_importer._proto.model_file import Operator
from onnx_importer._proto.schemas import find_schema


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


# These take any run-time shape, and torch-mlir sees through plain shape arithmetic itself.
_TAKE_ANY_OPERAND = ("ConstantOfShape", "Expand", "If", "Range", "Reshape", "Tile")
_PLAIN = ("Cast", "Concat", "Gather", "Identity", "Slice", "Squeeze", "Unsqueeze")
_MAX_PLAIN_VALUES = 64


def _foldable(n: Site) -> list[int]:
    operands = ((index, n.input(index)) for index in VALUE_OPERANDS[n.op_type])
    return [
        i for i, value in operands if value and not value.is_literal and value.known is not None
    ]


def _is_plain(n: Site, value: Value) -> bool:
    pending = [value]
    for _ in range(_MAX_PLAIN_VALUES):
        if not pending:
            return True
        node = pending.pop().producer
        if node is not None and node.op_type in _PLAIN:
            pending += (n.value(name) for name in node.input if name)
        elif node is not None and node.op_type not in ("Constant", "Shape"):
            return False
    return False


def _needs_folding(n: Site) -> bool:
    takes_any = n.op_type in _TAKE_ANY_OPERAND
    return any(not (takes_any and _is_plain(n, n.input(index))) for index in _foldable(n))


def _fold(n: Site) -> list[Value]:
    inputs = n.inputs
    for index in _foldable(n):
        inputs[index] = inputs[index].like(inputs[index].known)
    return n.again(inputs)


_OPERATORS = " ".join(VALUE_OPERANDS)
_computed_operands = rejects(_OPERATORS, "need literal shapes and axes", _needs_folding)(_fold)
FOLD_EVERY_SHAPE = rejects(_OPERATORS, "were to see the fixed sizes as literals", _foldable)(_fold)
