"""Small unsigned fields that are packed into bytes."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._rewrite import InvalidNodeError, Tensor

WIDTHS = (2, 4, 8)


def unpack(packed: Tensor, bits: int, *, highest_first: bool = False) -> Tensor:
    """Return the fields of the bytes along the last axis, lowest first, as floats."""
    whole = packed.cast(T.FLOAT)
    if bits == 8:
        return whole
    shifts = sorted(range(0, 8, bits), reverse=highest_first)
    shifted = (whole.unsqueeze(-1) * [0.5**shift for shift in shifts]).apply("Floor")
    fields = shifted - (shifted * 0.5**bits).apply("Floor") * (1 << bits)
    *outer, length = packed.extents()
    return fields.reshape([*outer, length * len(shifts)])


def split_last(x: Tensor, width: int) -> Tensor:
    """Return the last axis, whose size is static, as groups of that width."""
    if width < 1:
        raise InvalidNodeError("it has more blocks than elements")
    return x.reshape([*x.extents()[:-1], x.size(-1) // width, width])


def merge_last(x: Tensor) -> Tensor:
    return x.reshape([*x.extents()[:-2], x.size(-2) * x.size(-1)])


def first_of(x: Tensor, count: int, axis: int = -1) -> Tensor:
    """Cut off the padding of an axis."""
    return x if x.shape[axis] == count else x.slice(axis, 0, count)
