"""Carried tensors that collect one piece in each iteration of a Loop."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from onnx import TensorProto

from onnx_importer._graph.types import TensorType, ValueType
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value, product


class Accumulator(Protocol):
    initial: list[Value]
    types: list[ValueType]

    def append(self, state: Sequence[Value], index: Value) -> list[Value]: ...

    def result(self, state: Sequence[Value]) -> Value: ...


class Rows:
    """Stacks pieces of a static shape, in a Loop of a static length, by writing row by row."""

    def __init__(self, n: Site, piece: Value, trips: int) -> None:
        self._n, self._piece = n, piece
        self.initial = [n.full([trips, *piece.sizes], 0, piece.dtype)]
        self.types = [self.initial[0].type]

    def append(self, state: Sequence[Value], index: Value) -> list[Value]:
        return [self._n.op("ScatterND", state[0], index.reshape([1, 1]), self._piece.unsqueeze(0))]

    def result(self, state: Sequence[Value]) -> Value:
        return state[0]


class Growing:
    """Joins any number of pieces of any shape: stacked, or concatenated along an axis.

    The pieces are appended to a flat tensor, whose final shape is carried beside it. The flat
    tensor starts with one spare element, since IREE mishandles tensors that are statically empty.
    """

    def __init__(self, n: Site, piece: Value, axis: int | None = None) -> None:
        self._n, self._piece, self._axis = n, piece, axis
        rest = list(piece.shape)
        if axis is not None:
            del rest[axis]
        self._static = [size if isinstance(size, int) else None for size in rest]
        self.initial = [n.const([0], piece.dtype), n.const([0] * (len(rest) + 1))]
        self.types: list[ValueType] = [
            TensorType(piece.dtype, (None,)),
            TensorType(TensorProto.INT64, (len(rest) + 1,)),
        ]

    def append(self, state: Sequence[Value], index: Value) -> list[Value]:
        flat, shape = state
        piece = self._piece
        rows = piece.unsqueeze(0) if self._axis is None else piece.move_axis(self._axis, 0)
        extents = rows.extents()
        grown = self._n.concat([flat, rows.reshape([product(extents)])], 0)
        return [grown, self._n.vector([shape.take(0, 0) + extents[0], *extents[1:]])]

    def result(self, state: Sequence[Value]) -> Value:
        flat, shape = state
        sizes = enumerate([None, *self._static])
        extents = [shape.take(axis, 0) if size is None else size for axis, size in sizes]
        rows = flat.slice(0, 1).reshape(extents)
        return rows if self._axis is None else rows.move_axis(0, self._axis)
