"""ONNX's packed layout against that of an MLIR resource, which has whole bytes."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.tensors.weights import Span, byte_count, chunks_of, element_count


def differs_from_raw(tensor: TensorProto) -> bool:
    return tensor.data_type == TensorProto.BOOL or DTYPES[tensor.data_type].bits == 4


def unpacked_size(tensor: TensorProto) -> int:
    return element_count(tensor) if differs_from_raw(tensor) else byte_count(tensor)


def unpacked_chunks(tensor: TensorProto, data: bytes | Span) -> Iterator[bytes]:
    """Yield the bytes with each bool as 0 or 1, and each 4-bit element in a low nibble."""
    if not differs_from_raw(tensor):
        yield from chunks_of(data)
        return
    remaining = element_count(tensor)
    for chunk in chunks_of(data):
        packed = np.frombuffer(chunk, np.uint8)
        if tensor.data_type == TensorProto.BOOL:
            yield (packed != 0).tobytes()
            continue
        pairs = packed.astype("<u2")
        unpacked = ((pairs | pairs << 4) & 0x0F0F).tobytes()[:remaining]
        remaining -= len(unpacked)
        yield unpacked


def pack_nibbles(unpacked: bytes) -> bytes:
    """Return 4-bit elements, given one to a byte, two to a byte."""
    pairs = np.frombuffer(unpacked + bytes(len(unpacked) % 2), "<u2") & 0x0F0F
    return bytes((pairs | pairs >> 4).astype(np.uint8))


def is_unreadable(nibbles: int) -> bool:
    """IREE moves a small 4-bit constant into its kernel, and cannot unpack that or half a byte."""
    return nibbles <= 512 or nibbles % 2 == 1
