"""IREE's parameter archive, version 0.

IREE's own writer maps the whole archive, so its memory grows with the model, and a full disk
kills the process. It would also make IREE's runtime a dependency.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping

from onnx import TensorProto

from onnx_importer._ir.tensors.weights import WeightStore, byte_count
from onnx_importer._write.sink import Piece

# Magic, version, header size, next header, flags, entry count, then three (offset, size) segments.
_HEADER = struct.Struct("<4sHHQQQQ6Q")
# Entry size, type, flags, name range, metadata range, alignment, data range.
_ENTRY = struct.Struct("<QIQ2Q2QQ2Q")
_DATA_ENTRY = 2
_ENTRY_ALIGNMENT, _DATA_ALIGNMENT, _FILE_ALIGNMENT = 16, 64, 4096
# The kernel copies quickest, or shares blocks, when both files are page-aligned.
_PAGE_ALIGNED_FROM = 1 << 20


def irpa_pieces(parameters: Mapping[str, TensorProto], weights: WeightStore) -> list[Piece]:
    entries, names = bytearray(), bytearray()
    storage: list[Piece] = []
    stored = 0
    for key, tensor in parameters.items():
        name, size = key.encode(), byte_count(tensor)
        gap = -stored % (_FILE_ALIGNMENT if size >= _PAGE_ALIGNED_FROM else _DATA_ALIGNMENT)
        ranges = (len(names), len(name), 0, 0, _DATA_ALIGNMENT, stored + gap, size)
        entries += bytes(-len(entries) % _ENTRY_ALIGNMENT)
        entries += _ENTRY.pack(_ENTRY.size, _DATA_ENTRY, 0, *ranges)
        names += name
        storage += [bytes(gap), weights.data(tensor)]
        stored += gap + size

    entries_at = _round_up(_HEADER.size, _ENTRY_ALIGNMENT)
    names_at = entries_at + len(entries)
    storage_at = _round_up(names_at + len(names), _FILE_ALIGNMENT)
    segments = (entries_at, len(entries), names_at, len(names), storage_at, stored)
    header = _HEADER.pack(b"IRPA", 0, 0, _HEADER.size, 0, 0, len(parameters), *segments)
    index = (header.ljust(entries_at, b"\0") + entries + names).ljust(storage_at, b"\0")
    return [index, *storage, bytes(-stored % _FILE_ALIGNMENT)]


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
