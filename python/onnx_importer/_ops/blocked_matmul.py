"""A MatMul of weights that DequantizeLinear unpacks in blocks, with the weights left packed."""

from __future__ import annotations

import math
from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.formulas.packed_product import (
    PackedMatrix,
    by_row_count,
    field,
    packed_product,
)
from onnx_importer._rewrite import Builder, NodeView, Tensor, is_number, op, product
from onnx_importer._rewrite.rules import optimization


class BlockedWeights(NamedTuple):
    dequantizer: NodeView
    is_by_output: bool  # stored as [outputs, inputs], and then transposed


def blocked_weights(matmul: NodeView) -> BlockedWeights | None:
    """Recognize a large constant, in whole blocks along the summed axis and in whole bytes."""
    transpose = matmul.operand(1).producer("Transpose")
    node = (matmul.operand(1) if transpose is None else transpose.x).producer("DequantizeLinear")
    if node is None or not node.x.is_literal or node.x.rank != 2:
        return None
    if transpose is not None and list(transpose.attr("perm", [1, 0])) != [1, 0]:
        return None
    codes, block, summed = node.x, node.attr("block_size", 0), int(transpose is not None)
    is_packed = codes.dtype in (T.INT4, T.UINT4) and codes.size(1) % 2 == 0
    if not is_packed or math.prod(codes.sizes) < matmul.device.large_matrix_elements:
        return None
    if block < 2 or block % 2 or codes.size(summed) % block:
        return None
    shape = tuple(size // block if i == summed else size for i, size in enumerate(codes.sizes))
    if codes.axis(node.attr("axis", 1)) != summed or any(
        not table.is_static or table.shape != shape for table in node.operands[1:]
    ):
        return None
    return BlockedWeights(node, bool(summed))


@optimization(
    op.MatMul,
    when=lambda n: blocked_weights(n) is not None,
    slow="4-bit weights are unpacked one by one, at every call",
)
def matmul_blocked_weights(b: Builder, x: Tensor, weights: Tensor) -> Tensor:
    found = blocked_weights(b.node)
    assert found is not None
    node = found.dequantizer
    (height, width), scales, zero = node.x.sizes, node.operand(1), node.optional(2)
    block, packed = node.attr("block_size"), b.packed_bytes(node.x, [height, width // 2])
    centre = b.const(0, T.FLOAT) if zero is None else zero.cast(T.FLOAT)
    is_signed = node.x.dtype == T.INT4
    if found.is_by_output:
        codes = packed.reshape([height, width // block, block // 2])
        x = x.reshape([*x.extents()[:-1], width])
        return packed_product(b, x, PackedMatrix(codes, 4, scales, centre, is_signed))
    codes = packed.reshape([height // block, block, width // 2])
    matrix = PackedMatrix(codes, 4, _by_field(scales), _by_field(centre), is_signed)
    outer = x.extents()[:-1]
    count = product(outer)
    rows = x.reshape([count, height])
    if is_number(count, 1):
        result = _with_one_row(b, rows, matrix)
    elif isinstance(count, int) or b.node.is_nested:
        result = _with_many_rows(rows, matrix)
    else:
        result = by_row_count(
            b, count, lambda: _with_one_row(b, rows, matrix), lambda: _with_many_rows(rows, matrix)
        )
    return result.reshape([*outer, width])


# Below, a byte holds two neighbouring outputs. The codes are [blocks, block, outputs / 2], and the
# scales and centres [blocks, 2, outputs / 2]. Only the result is put back in order.


def _by_field(table: Tensor) -> Tensor:
    if not table.rank:
        return table
    return table.cast(T.FLOAT).reshape([table.size(0), table.size(1) // 2, 2]).move_axis(2, 1)


def _in_order(by_field: Tensor) -> Tensor:
    return by_field.move_axis(1, 2).reshape([by_field.extent(0), 2 * by_field.size(2)])


def _with_many_rows(rows: Tensor, matrix: PackedMatrix) -> Tensor:
    pairs = matrix.codes.size(2)
    fields = field(matrix.codes.unsqueeze(2), matrix, [[0], [4]])
    centred = fields - matrix.centre.unsqueeze(1) if matrix.centre.rank else fields
    weights = (centred * matrix.scales.unsqueeze(1)).cast(rows.dtype)
    result = rows @ weights.reshape([rows.size(1), 2 * pairs])
    return _in_order(result.reshape([rows.extent(0), 2, pairs]))


def _with_one_row(b: Builder, row: Tensor, matrix: PackedMatrix) -> Tensor:
    x = row.cast(T.FLOAT).reshape([*matrix.codes.sizes[:2], 1])
    # IREE would take a plain sum of products for a MatMul, and unpack the matrix ahead of that.
    # So each term has x added, which is taken out again with the centre.
    terms = (field(matrix.codes, matrix, shift) * x + x for shift in matrix.shifts)
    sums = b.concat([term.move_axis(1, 2).reduce("Sum", [2]).move_axis(2, 1) for term in terms], 1)
    centred = sums - (matrix.centre + 1) * x.reduce("Sum", [1])
    return _in_order((centred * matrix.scales).reduce("Sum", [0])).cast(row.dtype)


RULES = [matmul_blocked_weights]
