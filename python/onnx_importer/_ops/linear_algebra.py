"""Matrix products and determinants."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._ops.decomposition import decomposition
from onnx_importer._ops.formulas.quantization import by_row, integer_product, quantize

_MAX_UNROLLED_ORDER = 64


@decomposition("MatMul")
def vector_as_matrix(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    if left.rank == 1:
        return (left.unsqueeze(0) @ right).squeeze(-2)
    return (left @ right.unsqueeze(1)).squeeze(-1)


@decomposition("MatMulInteger")
def in_int32(
    b: Builder, left: Tensor, right: Tensor, left_zero: Tensor | None, right_zero: Tensor | None
) -> Tensor:
    return integer_product(left, right, left_zero, right_zero)


@decomposition("Gemm")
def bias_apart(
    b: Builder, left: Tensor, right: Tensor, bias: Tensor, *, beta: float, **attributes: Any
) -> Tensor:
    result: Tensor = b.again(left, right, beta=None)[0]
    return result + (bias if beta == 1 else bias * beta) if beta else result


@decomposition("QLinearMatMul")
def quantized_product(
    b: Builder,
    left: Tensor,
    left_scale: Tensor,
    left_zero_point: Tensor,
    right: Tensor,
    right_scale: Tensor,
    right_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
) -> Tensor:
    sums = integer_product(left, right, left_zero_point, right_zero_point).cast(T.FLOAT)
    real = sums * (by_row(left_scale).cast(T.FLOAT) * right_scale.cast(T.FLOAT))
    return quantize(real, by_row(y_scale).cast(T.FLOAT), by_row(y_zero_point), y_zero_point.dtype)


@decomposition("Det")
def by_elimination(b: Builder, x: Tensor) -> Tensor:
    """Eliminate with partial pivoting, one row and column at a time."""
    order = x.size(-1)
    if not 0 < order <= _MAX_UNROLLED_ORDER:
        raise DeclinedError(f"Det is supported for 1 to {_MAX_UNROLLED_ORDER} rows, not {order}")
    matrix = x.widened()
    result = matrix.like(1)
    for size in range(order, 1, -1):
        best = matrix.slice(-1, 0, 1).apply("Abs").apply("ArgMax", axis=matrix.rank - 2)
        is_best = b.arange(size).unsqueeze(1).equals(best)
        pivot_row = is_best.where(matrix, 0).reduce("Sum", [-2])
        rest = is_best.where(matrix.slice(-2, 0, 1), matrix).slice(-2, 1)
        pivot = pivot_row.slice(-1, 0, 1)
        result *= best.equals(0).where(pivot, -pivot)
        factors = rest.slice(-1, 0, 1) / pivot.equals(0).where(1, pivot)
        matrix = rest.slice(-1, 1) - factors * pivot_row.slice(-1, 1)
    return (result * matrix).squeeze(-2, -1).cast(x.dtype)
