"""The product of activations with a matrix that is quantized in blocks and packed into bytes.

The fields of a byte are never put side by side, which no back end can vectorize. The activations,
which are far fewer, are put in the order of the fields instead.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor, product

# A smaller matrix stays in the CPU's cache once unpacked, and a branch costs more than it saves.
BRANCH_ELEMENTS = 1 << 16


class PackedMatrix(NamedTuple):
    codes: Tensor  # uint8 [outputs, blocks, bytes]
    bits: int
    scales: Tensor  # [outputs, blocks]
    centre: Tensor  # float [outputs, blocks], or a scalar

    @property
    def shifts(self) -> range:
        return range(0, 8, self.bits)

    @property
    def inputs(self) -> int:
        return self.codes.size(1) * self.codes.size(2) * len(self.shifts)


def packed_product(b: Builder, x: Tensor, matrix: PackedMatrix) -> Tensor:
    """Return [..., outputs] for [..., inputs]. A last block may have more inputs than x."""
    outer, outputs = x.extents()[:-1], matrix.codes.size(0)
    count = product(outer)
    rows = x.reshape([count, x.extent(-1)])
    if padding := matrix.inputs - x.size(-1):
        rows = b.concat([rows, b.full([count, padding], 0, x.dtype)], 1)
    if outputs * matrix.inputs < BRANCH_ELEMENTS:
        result = _with_many_rows(rows, matrix)
    elif isinstance(count, int):
        result = (_with_one_row if count == 1 else _with_many_rows)(rows, matrix)
    else:
        result = b.op(
            "If",
            count.equals(1),
            then_branch=b.subgraph([], lambda: [_with_one_row(rows, matrix)]),
            else_branch=b.subgraph([], lambda: [_with_many_rows(rows, matrix)]),
        )
    return result.reshape([*outer, outputs])


def _with_many_rows(rows: Tensor, matrix: PackedMatrix) -> Tensor:
    """Unpack the matrix once, for all the rows."""
    outputs, blocks, length = matrix.codes.sizes
    shifts, count = matrix.shifts, rows.extent(0)
    fields = _field(matrix.codes.unsqueeze(2), matrix.bits, [[shift] for shift in shifts])
    centre = matrix.centre.unsqueeze(2, 3) if matrix.centre.rank else matrix.centre
    weights = (fields - centre).cast(rows.dtype) * matrix.scales.unsqueeze(2, 3)
    if len(shifts) > 1:
        by_field = rows.reshape([count, blocks, length, len(shifts)]).transpose([0, 1, 3, 2])
        rows = by_field.reshape([count, matrix.inputs])
    return rows @ weights.reshape([outputs, matrix.inputs]).transpose([1, 0])


def _with_one_row(row: Tensor, matrix: PackedMatrix) -> Tensor:
    """Multiply and sum, which fuses with the unpacking, so that only the packed bytes are read."""
    _, blocks, length = matrix.codes.sizes
    by_field = row.cast(T.FLOAT).reshape([blocks, length, len(matrix.shifts)])
    centre = matrix.centre.unsqueeze(2) if matrix.centre.rank else matrix.centre
    terms = [
        (_field(matrix.codes, matrix.bits, shift) - centre) * by_field.take(index, 2)
        for index, shift in enumerate(matrix.shifts)
    ]
    # With the blocks first, the second sum is vectorized over the outputs.
    sums = sum(terms[1:], terms[0]).transpose([1, 0, 2]).reduce("Sum", [2], keep=False)
    scaled = sums * matrix.scales.cast(T.FLOAT).transpose([1, 0])
    return scaled.reduce("Sum", [0]).cast(row.dtype)


def _field(codes: Tensor, bits: int, shift: int | list[list[int]]) -> Tensor:
    if bits == 8:
        return codes.cast(T.FLOAT)
    lowest_bit = 2 ** np.array(shift)
    masked = codes.cast(T.INT32).apply("BitwiseAnd", lowest_bit * (2**bits - 1))
    return masked.cast(T.FLOAT) * (1 / lowest_bit)
