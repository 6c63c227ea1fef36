"""The module as bytecode. MLIR writes it without data; its two resource sections are replaced.

MLIR's own writer needs every resource mapped at once, cannot be interrupted, and aborts the
process if the disk is full. The format is at https://mlir.llvm.org/docs/BytecodeFormat/.
"""

from __future__ import annotations

import io

from torch_mlir import ir

from onnx_importer._ir.tensors import layout
from onnx_importer._ir.tensors.weights import WeightStore
from onnx_importer._write.mlir import Emitted
from onnx_importer._write.sink import Generated, Piece, total_size

_MAGIC = b"ML\xefR"
_VERSION = 6
_STRINGS, _RESOURCES, _RESOURCE_OFFSETS = 0, 5, 6
_ALIGNED_SECTION = 0x80
_ALIGNMENT = 8
_PADDING = b"\xcb"
_BLOB = b"\0"


class _Reader:
    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def take(self, size: int) -> bytes:
        self.position += size
        return self.data[self.position - size : self.position]

    def number(self) -> int:
        first = self.data[self.position]
        if first == 0:
            return int.from_bytes(self.take(9)[1:], "little")
        size = (first & -first).bit_length()
        return int.from_bytes(self.take(size), "little") >> size


def _number(value: int) -> bytes:
    size = max(1, -(-value.bit_length() // 7))
    if size > 8:
        return b"\0" + value.to_bytes(8, "little")
    return ((value << 1 | 1) << (size - 1)).to_bytes(size, "little")


def whole_bytecode(module: ir.Module) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def bytecode_pieces(emitted: Emitted, weights: WeightStore) -> list[Piece] | None:
    """Return None if MLIR writes a version whose layout is not known here."""
    skeleton = whole_bytecode(emitted.make_module())
    if not emitted.resources:
        return [skeleton]
    if not skeleton.startswith(_MAGIC + _number(_VERSION)):
        return None
    header, sections = _split(skeleton)
    strings = _strings(sections[_STRINGS])
    old = _Reader(sections.pop(_RESOURCE_OFFSETS))
    external_groups, dialect, count = old.number(), old.number(), old.number()
    assert external_groups == 0, "only the builtin dialect has resources"
    assert not sections.pop(_RESOURCES), "the skeleton holds no data"

    # The module refers to resources by position, so their order stays.
    offsets = bytearray(_number(0) + _number(dialect) + _number(count))
    blobs: list[Piece] = []
    size = 0
    for _ in range(count):
        key, _, _ = old.number(), old.number(), old.take(1)
        start = size
        if (tensor := emitted.resources.get(strings[key].decode())) is not None:
            blob_size = layout.unpacked_size(tensor)
            prefix = _padded(_number(_ALIGNMENT) + _number(blob_size), start)
            data: Piece = weights.data(tensor)
            if layout.differs_from_raw(tensor):
                data = Generated(blob_size, layout.unpacked_chunks(tensor, weights.data(tensor)))
            blobs += [prefix, data]
            size += len(prefix) + blob_size
        offsets += _number(key) + _number(size - start) + _BLOB
    sections[_RESOURCE_OFFSETS] = bytes(offsets)

    pieces: list[Piece] = [header]
    for section, data in sections.items():
        pieces += [bytes([section]) + _number(len(data)), data]
    start_of_blobs = bytes([_RESOURCES | _ALIGNED_SECTION]) + _number(size) + _number(_ALIGNMENT)
    return [*pieces, _padded(start_of_blobs, total_size(pieces)), *blobs]


def _padded(data: bytes, position: int) -> bytes:
    return data + _PADDING * (-(position + len(data)) % _ALIGNMENT)


def _split(bytecode: bytes) -> tuple[bytes, dict[int, bytes]]:
    """Return the file's header, and its sections by id."""
    reader = _Reader(bytecode, len(_MAGIC))
    reader.number()  # the version
    reader.position = bytecode.index(b"\0", reader.position) + 1  # the producer
    header, sections = bytecode[: reader.position], {}
    while reader.position < len(bytecode):
        (section,) = reader.take(1)
        assert not section & _ALIGNED_SECTION, "only resource data is aligned"
        sections[section] = reader.take(reader.number())
    return header, sections


def _strings(section: bytes) -> list[bytes]:
    reader = _Reader(section)
    sizes = [reader.number() for _ in range(reader.number())]
    return [reader.take(size)[:-1] for size in reversed(sizes)]
