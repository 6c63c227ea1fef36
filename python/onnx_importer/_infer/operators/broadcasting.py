"""Operators whose operands broadcast. onnx knows the result only where two symbols are equal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import zip_longest

from onnx_importer._infer.operators.operands import Operands, Transfer, UnknownError
from onnx_importer._ir import sizes
from onnx_importer._ir.equations import parse_equation
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.types import Dim, Shape

ELEMENTWISE = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual
    Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor"""


def broadcast(shapes: Iterable[Shape]) -> Shape:
    """Namesakes give the first one's size, and a rewrite has the module check that."""
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(map(_broadcast_column, columns))[::-1]


def common_by_name(column: Sequence[Dim]) -> Expression | None:
    known = [dim for dim in column if dim is not None]
    return sizes.common_by_name(known) if len(known) == len(column) else None


def _broadcast_column(column: Sequence[Dim]) -> Dim:
    common = common_by_name(column)
    return reduce(_broadcast_dim, column) if common is None else common


def _broadcast_dim(a: Dim, b: Dim) -> Dim:
    if a is not None and b is not None:
        return sizes.broadcast(a, b)
    return next((dim for dim in (a, b) if isinstance(dim, int) and dim != 1), None)


def matrix_product(a: Shape, b: Shape) -> Shape:
    return (*broadcast([a[:-2], b[:-2]]), *a[-2:-1], *b[1:][-1:])


def _elementwise(x: Operands) -> Shape:
    if x.attr("broadcast") is not None:  # before opset 7, the second operand had an axis
        raise UnknownError
    return broadcast(map(x.shape, range(len(x))))


def _einsum(x: Operands) -> Shape:
    shapes = list(map(x.shape, range(len(x))))
    try:
        inputs, output = parse_equation(x.attr("equation", ""), list(map(len, shapes)))
    except ValueError as error:
        raise UnknownError from error
    labelled = [
        pair for term in zip(inputs, shapes, strict=True) for pair in zip(*term, strict=True)
    ]
    return tuple(broadcast((n,) for own, n in labelled if own == label)[0] for label in output)


TABLE: dict[str, Transfer] = {
    **dict.fromkeys((*ELEMENTWISE.split(), "PRelu"), _elementwise),
    "Einsum": _einsum,
    "Expand": lambda x: broadcast([x.shape(0), x.vector(1)]),
    "MatMul": lambda x: matrix_product(x.shape(0), x.shape(1)),
    "MatMulInteger": lambda x: matrix_product(x.shape(0), x.shape(1)),
    "QLinearMatMul": lambda x: matrix_product(x.shape(0), x.shape(3)),
}
