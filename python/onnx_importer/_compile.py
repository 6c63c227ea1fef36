"""From an import to a binary of IREE's. Nothing here runs it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnx_importer._backends.signature import signature_of
from onnx_importer._backends.targets import find_target
from onnx_importer._backends.toolchains import CompileError, compile_module, iree, time_allowed
from onnx_importer._backends.tuning import speed_flags
from onnx_importer._ir.tensors.weights import DataFile, Span, byte_count
from onnx_importer._pipeline import Imported, blame
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, printable, quote
from onnx_importer._support.options import ImportOptions, StrPath
from onnx_importer._support.packages import version_of
from onnx_importer._support.scratch import scratch_directory
from onnx_importer._support.waiting import heartbeat
from onnx_importer._write import Destination, Request
from onnx_importer._write.mlir import emit_skeleton

_MAX_INLINE_BYTES = 10**9  # IREE needs many times the inline weights in memory


def needs_parameters(imported: Imported, options: ImportOptions) -> bool:
    inline_bytes = sum(map(byte_count, imported.emitted.resources.values()))
    return inline_bytes > _MAX_INLINE_BYTES and find_target(options).includes_iree


def parameter_file(module: StrPath) -> Path:
    """Return where a module's parameters are by default."""
    return Path(module).parent / f"{Path(module).stem}_params.irpa"


def compile_import(
    imported: Imported,
    options: ImportOptions,
    checks: Checks,
    binary: Path,
    written: Path | None = None,
    flags: Sequence[str] = (),
) -> None:
    """Compile the `written` module, or else a copy beside the binary that has its signature."""
    report, given = imported.report, [*checks.iree_flags, *flags]
    flags = iree.compile_flags(given, find_target(options))
    if written is None:
        placement, version = imported.placement, version_of("iree-base-compiler") or ""
        scope = placement.scope if placement.parameters or placement.parameter_inputs else None
        signature = signature_of(
            imported.model, placement.parameter_inputs, scope, iree.driver_for(flags), version
        )
        placement = replace(placement, reflection=signature.to_json())
        signed = Imported(
            imported.model, placement, emit_skeleton(imported.model, placement), Report()
        )
        signed.write(Request(written := binary.with_suffix(".mlirbc")))
    module, timeout = written, time_allowed(imported.model, checks.timeout)

    def attempt(*further: str) -> None:
        command = shlex.join(["iree-compile", str(module), *flags, *further, "-o", str(binary)])
        report.note(printable(command), code="command")
        with heartbeat(f"compiling the {binary.stem}", timeout, checks.progress):
            compile_module(options.target, module, binary, timeout, [*flags, *further])

    with report.stage("compile"):
        if checks.picks_flags and (faster := speed_flags(imported.model, options, given)):
            with suppress(CompileError):  # an optimization must not cost a model that works
                return attempt(*faster)
        return attempt()


def with_settled_flags(
    imported: Imported, options: ImportOptions, checks: Checks, binary: Path
) -> Checks:
    """Return checks that give any model the flags with which this one's compile would end."""
    plain = replace(checks, picks_flags=False)
    if not (faster := speed_flags(imported.model, options, checks.iree_flags)):
        return plain
    tuned = replace(plain, iree_flags=[*checks.iree_flags, *faster])
    try:
        compile_import(imported, options, tuned, binary)
    except OnnxImportError as error:
        return plain if isinstance(error, CompileError) else tuned
    return tuned


def compile_or_blame(
    imported: Imported, options: ImportOptions, checks: Checks, binary: Path
) -> Span:
    try:
        compile_import(imported, options, checks, binary)
    except CompileError as error:
        raise CompileError(f"{error}{blame(imported, error)}") from error
    status = binary.stat()
    return Span(DataFile(str(binary), status), 0, status.st_size)


def write_compiled(
    imported: Imported,
    request: Request,
    options: ImportOptions,
    checks: Checks,
    saves_parameters: bool = True,
) -> tuple[Imported, Request]:
    """Return what was written, which has parameters if the weights were too large without."""
    if needs_parameters(imported, options):
        imported = imported.with_parameters(options)
        imported.report.info(
            "the weights are so large that they become parameters", code="large-module"
        )
    if imported.placement.uses_parameters and saves_parameters and request.parameters is None:
        if not Destination(request.module).is_file:
            message = f"the weights need a file of their own, beside {quote(request.module)}"
            raise OnnxImportError(f"{message}\nName a file with -o.", code="bad-output")
        request = replace(request, parameters=parameter_file(request.module))
    if not imported.placement.uses_parameters:
        request = replace(request, parameters=None)
    imported.require_writable(request)
    with scratch_directory(options, imported.report) as scratch:
        contents = compile_or_blame(imported, options, checks, scratch / "module.vmfb")
        imported.write(replace(request, contents=contents))
    return imported, request
