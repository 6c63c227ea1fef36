"""A stream of output bytes that can take them straight from another file."""

from __future__ import annotations

import os
import select
from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnx_importer._ir.tensors.weights import Bytes, Span

Progress = Callable[[int, int], None]  # bytes written, and bytes in all

_COPY_STEP = 64 << 20  # short enough for interrupts and the progress bar
_BUFFER_BYTES = 64 << 10
_PAGE_BYTES, _ROUND_BYTES, _LARGE_BYTES = 4 << 10, 256 << 10, 1 << 20


class Generated(NamedTuple):
    """Bytes that are produced only when they are written."""

    size: int
    chunks: Iterable[Bytes]


# An output is a list of pieces, so its size is known before any weight is read.
Piece = bytes | Span | Generated


def total_size(pieces: Iterable[Piece]) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.size for piece in pieces)


class Sink:
    """Writes to a file descriptor, or to a function."""

    def __init__(
        self, target: int | Callable[[bytes], object], advance: Callable[[int], None]
    ) -> None:
        self._target = target
        self._advance = advance
        self._buffer = bytearray()
        self._sent = 0
        self._kernel_copies = isinstance(target, int) and hasattr(os, "copy_file_range")

    def write_all(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            if isinstance(piece, bytes):
                self.write(piece)
            elif isinstance(piece, Span):
                self._copy(piece)
            else:
                for chunk in piece.chunks:
                    self.write(chunk)
        self.flush()

    def write(self, data: Bytes) -> None:
        if len(data) < _BUFFER_BYTES:
            self._buffer += data
            if len(self._buffer) >= _BUFFER_BYTES:
                self.flush()
        else:
            self.flush()
            self._send(data)

    def flush(self) -> None:
        if self._buffer:
            data, self._buffer = self._buffer, bytearray()
            self._send(data)

    def _send(self, data: Bytes) -> None:
        if isinstance(self._target, int):
            view = memoryview(data)
            while view:
                try:
                    view = view[os.write(self._target, view) :]
                except BlockingIOError:  # the parent left its pipe non-blocking
                    select.select([], [self._target], [])
        else:
            self._target(bytes(data))
        self._count(len(data))

    def _count(self, sent: int) -> None:
        self._sent += sent
        self._advance(sent)

    def _copy(self, span: Span) -> None:
        if span.size >= _LARGE_BYTES:
            # The page cache fills quickest from a round position.
            head = -(self._sent + len(self._buffer)) % _ROUND_BYTES
            self.write(Span(span.file, span.offset, head).read())
            self.flush()
            span = Span(span.file, span.offset + head, span.size - head)
            # From within a page the kernel shares no blocks, and is slower than read and write.
            if self._kernel_copies and span.offset % _PAGE_BYTES == 0:
                span = self._copy_in_kernel(span)
        if span.size:
            for chunk in span.chunks():
                self.write(chunk)

    def _copy_in_kernel(self, span: Span) -> Span:
        """Return the part that is left, which an ordinary write copies or reports an error for."""
        assert isinstance(self._target, int)
        offset, left = span.offset, span.size
        with span.file.open() as source:
            while left:
                try:
                    copied = os.copy_file_range(source, self._target, min(left, _COPY_STEP), offset)
                except OSError:
                    copied = 0
                if not copied:
                    self._kernel_copies = False
                    break
                offset, left = offset + copied, left - copied
                self._count(copied)
        return Span(span.file, offset, left)
