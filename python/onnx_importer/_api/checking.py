"""The calls that compile a model: to keep, validate, time or reduce it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from onnx_importer._api.terms import in_python_terms, public_errors, translated
from onnx_importer._support.checks import Checks, Inputs
from onnx_importer._support.diagnostics import Diagnostic, Report
from onnx_importer._support.errors import OnnxImportError, os_errors
from onnx_importer._support.options import ImportOptions, Source, StrPath
from onnx_importer._support.packages import require_extra
from onnx_importer._support.results import BenchmarkResult, ReductionResult, ValidationResult


def compile_model(
    model: Source,
    path: StrPath,
    options: ImportOptions | None = None,
    *,
    iree_flags: Sequence[str] = (),
    timeout: float | None = None,
    parameters: StrPath | None = None,
) -> tuple[Diagnostic, ...]:
    """Import a model, compile it with IREE, and write the binary for `backend.load`."""
    checks = _checks((), None, None, timeout, iree_flags)
    options, report = options or ImportOptions(), Report()
    with public_errors():
        from onnx_importer._compile import write_compiled
        from onnx_importer._pipeline import run_pipeline
        from onnx_importer._write import Request

        require_extra("compile_model", needs_reference=False)
        if parameters is not None:
            options = dataclasses.replace(options, externalize_params=True)
        imported = run_pipeline(model, options, report)
        with imported.model.file.weights:
            request = Request(path, parameters=parameters, is_compiled=True)
            write_compiled(imported, request, options, checks)
    return translated(report.diagnostics)


def benchmark_model(
    model: Source,
    options: ImportOptions | None = None,
    *,
    inputs: Inputs | Sequence[Inputs] = (),
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
    iree_flags: Sequence[str] = (),
    device: str | None = None,
    seed: int = 0,
    threads: int = 1,
) -> BenchmarkResult:
    """Validate a model and, if it passes, time it beside ONNX Runtime on the first inputs."""
    checks = _checks(inputs, rtol, atol, timeout, iree_flags, device, seed)
    options, report = options or ImportOptions(), Report()
    if threads < 1:
        raise OnnxImportError(f"threads cannot be {threads}", code="bad-option")
    with public_errors(), _rereadable(model, options) as source:
        from onnx_importer._check.benchmark import benchmark
        from onnx_importer._pipeline import run_pipeline

        require_extra("--benchmark")
        imported = run_pipeline(source, options, report)
        with imported.model.file.weights:
            result = benchmark(source, imported, options, checks, threads)
    return dataclasses.replace(result, validation=_for_python(result.validation, report))


def _for_python(result: ValidationResult, report: Report) -> ValidationResult:
    message = result.message and in_python_terms(result.message)
    return dataclasses.replace(result, message=message, diagnostics=translated(report.diagnostics))


def validate_model(
    model: Source,
    options: ImportOptions | None = None,
    *,
    inputs: Inputs | Sequence[Inputs] = (),
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
    iree_flags: Sequence[str] = (),
    device: str | None = None,
    seed: int = 0,
    save_tensors: StrPath | None = None,
) -> ValidationResult:
    """Import, compile and run a model, and compare the outputs with ONNX Runtime's.

    A model that fails gives a result that says so. Only a bad request raises OnnxImportError.
    """
    checks = _checks(inputs, rtol, atol, timeout, iree_flags, device, seed, save_tensors)
    options, report = options or ImportOptions(), Report()
    with public_errors(), _rereadable(model, options) as source:
        from onnx_importer._check.validate import validate
        from onnx_importer._pipeline import run_pipeline

        require_extra()
        try:
            imported = run_pipeline(source, options, report)
        except OnnxImportError as error:
            if error.code == "bad-option":
                raise
            result = ValidationResult("import", error.code, str(error))
        else:
            with imported.model.file.weights:
                result = validate(source, imported, options, checks)
    return _for_python(result, report)


def reduce_model(
    model: Source,
    path: StrPath,
    options: ImportOptions | None = None,
    *,
    inputs: Inputs | Sequence[Inputs] = (),
    rtol: float | None = None,
    atol: float | None = None,
    timeout: float | None = None,
    iree_flags: Sequence[str] = (),
    device: str | None = None,
    seed: int = 0,
    time_limit: float | None = None,
) -> ReductionResult:
    """Validate a model and, if it fails, write the smallest one that fails alike to `path`."""
    checks = _checks(inputs, rtol, atol, timeout, iree_flags, device, seed)
    options = options or ImportOptions()
    with public_errors(), _rereadable(model, options) as source:
        from onnx_importer._check.reduce import Listener, plan_files, reduce
        from onnx_importer._pipeline import run_pipeline

        require_extra("--reduce")
        imported = run_pipeline(source, options, Report())
        with imported.model.file.weights:
            files = plan_files(path, imported)
            result = reduce(source, imported, options, checks, files, time_limit, Listener())
    return dataclasses.replace(result, message=result.message and in_python_terms(result.message))


def _checks(
    inputs: Inputs | Sequence[Inputs],
    rtol: float | None,
    atol: float | None,
    timeout: float | None,
    iree_flags: Sequence[str],
    device: str | None = None,
    seed: int = 0,
    tensor_dir: StrPath | None = None,
) -> Checks:
    if isinstance(iree_flags, str):
        raise OnnxImportError("iree_flags is a list of flags, not one string", code="bad-option")
    for name, number in {"rtol": rtol, "atol": atol, "timeout": timeout, "seed": seed}.items():
        if number is not None and not 0 <= number < float("inf"):
            raise OnnxImportError(f"{name} cannot be {number}", code="bad-option")
    sets = [inputs] if isinstance(inputs, str | os.PathLike | Mapping) else list(inputs)
    return Checks(sets, rtol, atol, timeout, iree_flags, device, None, seed, tensor_dir)


@contextmanager
def _rereadable(model: Source, options: ImportOptions) -> Iterator[Source]:
    """A stream can be read only once, so it is kept in a file."""
    from onnx_importer._read.load.reader import stream_chunks
    from onnx_importer._support.scratch import scratch_directory

    if not hasattr(model, "read"):
        yield model
        return
    with scratch_directory(options, Report()) as directory:
        with os_errors("copy the model"), (path := directory / "model.onnx").open("wb") as file:
            file.writelines(stream_chunks(model))
        yield path
