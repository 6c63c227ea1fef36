"""The product of activations with a matrix that is quantized in blocks and packed into bytes.

The fields of a byte are never put side by side, which no back end can vectorize. The activations,
which are far fewer, are put in the order of the fields instead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from onnx import TensorProto as T

from onnx_importer._rewrite import Builder, Tensor, is_number, product


class PackedMatrix(NamedTuple):
    """Or a stack of them, with further axes in front."""

    codes: Tensor  # uint8 or uint16 [outputs, blocks, words]
    bits: int
    scales: Tensor  # [outputs, blocks]
    centre: Tensor  # float [outputs, blocks], or a scalar
    is_signed: bool = False  # the fields are in two's complement

    @property
    def shifts(self) -> range:
        return range(0, 16 if self.codes.dtype == T.UINT16 else 8, self.bits)

    @property
    def inputs(self) -> int:
        return self.codes.size(-2) * self.codes.size(-1) * len(self.shifts)


def packed_product(b: Builder, x: Tensor, matrix: PackedMatrix) -> Tensor:
    """Return [..., outputs] for [..., inputs]. A last block may have more inputs than x.

    One row and many want different forms. For a device, the run chooses. Not in a subgraph:
    IREE cannot order hundreds of Ifs within another.
    """
    outer, outputs = x.extents()[:-1], matrix.codes.size(0)
    count = product(outer)
    rows = x.reshape([count, x.extent(-1)])
    if padding := matrix.inputs - x.size(-1):
        rows = b.concat([rows, b.full([count, padding], 0, x.dtype)], 1)
    is_large = is_large_matrix(b, outputs * matrix.inputs)
    if is_large and is_number(count, 1):
        result = with_one_row(rows, matrix)
    elif isinstance(count, int) or not is_large or b.node.is_nested:
        result = with_many_rows(rows, matrix)
    else:
        result = by_row_count(
            b, count, lambda: with_one_row(rows, matrix), lambda: with_many_rows(rows, matrix)
        )
    return result.reshape([*outer, outputs])


def with_many_rows(rows: Tensor, matrix: PackedMatrix) -> Tensor:
    """Unpack the matrix once, for all the rows."""
    *outer, blocks, length = matrix.codes.extents()
    shifts = matrix.shifts
    fields = field(matrix.codes.unsqueeze(-2), matrix, [[shift] for shift in shifts])
    centre = matrix.centre.unsqueeze(-2, -1) if matrix.centre.rank else matrix.centre
    weights = (fields - centre) * matrix.scales.cast(T.FLOAT).unsqueeze(-2, -1)
    if len(shifts) > 1:
        # A shape that is computed takes ten times the operations of a constant one.
        count = [-1] if rows.rank == 2 else rows.extents()[:-1]
        by_field = rows.reshape([*count, blocks, length, len(shifts)])
        rows = by_field.move_axis(-1, -2).reshape([*count, matrix.inputs])
    return rows @ weights.cast(rows.dtype).reshape([*outer, matrix.inputs]).move_axis(-1, -2)


def with_one_row(row: Tensor, matrix: PackedMatrix) -> Tensor:
    """Multiply and sum, which fuses with the unpacking, so that only the packed bytes are read."""
    blocks, length = matrix.codes.size(-2), matrix.codes.size(-1)
    # For a stack of matrices, there may be a row for each.
    outer = [] if row.rank == 2 else row.extents()[:-1]
    by_field = row.cast(T.FLOAT).reshape([*outer, blocks, length, len(matrix.shifts)])
    centre = matrix.centre.unsqueeze(-1) if matrix.centre.rank else matrix.centre
    terms = [
        (field(matrix.codes, matrix, shift) - centre) * by_field.take(index, -1)
        for index, shift in enumerate(matrix.shifts)
    ]
    # The matrix is read in the order of memory: a decoder's is never in the cache.
    sums = sum(terms[1:], terms[0]).reduce("Sum", [-1], keep=False)
    scaled = sums * matrix.scales.cast(T.FLOAT)
    return scaled.reduce("Sum", [-1], keep=False).unsqueeze(-2).cast(row.dtype)


def field(codes: Tensor, matrix: PackedMatrix, shift: int | list[list[int]]) -> Tensor:
    """Return one field of each of the matrix's words, as a float."""
    if len(matrix.shifts) == 1:
        return codes.cast(T.FLOAT)
    lowest_bit, half = 2 ** np.array(shift), 2 ** (matrix.bits - 1)
    masked = codes.cast(T.INT32).apply("BitwiseAnd", lowest_bit * (2 * half - 1))
    if matrix.is_signed:
        masked = masked.apply("BitwiseXor", lowest_bit * half) - lowest_bit * half
    whole = masked.cast(T.FLOAT)
    return whole if shift == 0 else whole.apply("Mul", 1 / lowest_bit)


def is_large_matrix(b: Builder, elements: int) -> bool:
    """Tell whether a matrix is worth separate forms for one row and for many."""
    return b.device is not None and elements >= b.device.large_matrix_elements


def by_row_count(
    b: Builder, count: Tensor, one: Callable[[], Tensor], many: Callable[[], Tensor]
) -> Tensor:
    """Both branches give [count, width].

    For a static row, IREE 3.14 would pass its bytes on as a constant, and then overwrite the
    register of that constant while the next size still needs it.
    """

    def single() -> list[Tensor]:
        row = one()
        return [row.expand([count, row.extent(1)]).vouched()]

    return b.op(
        "If",
        count.equals(1),
        then_branch=b.subgraph([], single),
        else_branch=b.subgraph([], lambda: [many()]),
    )
