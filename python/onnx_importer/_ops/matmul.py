"""Matrix products and determinants."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from onnx import TensorProto as T

from onnx_importer._ir import sizes
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ops.formulas.quantization import (
    BYTE_RANGES,
    by_row,
    centred,
    integer_product,
    quantize,
)
from onnx_importer._ops.long_sums import is_deep_product
from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition
from onnx_importer._rewrite.view import is_float, is_integer

_EXACT_IN_FLOAT = 1 << 24
_MAX_RUNS = 64

_MAX_UNROLLED_ORDER = 4


@decomposition(op.MatMul, when=lambda n: (n.x.rank == 1) != (n.operand(1).rank == 1))
def matmul_of_matrices(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    if left.rank == 1:
        return (left.unsqueeze(0) @ right).squeeze(-2)
    return (left @ right.unsqueeze(1)).squeeze(-1)


@decomposition(op.MatMul, when=is_integer)
def matmul_as_sum(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    if min(left.rank, right.rank) < 2:
        raise DeclinedError("an operand is a vector")
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).reduce("Sum", [-2], keep=False)


@decomposition(op.MatMulInteger)
def matmul_integer_as_matmul(
    b: Builder, left: Tensor, right: Tensor, left_zero: Tensor | None, right_zero: Tensor | None
) -> Tensor:
    """With a device, in floats, which a CPU multiplies several times as fast as wide integers."""
    runs = [] if b.device is None else _exact_runs(left, right, left_zero, right_zero)
    dtype = T.FLOAT if runs else T.INT32
    left = centred(left, None if left_zero is None else by_row(left_zero), dtype)
    right = centred(right, right_zero, dtype)
    if len(runs) <= 1:
        return (left @ right).cast(T.INT32)
    axis = max(right.rank - 2, 0)
    sums = [(left.slice(-1, *run) @ right.slice(axis, *run)).cast(T.INT32) for run in runs]
    return sum(sums[1:], sums[0])


def _exact_runs(
    a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None
) -> list[tuple[int, int]]:
    """Split the summed axis into runs whose sums a float holds exactly, or return none."""
    depth = b.shape[max(b.rank - 2, 0)]
    if not isinstance(depth, int) or not depth or not {a.dtype, b.dtype} <= BYTE_RANGES.keys():
        return []
    count = -(-depth // (_EXACT_IN_FLOAT // (_magnitude(a, a_zero) * _magnitude(b, b_zero))))
    bounds = [depth * index // count for index in range(count + 1)] if count <= _MAX_RUNS else []
    return list(pairwise(bounds))


def _magnitude(value: Tensor, zero: Tensor | None) -> int:
    low, high = BYTE_RANGES[value.dtype]
    zeros = [0] if zero is None else zero.ints() if zero.known is not None else [low, high]
    return max(high - min(zeros, default=0), max(zeros, default=0) - low)


def _is_exact_in_floats(n: NodeView) -> bool:
    left, right, *zero_points = (0, 1, 2, 3) if n.op_type == "MatMulInteger" else (0, 3, 2, 5)
    return bool(_exact_runs(n.operand(left), n.operand(right), *map(n.optional, zero_points)))


@decomposition(op.Gemm, when=lambda n: n.has(2))
def gemm_bias_apart(
    b: Builder, left: Tensor, right: Tensor, bias: Tensor, *, beta: float, **attributes: Any
) -> Tensor:
    if beta % 1 and not is_float(b.node):
        raise unsupported(b.node, f"beta = {beta} for integers")
    result: Tensor = b.same_op(left, right, beta=None)[0]
    return result + (bias if beta == 1 else bias * beta) if beta else result


@decomposition(op.QLinearMatMul)
def qlinear_matmul_as_integers(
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
    sums = integer_product(b, left, right, left_zero_point, right_zero_point).cast(T.FLOAT)
    real = sums * (by_row(left_scale).cast(T.FLOAT) * right_scale.cast(T.FLOAT))
    return quantize(real, by_row(y_scale).cast(T.FLOAT), by_row(y_zero_point), y_zero_point.dtype)


@decomposition(op.Det)
def det_by_elimination(b: Builder, x: Tensor) -> Tensor:
    """Eliminate with partial pivoting, one column in each step."""
    order, matrix = x.extent(-1), x.promoted()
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


@decomposition(op.Gemm, when=lambda n: not n.has(2) and _has_matrices(n), neutral={"beta": ANY})
def gemm_as_matmul(
    b: Builder, left: Tensor, right: Tensor, *, alpha: float, transA: int, transB: int
) -> Tensor:
    if alpha % 1 and not is_float(b.node):
        raise unsupported(b.node, f"alpha = {alpha} for integers")
    return scaled_matmul(left.move_axis(0, transA), right.move_axis(0, transB), alpha)


def scaled_matmul(left: Tensor, right: Tensor, alpha: float) -> Tensor:
    if alpha == 1:
        return left @ right
    if left.dtype == T.FLOAT16 and abs(alpha) < 1:  # which may overflow before it is scaled
        return (left.promoted() @ right.promoted() * alpha).cast(T.FLOAT16)
    return left @ right * alpha


def _has_matrices(n: NodeView) -> bool:
    return n.x.rank == n.operand(1).rank == 2


def _is_vector_by_batch(n: NodeView) -> bool:
    ranks = n.x.rank, n.operand(1).rank
    return min(ranks) == 1 and max(ranks) > 2


def _has_dynamic_integer_batches(n: NodeView) -> bool:
    dynamic = sum(not isinstance(size, int) for size in n.y.shape[:-2])
    return dynamic > 1 and DTYPES[n.x.dtype].is_integer


def _has_doubtful_bias(n: NodeView) -> bool:
    bias = n.operand(2).shape if n.has(2) else ()
    return any(map(sizes.may_stretch, reversed(bias), reversed(n.y.shape)))


def _is_batched_or_per_row(n: NodeView) -> bool:
    is_per_tensor = all(n.operand(index).is_single for index in (1, 4, 6))
    return not is_per_tensor or n.x.rank != 2 or n.operand(3).rank != 2


def _lacks_unsigned_zero(n: NodeView) -> bool:
    return any(n.operand(i).dtype == T.UINT8 and not n.has(i + 2) for i in (0, 1))


def _has_plain_zero_points(n: NodeView) -> bool:
    return (not n.has(2) or n.operand(2).is_single) and (not n.has(3) or n.operand(3).rank < 2)


_BATCHES = {"matmul-integer-batches": _has_dynamic_integer_batches}
_MATMUL_PARTS = _BATCHES | {
    "matmul-vector-by-batch": _is_vector_by_batch,
    "deep-product": is_deep_product,
}
_GEMM_PARTS = {
    "gemm-rank": lambda n: not _has_matrices(n),
    "gemm-dynamic-bias": _has_doubtful_bias,
    "gemm-unscaled-bias": lambda n: n.has(2) and n.attr("beta", 1.0) == 0,
    "half-product-scaled": lambda n: n.x.dtype == T.FLOAT16 and abs(n.attr("alpha", 1.0)) < 1,
    "deep-product": is_deep_product,
}
_WIDE_SUMS = "8-bit products are summed in 64 bits"
_IN_FLOATS = [
    matmul_integer_as_matmul.tuned("matmul-integer-in-floats", _is_exact_in_floats, _WIDE_SUMS),
    qlinear_matmul_as_integers.tuned("qlinear-matmul-in-floats", _is_exact_in_floats, _WIDE_SUMS),
]
FORMS = [
    form(op.MatMul, apart=_MATMUL_PARTS, promote=True),
    form(op.Gemm, alpha=ANY, beta=ANY, transA=ANY, transB=ANY, apart=_GEMM_PARTS, promote=is_float),
    form(
        op.MatMulInteger,
        where=_has_plain_zero_points,
        apart=_BATCHES | {"matmul-integer-unsigned": _lacks_unsigned_zero},
    ),
    form(op.QLinearMatMul, apart={"quantized-matmul-forms": _is_batched_or_per_row}),
    form(op.Det, name="det-zero-pivot"),
]
RULES = [
    *_IN_FLOATS,
    matmul_of_matrices,
    matmul_as_sum,
    matmul_integer_as_matmul,
    gemm_bias_apart,
    qlinear_matmul_as_integers,
    det_by_elimination,
    gemm_as_matmul,
]
