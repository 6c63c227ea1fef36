"""Read-only memory mappings that hold no file descriptor."""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from functools import cache

from onnx_importer._ir.tensors.weights import DataFile, Span
from onnx_importer._support.errors import OnnxImportError, quote


class MappedFiles:
    """Maps each file once. A mapping lives for as long as a view of it does."""

    def __init__(self) -> None:
        self._views: dict[DataFile, memoryview] = {}

    def view(self, span: Span) -> memoryview:
        end = span.offset + span.size
        if len(self._views.get(span.file, b"")) < end:  # the spool grows
            self._views[span.file] = _map(span.file)
        return self._views[span.file][span.offset : end]


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc


def _map(file: DataFile) -> memoryview:
    # Before Python 3.13, each mmap.mmap keeps a descriptor, which limits the number of files.
    with file.open() as descriptor:
        address = _libc().mmap(None, file.size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == -1:
        raise OnnxImportError(
            f"cannot map {quote(file.path)}: {os.strerror(ctypes.get_errno())}", code="io"
        )
    memory = (ctypes.c_ubyte * file.size).from_address(address)
    weakref.finalize(memory, _libc().munmap, address, file.size).atexit = False
    return memoryview(memory).cast("B").toreadonly()
