"""The module as text. MLIR prints the graph; the resources are streamed after it.

MLIR's own printer would hold each resource in memory, encoded.
"""

from __future__ import annotations

import os
import resource
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from onnx_importer._ir.tensors import layout
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ir.tensors.weights import Bytes, WeightStore
from onnx_importer._write.mlir import Emitted
from onnx_importer._write.sink import Generated, Piece

_ALIGNMENT_8 = b"08000000"  # each blob starts with its alignment
_TABLE_PAYS_FROM = 16 << 10


def text_pieces(emitted: Emitted, weights: WeightStore, debug_info: bool) -> list[Piece]:
    pieces: list[Piece] = [_print(emitted, debug_info)]
    separator = b"\n{-#\n  dialect_resources: {\n    builtin: {\n"
    for key, tensor in emitted.resources.items():
        head = b'%s      %s: "0x%s' % (separator, key.encode(), _ALIGNMENT_8)
        data = weights.data(tensor)
        if isinstance(data, bytes) and not layout.differs_from_raw(tensor):
            pieces.append(head + data.hex().upper().encode())
        else:
            chunks = _hex_chunks(layout.unpacked_chunks(tensor, data))
            pieces += [head, Generated(2 * layout.unpacked_size(tensor), chunks)]
        separator = b'",\n'
    if emitted.resources:
        pieces.append(b'"\n    }\n  }\n#-}\n')
    return pieces


def _print(emitted: Emitted, debug_info: bool) -> bytes:
    if emitted.text is not None and not debug_info:
        return emitted.text.encode()
    operation = emitted.make_module().operation
    flags = {"enable_debug_info": debug_info, "assume_verified": emitted.is_verified}
    # MLIR prints twice as fast to a path as to Python, but aborts if a write fails. A file in
    # memory cannot fail, unless file sizes are limited.
    is_unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)[0] == resource.RLIM_INFINITY
    if is_unlimited and hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
        with open(os.memfd_create("module"), "rb") as file:
            operation.print(file=f"/proc/self/fd/{file.fileno()}", **flags)
            return file.read()
    return bytes(operation.get_asm(binary=True, **flags))


def _hex_chunks(chunks: Iterable[bytes]) -> Iterator[Bytes]:
    for chunk in chunks:
        if len(chunk) < _TABLE_PAYS_FROM or len(chunk) % 2:
            yield chunk.hex().upper().encode()
        else:
            yield _hex_table().take(np.frombuffer(chunk, "<u2"), mode="wrap").view(np.uint8).data


@cache
def _hex_table() -> Array:
    """Return the four digits of every pair of bytes, which is several times quicker than hex()."""
    pairs = np.arange(1 << 16, dtype="<u2").tobytes()
    return np.frombuffer(pairs.hex().upper().encode(), np.uint32)
