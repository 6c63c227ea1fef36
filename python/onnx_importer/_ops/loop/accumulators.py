"""Carried tensors that collect one piece in each iteration of a Loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from onnx import TensorProto as T

from onnx_importer._ir.types import TensorType, ValueType
from onnx_importer._rewrite import Builder, Tensor, product

# IREE may copy to the end of a tensor with instructions that need an offset of whole cache lines,
# if the same kernel has such an offset elsewhere. This many elements, and each chunk, keep it so.
_SPARE = 64


class Accumulator(Protocol):
    initial: list[Tensor]
    types: list[ValueType]

    def append(self, state: Sequence[Tensor], piece: Tensor, index: Tensor) -> list[Tensor]: ...

    def result(self, state: Sequence[Tensor]) -> Tensor: ...


class Rows:
    """Stacks pieces of a static shape, in a Loop of a static length, by writing row by row."""

    def __init__(self, b: Builder, sample: Tensor, trips: int) -> None:
        self._b = b
        self.initial = [b.full([trips, *sample.sizes], 0, sample.dtype)]
        self.types = [self.initial[0].type]

    def append(self, state: Sequence[Tensor], piece: Tensor, index: Tensor) -> list[Tensor]:
        """A ScatterND would make an index for each element."""
        (rows,) = state
        return [self._b.arange(rows.extent(0)).along(0, rows.rank).equals(index).where(piece, rows)]

    def result(self, state: Sequence[Tensor]) -> Tensor:
        return state[0]


class Growing:
    """Joins any number of pieces of any shape: stacked, or concatenated along an axis.

    The pieces are appended to a flat tensor, whose final shape is carried beside it. The flat
    tensor starts with spare elements, so that it is never statically empty.
    """

    def __init__(self, b: Builder, sample: Tensor, axis: int | None = None) -> None:
        self._b, self._axis = b, axis
        rest = [size for index, size in enumerate(sample.shape) if index != axis]
        self._static = [size if isinstance(size, int) else None for size in rest]
        self.initial = [b.const([0] * _SPARE, sample.dtype), b.const([0] * (len(rest) + 1))]
        self.types: list[ValueType] = [
            TensorType(sample.dtype, (None,)),
            TensorType(T.INT64, (len(rest) + 1,)),
        ]

    def append(self, state: Sequence[Tensor], piece: Tensor, index: Tensor) -> list[Tensor]:
        flat, shape = state
        rows = piece.unsqueeze(0) if self._axis is None else piece.move_axis(self._axis, 0)
        extents = rows.extents()
        grown = self._b.concat([flat, rows.reshape([product(extents)])], 0)
        return [grown, self._b.vector([shape.take(0, 0) + extents[0], *extents[1:]])]

    def result(self, state: Sequence[Tensor]) -> Tensor:
        flat, shape = state
        sizes = enumerate([None, *self._static])
        extents = [shape.take(axis, 0) if size is None else size for axis, size in sizes]
        rows = flat.slice(0, _SPARE).reshape(extents)
        return rows if self._axis is None else rows.move_axis(0, self._axis)
