"""Matrix products and determinants."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Tensor, product
from onnx_importer._ops.decomposition import decomposition
from onnx_importer._ops.formulas.quantization import by_row, integer_product, quantize
from onnx_importer._ops.formulas.rows import by_row_count
from onnx_importer._ops.loop.parts import counted_loop

_MAX_UNROLLED_ORDER = 4
_PAGE_FLOATS = 1024
_CACHED_FLOATS = 1 << 20


@decomposition("MatMul")
def vector_as_matrix(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    if left.rank == 1:
        return (left.unsqueeze(0) @ right).squeeze(-2)
    return (left @ right.unsqueeze(1)).squeeze(-1)


@decomposition("MatMul")
def multiply_and_sum(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    if min(left.rank, right.rank) < 2:
        raise DeclinedError("an operand is a vector")
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).reduce("Sum", [-2], keep=False)


@decomposition("MatMul")
def one_row_apart(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    """Branch to a product of static shape if there is one row, as in a step of generation."""
    outer, (depth, width) = left.extents()[:-1], right.sizes
    count = b.as_tensor(product(outer))
    rows = left.reshape([count, depth])

    def one_row() -> Tensor:
        row = rows.reshape([1, depth])
        return row @ right if right.is_computed else _in_bands(b, row, right)

    result = by_row_count(b, count, one_row, lambda: rows @ right)
    return result.reshape([*outer, width])


def _in_bands(b: Builder, row: Tensor, matrix: Tensor) -> Tensor:
    """A plain product walks down the columns. In bands of rows, it reads in the order of memory."""
    depth, width = matrix.sizes
    # Rows that lie whole pages apart compete for one set of the CPU's cache, which holds 8.
    height = 12 if width % _PAGE_FLOATS and not depth % 12 else 8
    if depth % height:
        return row @ matrix
    bands = depth // height
    sums = row.reshape([bands, 1, height]) @ matrix.reshape([bands, height, width])
    if bands * width > _CACHED_FLOATS:
        return _in_bands(b, b.full([1, bands], 1, row.dtype), sums.reshape([bands, width]))
    return sums.reduce("Sum", [0], keep=False)


@decomposition("MatMulInteger")
def centred_product(
    b: Builder, left: Tensor, right: Tensor, left_zero: Tensor | None, right_zero: Tensor | None
) -> Tensor:
    return integer_product(left, right, left_zero, right_zero)


@decomposition("Gemm")
def bias_apart(
    b: Builder, left: Tensor, right: Tensor, bias: Tensor | None, *, beta: float, **attributes: Any
) -> Tensor:
    if bias is None:
        raise DeclinedError("it has no bias")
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
    """Eliminate with partial pivoting, one column in each step."""
    order, matrix = x.extent(-1), x.widened()
    rows = b.arange(order).unsqueeze(1)

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        matrix, result = state
        sizes = (rows < index).where(-1, matrix.take(index.unsqueeze(0), -1).apply("Abs"))
        best = sizes.apply("ArgMax", axis=matrix.rank - 2)
        pivot_row = rows.equals(best).where(matrix, 0).reduce("Sum", [-2]).vouched()
        swapped = rows.equals(best).where(matrix.take(index.unsqueeze(0), -2), matrix)
        pivot = pivot_row.take(index.unsqueeze(0), -1)
        factors = swapped.take(index.unsqueeze(0), -1) / pivot.equals(0).where(1, pivot)
        return [swapped - factors * pivot_row, result * best.equals(index).where(pivot, -pivot)]

    state = [matrix, b.full([*x.extents()[:-2], 1, 1], 1, matrix.dtype)]
    if isinstance(order, int) and order <= _MAX_UNROLLED_ORDER:
        for index in range(order):
            state = step(b.const(index), state)
    else:
        state = counted_loop(b, order, state, [item.type for item in state], step)
    return state[1].squeeze(-2, -1).cast(x.dtype)
