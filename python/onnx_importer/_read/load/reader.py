"""Reads a model's graph, from a binary file, a text file or memory."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from onnx_importer._ir.tensors.weights import Bytes, DataFile, Span, WeightStore
from onnx_importer._read.load import file_types, wire
from onnx_importer._read.load.in_memory import spool_model
from onnx_importer._read.load.text_fields import escape_invalid_text, has_invalid_text
from onnx_importer._support import thresholds
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, one_line, os_errors, quote
from onnx_importer._support.options import ImportOptions, Source


@dataclass
class RawModel:
    """A parsed model whose tensors are not yet checked."""

    label: str
    path: Path | None
    weights: WeightStore
    proto: ModelProto = field(default_factory=ModelProto)
    files: list[DataFile] = field(default_factory=list)
    size: int = 0  # of its file, or of its bytes
    # The data fields of a tensor that were left in the file.
    spans_of: Callable[[TensorProto], list[tuple[str, Span]]] = lambda tensor: []


def read_model(source: Source, options: ImportOptions, report: Report) -> RawModel:
    weights = WeightStore(options.temp_dir)
    if isinstance(source, ModelProto):
        raw = RawModel("the model", None, weights)
        _parse_binary(raw, spool_model(source, weights), report)
        return raw
    if not isinstance(source, str | os.PathLike):
        raw = RawModel("the model", None, weights)
        _parse_binary(raw, _require_content(raw, weights.spool(stream_chunks(source))), report)
        return raw
    raw = RawModel(quote(source), Path(source), weights)
    content = _locate(raw, Path(source))
    raw.size = content.size
    suffix = Path(source).suffix.lower()
    text_format = onnx.serialization.registry.get_format_from_file_extension(suffix)
    if text_format not in (None, "protobuf"):
        content = spool_model(_parse_text(raw, content, text_format), weights)
    _parse_binary(raw, content, report)
    return raw


def stream_chunks(source: object) -> Iterator[Bytes]:
    if isinstance(source, Bytes):
        yield source
        return
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise OnnxImportError(
            f"a model is a path, a ModelProto, bytes or a binary file, not {type(source).__name__}",
            code="not-a-model",
        )
    if getattr(source, "closed", False):
        raise OnnxImportError("cannot read the model: its file is closed", code="io")
    with os_errors("read the model"):
        while chunk := source.read(thresholds.CHUNK_BYTES):
            yield chunk


def _locate(raw: RawModel, path: Path) -> Span:
    """Return the model's bytes as a span. A pipe is copied, since weights are read later."""
    with os_errors(f"read the model {raw.label}", "Check the path and its permissions."):
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            inside = sorted(path.glob("*.onnx"))
            remedy = f"Did you mean {quote(inside[0])}?" if inside else "Name the .onnx file."
            raise OnnxImportError(
                f"{raw.label} is a directory, not a model\n"
                f"{remedy} To import every model in a directory, add --output-dir.",
                code="not-a-model",
            )
        if stat.S_ISREG(status.st_mode):
            raw.files.append(DataFile(str(path.absolute()), status))
            content = Span(raw.files[0], 0, status.st_size)
        elif stat.S_ISFIFO(status.st_mode):
            with path.open("rb") as pipe:
                content = raw.weights.spool(stream_chunks(pipe))
        else:
            raise OnnxImportError(
                f"{raw.label} is neither a file nor a pipe\nName the .onnx file.",
                code="not-a-model",
            )
    return _require_content(raw, content)


def _require_content(raw: RawModel, content: Span) -> Span:
    if not content.size:
        raise OnnxImportError(
            f"{raw.label} is empty\nExport or download the model again.", code="not-a-model"
        )
    return content


def _parse_text(raw: RawModel, content: Span, text_format: str) -> ModelProto:
    data = content.read()
    try:
        text = data.decode("utf-8-sig")
        if text_format == "onnxtxt":  # whose serializer would warn that it is experimental
            return onnx.parser.parse_model(text)
        return onnx.serialization.registry.get(text_format).deserialize_proto(text, ModelProto())
    except Exception as error:  # each parser has exception types of its own
        detail = error.args[0] if error.args and isinstance(error.args[0], bytes) else None
        reason = one_line(detail.decode(errors="replace") if detail else error)
        raise _not_a_model(
            raw,
            content,
            f"is not valid {text_format}: {reason}\n"
            "The extension selects the format. Text must be UTF-8; name a binary model .onnx.",
        ) from error


def _parse_binary(raw: RawModel, content: Span, report: Report) -> None:
    raw.size = raw.size or content.size
    with content.file.open() as descriptor, os_errors(f"read the model {raw.label}"):

        def read(offset: int, size: int) -> bytes:
            return os.pread(descriptor, min(size, content.size - offset), content.offset + offset)

        walker = wire.Walker(read, thresholds.SMALL_TENSOR_BYTES)
        try:
            stripped = walker.strip_model(content.size)
            try:
                raw.proto = ModelProto.FromString(stripped)
            except DecodeError:
                # Protobuf does not say why. A walk of every field finds deep nesting.
                wire.Walker(read, 0).strip_model(content.size)
                raise
        except (wire.WireError, DecodeError) as error:
            raise _not_a_model(raw, content, _explain(error, read(0, 1))) from error
    if not raw.proto.HasField("graph"):
        problem = "holds no graph: it is truncated, or not an ONNX model"
        raise _not_a_model(raw, content, f"{problem}\nExport or download the model again.")
    if has_invalid_text(stripped):
        escape_invalid_text(raw.proto)
        report.note("repaired: escaped the bytes in names that are not UTF-8", code="repaired")
    raw.spans_of = lambda tensor: [
        (cut.field, Span(content.file, content.offset + cut.offset, cut.size))
        for cut in walker.cuts_of(tensor)
    ]


def _explain(error: Exception, first_byte: bytes) -> str:
    if isinstance(error, wire.TooDeepError):
        return (
            f"nests subgraphs more than {thresholds.MAX_SUBGRAPH_DEPTH} deep, which is the limit\n"
            "Flatten the model's control flow."
        )
    # Every writer starts a model with its IR version, field 1.
    if isinstance(error, wire.TruncatedError) and first_byte == b"\x08":
        return "is truncated: it ends in the middle of a field\nExport or download it again."
    return (
        "is damaged, or is not an ONNX model\nExport or download it again. "
        "A model in text form needs the extension .onnxtxt, .textproto or .json."
    )


def _not_a_model(raw: RawModel, content: Span, otherwise: str) -> OnnxImportError:
    head = content._replace(size=min(content.size, file_types.HEAD_BYTES)).read()
    impostor = file_types.identify(head)
    if impostor is None:
        return OnnxImportError(f"{raw.label} {otherwise}", code="not-a-model")
    return OnnxImportError(
        f"{raw.label} is {impostor.what}, not an ONNX model\n{impostor.remedy}", code="not-a-model"
    )
