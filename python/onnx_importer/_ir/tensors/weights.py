"""Large tensors as places in files.

In the graph a large tensor is a stub whose external location is "#N", which onnx's checker
and inference accept without looking for a file. N is its index in the WeightStore.
"""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from onnx import TensorProto

from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._support import thresholds
from onnx_importer._support.errors import TEMP_DIR_REMEDY, OnnxImportError, os_errors, quote
from onnx_importer._support.options import StrPath

Bytes = bytes | bytearray | memoryview


class DataFile:
    """A file that holds weights. It is open only while in use, so there can be any number."""

    def __init__(self, path: str, status: os.stat_result, spelled: str | None = None) -> None:
        self.path = path
        self.spelled = spelled or path  # with its links unresolved, as a build system knows it
        self.size = status.st_size
        self.identity = (status.st_dev, status.st_ino)
        self._modified = status.st_mtime_ns

    @contextmanager
    def open(self) -> Iterator[int]:
        with os_errors(f"read {quote(self.path)}"):
            # Without O_NONBLOCK, a pipe put in the file's place would hang us.
            descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            self._require_same(os.fstat(descriptor))
            yield descriptor
            self._require_same(os.fstat(descriptor))  # or what was read may be old and new
        finally:
            os.close(descriptor)

    def require_unchanged(self) -> None:
        try:
            self._require_same(os.stat(self.spelled))
        except OSError as error:
            raise self.changed() from error

    def _require_same(self, now: os.stat_result) -> None:
        then = (self.identity[1], self.size, self._modified)
        if (now.st_ino, now.st_size, now.st_mtime_ns) != then:
            raise self.changed()

    def changed(self) -> OnnxImportError:
        return OnnxImportError(
            f"{quote(self.path)} changed during the import\n"
            "Import again when nothing is writing to it.",
            code="file-changed",
        )


class Spool(DataFile):
    """A nameless temporary file, for weights that exist in no file in ONNX's raw layout."""

    def __init__(self, directory: StrPath | None) -> None:
        with os_errors("create a temporary file", TEMP_DIR_REMEDY):
            if directory is not None:
                os.makedirs(directory, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=directory, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        super().__init__("a temporary file", os.fstat(self._file.fileno()))

    @contextmanager
    def open(self) -> Iterator[int]:
        yield self._file.fileno()

    def close(self) -> None:
        self._file.close()

    def append(self, chunks: Iterable[Bytes]) -> Span:
        start = self.size = self.size + -self.size % 64
        for chunk in chunks:
            view = memoryview(chunk)
            while view:
                with os_errors("write a temporary file", TEMP_DIR_REMEDY):
                    written = os.pwrite(self._file.fileno(), view, self.size)
                self.size += written
                view = view[written:]
        return Span(self, start, self.size - start)


class Span(NamedTuple):
    """A range of bytes in a file."""

    file: DataFile
    offset: int
    size: int

    def chunks(self) -> Iterator[bytes]:
        with self.file.open() as descriptor:
            position, end = self.offset, self.offset + self.size
            while position < end:
                wanted = min(thresholds.CHUNK_BYTES, end - position)
                with os_errors(f"read {quote(self.file.path)}"):
                    chunk = os.pread(descriptor, wanted, position)
                if len(chunk) != wanted:
                    raise self.file.changed()
                position += wanted
                yield chunk

    def read(self) -> bytes:
        return b"".join(self.chunks())


def element_count(tensor: TensorProto) -> int:
    return math.prod(tensor.dims)


def byte_count(tensor: TensorProto) -> int:
    """Return the size that the dims and type call for, in ONNX's packed layout."""
    return DTYPES[tensor.data_type].byte_count(element_count(tensor))


def _is_index_vector(tensor: TensorProto) -> bool:
    return tensor.data_type in (TensorProto.INT64, TensorProto.INT32) and len(tensor.dims) == 1


def is_large(tensor: TensorProto) -> bool:
    return is_stub(tensor) and not is_small(tensor)


def is_small(tensor: TensorProto) -> bool:
    if _is_index_vector(tensor):
        return byte_count(tensor) <= thresholds.SMALL_INDEX_VECTOR_BYTES
    return byte_count(tensor) <= thresholds.SMALL_TENSOR_BYTES


def is_stub(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


class WeightStore:
    """Knows where the bytes of each stub are."""

    def __init__(self, temp_dir: StrPath | None) -> None:
        self._temp_dir = temp_dir
        self._spans: list[Span | None] = []
        self._spool: Spool | None = None
        self._room = thresholds.RESIDENT_BYTES

    def __enter__(self) -> None: ...

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the spool's disk space now. The graph has cycles, so it is collected late."""
        if self._spool is not None:
            self._spool.close()

    def spool(self, chunks: Iterable[Bytes]) -> Span:
        """Move bytes out of memory."""
        if self._spool is None:
            self._spool = Spool(self._temp_dir)
        return self._spool.append(chunks)

    def place(self, tensor: TensorProto, data: Bytes | Span | None) -> None:
        """Give a tensor without data its bytes. None leaves a large one without any."""
        if data is not None and is_small(tensor) and self._admits(tensor, size_of(data)):
            tensor.raw_data = _read(data)
            return
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=f"#{len(self._spans)}")
        self._spans.append(data if data is None or isinstance(data, Span) else self.spool([data]))

    def _admits(self, tensor: TensorProto, size: int) -> bool:
        self._room -= size
        is_shape = _is_index_vector(tensor) and size <= thresholds.SHAPE_BYTES
        return self._room >= 0 or size <= thresholds.TINY_TENSOR_BYTES or is_shape

    def resident(self, tensor: TensorProto) -> TensorProto | None:
        """Return a small tensor with its data, even if there was no room for it in the graph."""
        if not is_stub(tensor):
            return tensor
        if not is_small(tensor):
            return None
        data = _read(self.data(tensor))
        return TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data)

    def data(self, tensor: TensorProto) -> bytes | Span:
        """Return the bytes of a small tensor, or the place of a large one."""
        if not is_stub(tensor):
            return tensor.raw_data
        span = self._spans[int(tensor.external_data[0].value[1:])]
        assert span is not None, "an elided weight has no data"
        return span


def _read(data: Bytes | Span) -> bytes:
    return data.read() if isinstance(data, Span) else bytes(data)


def chunks_of(data: bytes | Span) -> Iterable[bytes]:
    return [data] if isinstance(data, bytes) else data.chunks()


def size_of(data: Bytes | Span) -> int:
    return data.size if isinstance(data, Span) else len(data)
