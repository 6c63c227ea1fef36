"""Products of 8-bit matrices: MatMulInteger, QLinearMatMul, and a MatMul of dequantized ones.

A CPU multiplies signed bytes twice as fast as floats once IREE has cut them into tiles. Without
tiles, floats are the faster.
"""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.formulas.quantization import (
    BYTE_RANGES,
    by_row,
    centred,
    integer_product,
    quantize,
)
from onnx_importer._ops.matmul import INTEGER_BATCHES
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.forms import form
from onnx_importer._rewrite.rules import decomposition, optimization

_EXACT_IN_FLOAT = 1 << 24
_MAX_RUNS = 64
_MOST_TERMS = 2**31 // 255**2  # of a sum that cannot overflow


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


def _is_for_tiles(n: NodeView, left: Tensor, weights: Tensor) -> bool:
    """A decoder is not tiled, nor are the weights in a subgraph."""
    if n.is_in_decoder or n.is_nested or not {left.dtype, weights.dtype} <= BYTE_RANGES.keys():
        return False
    is_matrix = (
        not weights.before("Transpose").is_computed and weights.is_static and weights.rank == 2
    )
    return (
        is_matrix and left.rank > 1 and math.prod(weights.sizes) >= n.device.large_matrix_elements
    )


def _needs_signs(n: NodeView) -> bool:
    is_plain = [x.dtype for x in n.operands] == [T.INT8, T.INT8]
    return not is_plain and _is_for_tiles(n, n.x, n.operand(1))


@optimization(
    op.MatMulInteger, when=_needs_signs, slow="only plain signed bytes are multiplied in tiles"
)
def matmul_integer_signed(
    b: Builder, left: Tensor, right: Tensor, left_zero: Tensor | None, right_zero: Tensor | None
) -> Tensor:
    """(a - p)(w - q) = aw - p sum(w) - q sum(a - p), which holds where the sums overflow too."""
    a, p = _signed(b, left, None if left_zero is None else by_row(left_zero))
    w, q = _signed(b, right, right_zero)
    result = b.op("MatMulInteger", a, w)
    if p is not None:
        result = result - p * w.cast(T.INT32).reduce("Sum", [0], keep=False)
    if q is not None:
        result = result - q * centred(a, p, T.INT32).reduce("Sum", [-1])
    return result


def _signed(b: Builder, codes: Tensor, zero: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Return int8 codes, and their zero point in int32 unless that is 0."""
    shift = 128 * (codes.dtype == T.UINT8)
    codes = (codes.cast(T.INT32) - shift).cast(T.INT8) if shift else codes
    if zero is None:
        return codes, b.const(-shift, T.INT32) if shift else None
    if zero.is_known and not zero.may_be_parameter and (zero.array() == shift).all():
        return codes, None
    return codes, zero.cast(T.INT32) - shift if shift else zero.cast(T.INT32)


class _Quantized(NamedTuple):
    codes: Tensor
    scale: Tensor
    zero: Tensor | None


def _dequantized(x: Tensor, kept_axis: int | None = None) -> _Quantized | None:
    """See through a DequantizeLinear with one scale, or with one for each index of that axis."""
    node = x.producer("DequantizeLinear")
    if node is None or node.attr("block_size", 0) or {x.dtype, node.operand(1).dtype} != {T.FLOAT}:
        return None
    is_whole = all(table.is_single for table in node.operands[1:])
    if not is_whole and (node.operand(1).rank != 1 or x.axis(node.attr("axis", 1)) != kept_axis):
        return None
    return _Quantized(node.x, node.operand(1), node.optional(2))


def _dequantized_pair(n: NodeView) -> tuple[_Quantized, _Quantized] | None:
    is_by_output = int(bool(n.attr("transB", 0)))
    left, right = _dequantized(n.x), _dequantized(n.operand(1), 1 - is_by_output)
    if left is None or right is None or not _is_for_tiles(n, left.codes, right.codes):
        return None
    return (left, right) if right.codes.size(is_by_output) <= _MOST_TERMS else None


@optimization(
    op.Gemm,
    op.MatMul,
    when=lambda n: _dequantized_pair(n) is not None,
    slow="bytes are multiplied as floats",
)
def matmul_of_dequantized(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    pair = _dequantized_pair(b.node)
    assert pair is not None
    left, right = pair
    a, w = left.codes.move_axis(0, int(bool(transA))), right.codes.move_axis(0, int(bool(transB)))
    sums = integer_product(b, a, w, left.zero, right.zero).cast(T.FLOAT)
    real = sums * (left.scale * right.scale * alpha)
    return real if bias is None or not beta else real + bias * beta


def _is_batched_or_per_row(n: NodeView) -> bool:
    is_per_tensor = all(n.operand(index).is_single for index in (1, 4, 6))
    return not is_per_tensor or n.x.rank != 2 or n.operand(3).rank != 2


def _lacks_unsigned_zero(n: NodeView) -> bool:
    return any(n.operand(i).dtype == T.UINT8 and not n.has(i + 2) for i in (0, 1))


def _has_plain_zero_points(n: NodeView) -> bool:
    return (not n.has(2) or n.operand(2).is_single) and (not n.has(3) or n.operand(3).rank < 2)


_WIDE_SUMS = "8-bit products are summed in 64 bits"
FORMS = [
    form(
        op.MatMulInteger,
        where=_has_plain_zero_points,
        apart=INTEGER_BATCHES | {"matmul-integer-unsigned": _lacks_unsigned_zero},
    ),
    form(op.QLinearMatMul, apart={"quantized-matmul-forms": _is_batched_or_per_row}),
]
RULES = [
    matmul_of_dequantized,
    matmul_integer_signed,
    matmul_integer_as_matmul.tuned(
        "matmul-integer-in-floats",
        lambda n: _is_exact_in_floats(n) and not _is_for_tiles(n, n.x, n.operand(1)),
        _WIDE_SUMS,
    ),
    qlinear_matmul_as_integers.tuned("qlinear-matmul-in-floats", _is_exact_in_floats, _WIDE_SUMS),
    matmul_integer_as_matmul,
    qlinear_matmul_as_integers,
]
