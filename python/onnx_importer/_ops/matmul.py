"""Matrix products and determinants."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import IREE
from onnx_importer._ir import sizes
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ops.long_sums import is_deep_product
from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition, optimization, workaround
from onnx_importer._rewrite.view import is_float, is_integer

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
    return _summed_terms(left, right)


def _summed_terms(left: Tensor, right: Tensor) -> Tensor:
    return (left.unsqueeze(-1) * right.unsqueeze(-3)).reduce("Sum", [-2], keep=False)


@decomposition(op.Gemm, when=lambda n: n.has(2))
def gemm_bias_apart(
    b: Builder, left: Tensor, right: Tensor, bias: Tensor, *, beta: float, **attributes: Any
) -> Tensor:
    if beta % 1 and not is_float(b.node):
        raise unsupported(b.node, f"beta = {beta} for integers")
    result: Tensor = b.same_op(left, right, beta=None)[0]
    return result + (bias if beta == 1 else bias * beta) if beta else result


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


INTEGER_BATCHES = {"matmul-integer-batches": _has_dynamic_integer_batches}


def _repeats_one_matrix(n: NodeView) -> bool:
    if n.operand(1).rank != 2 or n.x.rank < 3 or n.x.is_static:
        return False
    node = n.x.producer("Expand", "Tile")
    return node is not None and all(size == 1 for size in node.x.shape[:-2])


@workaround(
    op.MatMul,
    when=_repeats_one_matrix,
    seen_in=IREE,
    fails="for hip, a product cannot have a batch that neither operand has",
)
def matmul_of_repeated(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    return left.gathered() @ right


def _multiplies_moved_heads(n: NodeView) -> bool:
    """Only for one dynamic batch axis does the lowering merge the two, and so hide a Transpose."""
    left, right = n.operands
    if left.dtype != T.FLOAT or (left.rank, right.rank) != (4, 4) or is_deep_product(n):
        return False
    pairs = [(left.shape[i], right.shape[j]) for i, j in ((0, 0), (1, 1), (3, 2))]
    is_even = all(size is not None and size == other for size, other in pairs)
    is_merged = not isinstance(left.shape[0], int) and isinstance(left.shape[1], int)
    return is_even and is_merged and right.producer("Transpose") is not None


@optimization(
    op.MatMul,
    when=_multiplies_moved_heads,
    targets=("iree-cuda", "iree-hip"),
    slow="each Transpose of an attention's heads is a kernel of its own",
)
def matmul_of_heads(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    """IREE fuses these terms, their sum and the Transposes into one product."""
    return _summed_terms(left, right).vouched()


_MATMUL_PARTS = INTEGER_BATCHES | {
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
FORMS = [
    form(op.MatMul, apart=_MATMUL_PARTS, promote=True),
    form(op.Gemm, alpha=ANY, beta=ANY, transA=ANY, transB=ANY, apart=_GEMM_PARTS, promote=is_float),
    form(op.Det, name="det-zero-pivot"),
]
RULES = [
    matmul_of_heads,
    matmul_of_matrices,
    matmul_as_sum,
    gemm_bias_apart,
    det_by_elimination,
    gemm_as_matmul,
    matmul_of_repeated,
]
