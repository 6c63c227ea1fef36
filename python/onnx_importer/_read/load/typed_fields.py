"""Converts the typed data fields of a tensor to the layout of raw_data, a chunk at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto

from onnx_importer._ir.tensors.dtypes import DType
from onnx_importer._read.load.wire import Walker, delimited_header

# Packed floats and doubles are laid out as raw_data already. The other fields hold varints.
RAW_LAYOUT_FIELDS = ("raw_data", "float_data", "double_data")


def packed_field(tensor: TensorProto, field: str) -> bytes:
    """Return a field as it is on the wire. Going through Python floats would alter NaNs."""
    data = tensor.SerializeToString()
    number = TensorProto.DESCRIPTOR.fields_by_name[field].number
    walker = Walker(lambda offset, size: data[offset : offset + size], 0)
    fields = walker.fields(0, len(data))
    return b"".join(data[start:end] for tag, _, start, end in fields if tag == number << 3 | 2)


def decode_varints(chunks: Iterable[bytes], dtype: DType) -> Iterator[bytes]:
    """Yield raw data for a packed integer field. Raises DecodeError if it is malformed."""
    number = TensorProto.DESCRIPTOR.fields_by_name[dtype.field].number
    unfinished = b""
    for chunk in chunks:
        chunk = unfinished + chunk
        whole = chunk.rstrip(bytes(range(0x80, 0x100)))
        unfinished = chunk[len(whole) :]
        if len(unfinished) >= 10:
            break
        piece = TensorProto.FromString(delimited_header(number, len(whole)) + whole)
        yield narrow(piece, dtype)
    if unfinished:
        raise DecodeError("the last number is cut short")


def narrow(tensor: TensorProto, dtype: DType) -> bytes:
    """Return raw data for an integer field, whose entries are values or bit patterns."""
    wide = np.uint64 if dtype.field == "uint64_data" else np.int64
    entries = np.array(getattr(tensor, dtype.field)[:], wide)
    if dtype.code == TensorProto.BOOL:
        return bytes((entries != 0).tobytes())
    return entries.astype(f"<u{max(dtype.bits // 8, 1)}").tobytes()
