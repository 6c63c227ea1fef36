"""Where an output goes: a file that appears whole or not at all, or a stream."""

from __future__ import annotations

import codecs
import contextlib
import errno
import io
import os
import re
import secrets
import stat
import sys
from collections.abc import Callable, Sequence

from onnx_importer._support.errors import OnnxImportError, os_errors, quote
from onnx_importer._support.options import StrPath

STDOUT = "-"
_RESERVE_FROM_BYTES = 64 << 20


class Destination:
    """Use as a context manager: leaving it discards whatever was not committed."""

    def __init__(self, path: StrPath) -> None:
        self._path = os.fspath(path)
        self.label = "standard output" if self._path == STDOUT else quote(path)
        self._cleanup = contextlib.ExitStack()
        self._descriptor = _inherited_descriptor(self._path)
        self.status: os.stat_result | None = None
        with self.errors(), contextlib.suppress(FileNotFoundError):
            if self._descriptor is not None:
                self.status = os.fstat(self._descriptor)
            elif self._path != STDOUT:
                self.status = os.stat(self._path)
        if self._path.endswith(os.sep) or (self.status and stat.S_ISDIR(self.status.st_mode)):
            raise OnnxImportError(
                f"cannot write {self.label}: it is a directory\nName a file.", code="bad-output"
            )
        is_special = self.status is not None and not stat.S_ISREG(self.status.st_mode)
        self.is_file = not (self._path == STDOUT or self._descriptor is not None or is_special)
        self.real_path = os.path.realpath(self._path)  # a link is followed, not replaced
        self.directory = os.path.dirname(self.real_path)
        self._staged = os.path.join(self.directory, f".onnx-importer-{secrets.token_hex(8)}")
        self._is_nameless = False

    def __enter__(self) -> Destination:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def errors(self) -> contextlib.AbstractContextManager[None]:
        return os_errors(
            f"write {self.label}", "Check the path and the free space. No file was changed."
        )

    def open(self, binary: bool) -> int | Callable[[bytes], object]:
        if self._path == STDOUT:
            if sys.stdout is None:
                raise OSError(errno.EBADF, "it is closed")
            sys.stdout.flush()
            if self._descriptor is None:
                return _replaced_stdout(binary)
        if self._descriptor is None:
            self._descriptor = self._stage() if self.is_file else os.open(self._path, os.O_WRONLY)
            self._cleanup.callback(os.close, self._descriptor)
        if binary and os.isatty(self._descriptor):
            raise OnnxImportError(
                "binary output is not written to a terminal\nName a file with -o.",
                code="bad-output",
            )
        return self._descriptor

    def reserve(self, size: int) -> None:
        """Allocate a large file at once, which makes writing it quicker."""
        if self.is_file and self._descriptor is not None and size >= _RESERVE_FROM_BYTES:
            with contextlib.suppress(AttributeError, OSError):  # the write reports any trouble
                os.posix_fallocate(self._descriptor, 0, size)

    def _stage(self) -> int:
        self._cleanup.callback(_remove, self._staged)
        try:
            # A nameless file leaves nothing behind, even if the process is killed.
            if not os.path.isdir("/proc/self/fd"):
                raise OSError
            descriptor = os.open(self.directory, os.O_TMPFILE | os.O_WRONLY, 0o666)
            self._is_nameless = True
        except (AttributeError, OSError):
            descriptor = os.open(self._staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        if self.status is not None:
            with contextlib.suppress(OSError):  # some file systems have no modes
                os.fchmod(descriptor, stat.S_IMODE(self.status.st_mode))
        return descriptor

    def _give_name(self) -> None:
        if self._is_nameless:
            # Only with a directory descriptor does Python ask the kernel to follow the link.
            source = f"/proc/self/fd/{self._descriptor}"
            os.link(source, self._staged, src_dir_fd=self._descriptor, follow_symlinks=True)

    def _replace(self, undo: contextlib.ExitStack | None) -> None:
        if undo is not None and os.path.exists(self.real_path):
            backup = f"{self._staged}.old"
            undo.callback(_restore, backup, self.real_path)
            self._cleanup.callback(_remove, backup)
            try:
                os.link(self.real_path, backup)
            except OSError:  # no hard links here
                os.rename(self.real_path, backup)
        elif undo is not None:
            undo.callback(_remove, self.real_path)
        os.replace(self._staged, self.real_path)


def commit(destinations: Sequence[Destination]) -> None:
    """Put all the files in place. If one fails, or an interrupt comes, put the old ones back."""
    files = [destination for destination in destinations if destination.is_file]
    for file in files:
        with file.errors():
            file._give_name()
    with contextlib.ExitStack() as undo:
        for file in files:
            with file.errors():
                file._replace(undo if len(files) > 1 else None)
        undo.pop_all()


def _inherited_descriptor(path: str) -> int | None:
    """Return the open descriptor that the path stands for, which must not be replaced."""
    if path == STDOUT:
        try:
            # Another kind of object, as in a notebook, may not write to the descriptor it names.
            return sys.stdout.fileno() if isinstance(sys.stdout, io.TextIOWrapper) else None
        except (AttributeError, OSError, ValueError):
            return None
    absolute = os.path.abspath(path)
    found = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", absolute)
    return int(found[1]) if found else {"/dev/stdout": 1, "/dev/stderr": 2}.get(absolute)


def _replaced_stdout(binary: bool) -> Callable[[bytes], object]:
    """Return a writer for a sys.stdout that the calling program has replaced with an object."""
    stream = sys.stdout
    if hasattr(stream, "buffer"):
        return stream.buffer.write
    if binary:
        raise OnnxImportError(
            "standard output takes only text\nName a file with -o.", code="bad-output"
        )
    decoder = codecs.getincrementaldecoder("utf-8")()
    return lambda data: stream.write(decoder.decode(data))


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _restore(backup: str, path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.replace(backup, path)
