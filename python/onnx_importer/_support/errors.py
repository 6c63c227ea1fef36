"""The one error type, and helpers that keep names from a model harmless in messages."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

TEMP_DIR_REMEDY = "Choose another directory with --temp-dir."
NO_CHECK_REMEDY = "Fix the model, or pass --no-check to import it as it is."
# These say nothing of any model, so they end a batch.
OF_THE_MACHINE = ("missing-package", "no-device")
_LONGEST_NAME = 160


class OnnxImportError(Exception):
    """The import failed. The message names the culprit, the cause and the remedy.

    `code` says what kind of failure it is. It is stable, while messages may be reworded.
    """

    code = "error"

    def __init__(self, *args: object, code: str | None = None) -> None:
        super().__init__(*args)
        if code is not None:
            self.code = code


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shorten(text: str, limit: int) -> str:
    """Cut the middle out of a text that is longer than the limit."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}...{text[-(limit // 2) :]}"


def quote(name: str | os.PathLike[str]) -> str:
    """Return a name or path as it should stand in a message."""
    return f"'{shorten(printable(os.fspath(name)), _LONGEST_NAME)}'"


def one_line(message: object, limit: int = 400) -> str:
    """Return another library's message as one short, printable line."""
    return shorten(printable(" ".join(str(message).split())), limit)


def listing(items: Sequence[str], limit: int = 3) -> str:
    """Join the first items, and count the rest."""
    shown = ", ".join(items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def counted(count: int, noun: str) -> str:
    """Return, for example, '1 node' or '2 nodes'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def human_size(size: float) -> str:
    """Return a byte count in decimal units."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


@contextmanager
def os_errors(action: str, remedy: str = "") -> Iterator[None]:
    """Turn an OSError into 'cannot ACTION: reason'."""
    try:
        yield
    except OSError as error:
        message = f"cannot {action}: {error.strerror or error}"
        raise OnnxImportError(f"{message}\n{remedy}" if remedy else message, code="io") from error


@contextmanager
def internal_errors() -> Iterator[None]:
    """Report anything but an OnnxImportError as a bug of ours, keeping it as the cause."""
    try:
        yield
    except OnnxImportError:
        raise
    except MemoryError as error:
        raise OnnxImportError(
            "out of memory\nRaise the memory limit and try again.", code="out-of-memory"
        ) from error
    except RecursionError as error:
        raise OnnxImportError(
            "the model nests too deeply for Python's stack\nFlatten its control flow.",
            code="too-large",
        ) from error
    except Exception as error:
        raise internal_error(f"{type(error).__name__}: {one_line(error)}") from error


def internal_error(what: str) -> InternalError:
    return InternalError(
        f"internal error: {what}\n"
        "This is a bug in onnx-importer. Please report it, with the traceback that -v shows."
    )


class InternalError(OnnxImportError):
    """A bug, as opposed to bad input."""

    code = "internal"
