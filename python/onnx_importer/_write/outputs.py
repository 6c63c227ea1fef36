"""Writes all the files of one import together."""

from __future__ import annotations

import os
import shutil
import stat
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from onnx_importer._ir.model import Model
from onnx_importer._ir.tensors import layout
from onnx_importer._ir.tensors.weights import DataFile, Span
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, human_size, quote
from onnx_importer._support.options import StrPath
from onnx_importer._write.bytecode import bytecode_pieces, whole_bytecode
from onnx_importer._write.depfile import depfile_text, misread_names
from onnx_importer._write.destination import Destination, commit
from onnx_importer._write.irpa import irpa_pieces
from onnx_importer._write.mlir import Emitted, Placement, emit_with_weights
from onnx_importer._write.safetensors import safetensors_pieces
from onnx_importer._write.sink import Piece, Progress, Sink, total_size
from onnx_importer._write.text import text_pieces

_SUGGEST_FROM_BYTES = 10**9
_ELIDED_BANNER = b"// Large weights are elided. This module compiles, but computes with zeros.\n"


@dataclass(frozen=True)
class Request:
    """What to write, and where. A module path of "-" is standard output."""

    module: StrPath
    bytecode: bool = False
    debug_info: bool = False
    parameters: StrPath | None = None
    depfile: StrPath | None = None
    other_inputs: Sequence[DataFile] = ()  # further files that the import read
    # A build would take an output that is newer than a changed source to be up to date.
    rechecks_sources: bool = False
    strict: bool = False
    contents: Span | None = None  # the module's bytes, if another tool has made them
    is_compiled: bool = False  # it is a binary of IREE's

    @property
    def is_bytecode(self) -> bool:
        return self.bytecode or Path(self.module).suffix.lower() == ".mlirbc"


class _Output(NamedTuple):
    destination: Destination
    pieces: list[Piece]
    is_binary: bool


def write_outputs(
    model: Model,
    emitted: Emitted,
    placement: Placement,
    request: Request,
    report: Report,
    progress: Progress | None = None,
) -> None:
    sources = [*model.file.source_files, *request.other_inputs]
    outputs = _plan(model, emitted, placement, request)
    if request.depfile is not None:
        for problem in misread_names(request.module, (file.spelled for file in sources)):
            if request.strict:
                raise OnnxImportError(f"--strict makes an error of: {problem}", code="strict")
            report.warning(problem, code="depfile-name")
    protect_inputs([output.destination for output in outputs], sources)
    _require_space(outputs)
    _suggest_other_forms(emitted, request, report)
    total, written = sum(total_size(output.pieces) for output in outputs), 0

    def advance(count: int) -> None:
        nonlocal written
        written += count
        if progress is not None:
            progress(written, total)

    with ExitStack() as stack:
        sinks = []
        for destination, _, is_binary in outputs:
            with destination.errors():
                sinks.append(Sink(stack.enter_context(destination).open(is_binary), advance))
        for sink, (destination, pieces, _) in zip(sinks, outputs, strict=True):
            with destination.errors():
                destination.reserve(total_size(pieces))
                sink.write_all(pieces)
        for file in sources if request.rechecks_sources else ():
            file.require_unchanged()
        commit([output.destination for output in outputs])


def write_file(path: StrPath, data: bytes) -> None:
    """Write a small file of text, or standard output, with the same care."""
    write_files({path: [data]}, is_binary=False)


def write_files(files: Mapping[StrPath, list[Piece]], is_binary: bool) -> None:
    """Write all of them or none."""
    with ExitStack() as stack:
        destinations = [stack.enter_context(Destination(path)) for path in files]
        for destination, pieces in zip(destinations, files.values(), strict=True):
            with destination.errors():
                Sink(destination.open(is_binary), lambda _: None).write_all(pieces)
        commit(destinations)


def _plan(model: Model, emitted: Emitted, placement: Placement, request: Request) -> list[_Output]:
    """Return the outputs, with the module last: it may be a stream, which cannot be taken back."""
    outputs = []
    if request.parameters is not None:
        is_safetensors = Path(request.parameters).suffix.lower() == ".safetensors"
        encode = safetensors_pieces if is_safetensors else irpa_pieces
        pieces = encode(placement.parameters, model.file.weights)
        outputs.append(_Output(Destination(request.parameters), pieces, True))
    if request.depfile is not None:
        sources = [*model.file.source_files, *request.other_inputs]
        text = depfile_text(request.module, (file.spelled for file in sources))
        outputs.append(_Output(Destination(request.depfile), [text], False))
    if request.contents is not None:
        pieces = [request.contents]
    elif request.is_bytecode:
        pieces = bytecode_pieces(emitted, model.file.weights) or [
            whole_bytecode(emit_with_weights(model, placement, None))
        ]
    else:
        banner = [_ELIDED_BANNER] if placement.elides else []
        pieces = [*banner, *text_pieces(emitted, model.file.weights, request.debug_info)]
    return [
        *outputs,
        _Output(Destination(request.module), pieces, request.is_bytecode or request.is_compiled),
    ]


def require_writable(paths: Sequence[StrPath], sources: Sequence[DataFile]) -> None:
    destinations = list(map(Destination, paths))
    protect_inputs(destinations, sources)
    for destination in (destination for destination in destinations if destination.is_file):
        with destination as trial, trial.errors():
            trial.open(binary=True)


def protect_inputs(destinations: Sequence[Destination], sources: Sequence[DataFile]) -> None:
    inputs = {file.identity: file.spelled for file in sources}
    taken = set()
    for destination in destinations:
        status = destination.status
        is_regular = status is not None and stat.S_ISREG(status.st_mode)
        if status is not None and is_regular and (status.st_dev, status.st_ino) in inputs:
            raise OnnxImportError(
                f"{destination.label} is {quote(inputs[status.st_dev, status.st_ino])}, which "
                "this import reads\nChoose another output.",
                code="bad-output",
            )
        if destination.is_file and destination.real_path in taken:
            raise OnnxImportError(
                f"{destination.label} is named for two outputs\nChoose another.", code="bad-output"
            )
        taken.add(destination.real_path)


def _require_space(outputs: Sequence[_Output]) -> None:
    needed: Counter[int] = Counter()
    for destination, pieces, _ in outputs:
        if not destination.is_file:
            continue
        with destination.errors():
            device = os.stat(destination.directory).st_dev
            usage = shutil.disk_usage(destination.directory)
        needed[device] += total_size(pieces)
        if usage.total and needed[device] > usage.free:  # some file systems report no size
            raise OnnxImportError(
                f"cannot write {destination.label}: it needs {human_size(needed[device])}, but "
                f"the disk has {human_size(usage.free)} of free space\n"
                "Make room, or write elsewhere. --externalize-params with --no-save-params "
                "copies no weights.",
                code="no-space",
            )


def _suggest_other_forms(emitted: Emitted, request: Request, report: Report) -> None:
    inline = sum(map(layout.unpacked_size, emitted.resources.values()))
    if request.contents is None and inline > _SUGGEST_FROM_BYTES:
        advice = "--externalize-params keeps them out of the compiler"
        if not request.is_bytecode:
            advice += ", and --emit-bytecode halves the file"
        report.info(
            f"the module holds {human_size(inline)} of weights; {advice}", code="large-module"
        )
