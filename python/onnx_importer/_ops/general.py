"""Rules for any operator: plainer operands, a newer opset, and results that need no computing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto as T
from onnx import defs

from onnx_importer._backends.support import find_lowering
from onnx_importer._ir.nodes import Operator
from onnx_importer._ir.operands import REDUCTIONS, VALUE_OPERANDS
from onnx_importer._ir.proto.schemas import find_schema
from onnx_importer._ir.tensors.arrays import numpy_dtype
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import TensorType
from onnx_importer._ops.matmul import gemm_bias_apart
from onnx_importer._rewrite import Builder, DeclinedError, NeedsOpsetError, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, form, untyped
from onnx_importer._rewrite.promotion import promotion
from onnx_importer._rewrite.rules import Results, canonicalization, decomposition

# These take any run-time shape, and torch-mlir sees through plain shape arithmetic itself.
_TAKE_ANY_OPERAND = ("ConstantOfShape", "Expand", "If", "Range", "Reshape", "Tile")
_PLAIN = ("Cast", "Concat", "Gather", "Identity", "Slice", "Squeeze", "Unsqueeze")
_MAX_PLAIN_VALUES = 64


def _is_too_old(operator: Operator, opsets: Mapping[str, int]) -> bool:
    lowering = find_lowering(*operator)
    return lowering is not None and opsets[""] < lowering.min_opset


@canonicalization(
    only_if=_is_too_old, since=1, keeps_node=True, fails="the opset is too old to lower"
)
def old_opset(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    lowering = find_lowering(*b.node.node.operator)
    assert lowering is not None
    raise NeedsOpsetError(lowering.min_opset)


def _may_omit(operator: Operator, opsets: Mapping[str, int]) -> bool:
    schema = find_schema(*operator, opsets.get(operator[0], 0))
    if find_lowering(*operator) is None or operator == ("", "Loop"):  # which lists both or fails
        return False
    optional = defs.OpSchema.FormalParameterOption.Optional
    return schema is None or any(x.option == optional for x in (*schema.inputs, *schema.outputs))


@canonicalization(
    only_if=_may_omit,
    when=lambda n: None in n.node.inputs[-1:] or None in n.node.outputs[-1:],
    since=1,
    fails="a last operand or result cannot be an omitted one",
)
def trailing_omission(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    outputs = enumerate(b.node.outputs, 1)
    return b.same_op(
        *operands, results=max((n for n, item in outputs if item is not None), default=0)
    )


def _computed_constants(node: NodeView) -> dict[int, Tensor]:
    """Return the shapes, axes and bounds that are known but not literal, by position."""
    operands = ((index, node.optional(index)) for index in VALUE_OPERANDS[node.op_type])
    return {i: t for i, t in operands if t is not None and not t.is_literal and t.is_known}


def _has_computed_operand(n: NodeView) -> bool:
    computed = _computed_constants(n).values()
    return not all(n.op_type in _TAKE_ANY_OPERAND and _is_plain(item) for item in computed)


def _is_plain(tensor: Tensor) -> bool:
    pending = [tensor.value]
    for _ in range(_MAX_PLAIN_VALUES):
        if not pending:
            return True
        node = pending.pop().producer
        if node is not None and node.op_type in _PLAIN:
            pending += (value for value in node.inputs if value is not None)
        elif node is not None and node.op_type not in ("Constant", "Shape"):
            return False
    return False


@canonicalization(
    *VALUE_OPERANDS,
    when=_has_computed_operand,
    fails="shapes, axes and bounds must be literals",
    since=1,
)
def computed_operand(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    literals = {i: tensor.like(tensor.known) for i, tensor in _computed_constants(b.node).items()}
    return b.same_op(*(literals.get(index, operand) for index, operand in enumerate(operands)))


def is_empty(tensor: Tensor) -> bool:
    return isinstance(tensor.type, TensorType) and 0 in (tensor.type.shape or ())


def _filled(b: Builder, result: Tensor, number: float) -> Tensor:
    """Each dynamic size must be one that an operand has."""
    known = {
        size: (operand, axis)
        for operand in b.node.operands
        for axis, size in enumerate(operand.shape)
    }
    if not all(isinstance(size, int) or size in known for size in result.shape):
        raise DeclinedError("its result has a size that no operand has")
    if result.is_static and is_empty(result):
        alike = [x for x in b.node.operands if x.type == result.type]  # TOSA has no empty literal
        return alike[0] if alike else result.like(np.zeros(result.sizes))
    extents = [n if isinstance(n, int) else known[n][0].extent(known[n][1]) for n in result.shape]
    return b.full(extents, number, result.dtype)


def _meets_nothing(n: NodeView) -> bool:
    if n.op_type == "Gather":
        return is_empty(n.y) and n.operand(1).rank > 1
    if n.op_type == "Slice":
        return is_empty(n.y) and n.y.is_static
    factors = n.operands[: 2 if "MatMul" in n.op_type or n.op_type == "Gemm" else 1]
    return any(map(is_empty, (*factors, n.y)))


@canonicalization(
    op.Gather,
    op.Gemm,
    op.MatMul,
    op.MatMulInteger,
    op.Slice,
    *REDUCTIONS,
    when=_meets_nothing,
    fails="an operand cannot be empty",
)
def sum_of_nothing(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    """A reduction or a product of no elements gives its operation's neutral element."""
    if b.node.op_type == "Gemm" and b.node.has(2):
        return gemm_bias_apart.apply(b)
    y, kind = b.node.y, b.node.op_type.removeprefix("Reduce")
    low, high = (-math.inf, math.inf) if DTYPES[y.dtype].is_float else (0, 1)
    if DTYPES[y.dtype].is_integer and y.dtype != T.BOOL:
        low, high = np.iinfo(numpy_dtype(y.dtype)).min, np.iinfo(numpy_dtype(y.dtype)).max
    neutral = {"Prod": 1, "Min": high, **dict.fromkeys(("Max", "LogSum", "LogSumExp"), low)}
    return _filled(b, y, neutral.get(kind, 0))


def _has_known_results(n: NodeView) -> bool:
    return not n.node.subgraphs and all(is_empty(y) or _may_be_literal(y) for y in n.results)


def _may_be_literal(y: Tensor) -> bool:
    """A float may follow from a parameter. A literal that is returned is taken as signed."""
    if not isinstance(y.type, TensorType) or not DTYPES[y.dtype].is_integer:
        return False
    return y.is_known and not (None in y.users and DTYPES[y.dtype].name.startswith("uint"))


@decomposition(when=_has_known_results)
def known_as_constant(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return [
        None if y is None else _filled(b, y, 0) if is_empty(y) else y.like(y.known)
        for y in b.node.outputs
    ]


# With sizes that the user has fixed.
fold_shapes = replace(
    computed_operand, id="fold-shapes", when=lambda n: bool(_computed_constants(n)), fails=""
)
FORMS = [form(op.Identity, op.Shape, op.Size, typed_by=untyped, start=ANY, end=ANY)]
RULES = [
    fold_shapes,
    old_opset,
    trailing_omission,
    computed_operand,
    sum_of_nothing,
    known_as_constant,
    promotion,
]
