"""Imports one model."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from dataclasses import replace

from onnx_importer._backends.toolchains import time_allowed
from onnx_importer._cli.options import checks_from, input_paths, options_from, progress_from
from onnx_importer._cli.terminal import ProgressBar, is_shown, say, tell
from onnx_importer._cli.times import describe_times
from onnx_importer._compile import parameter_file, write_compiled
from onnx_importer._ir.tensors.weights import DataFile
from onnx_importer._pipeline import Imported, run_pipeline
from onnx_importer._support.diagnostics import Diagnostic, Report
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.packages import require_extra
from onnx_importer._support.results import BenchmarkResult, ValidationResult
from onnx_importer._support.waiting import heartbeat
from onnx_importer._write import Progress, Request


def import_with_messages(args: argparse.Namespace) -> None:
    def show(diagnostic: Diagnostic) -> None:
        if is_shown(diagnostic, args):
            say(str(diagnostic))

    def show_stage(name: str, seconds: float) -> None:
        if args.verbose:
            bar.close()
            say(f"{name:<8} {seconds:7.3f} s")

    def show_result(line: str) -> None:
        if not args.quiet:
            (say if to_stdout else tell)(line)

    writes = args.output_file or args.compile or not args.benchmark
    to_stdout = writes and args.output_file in (None, "", "-", "/dev/stdout")
    # A bar would be mixed into a module that is printed to the same terminal.
    shares_terminal = to_stdout and sys.stdout is not None and sys.stdout.isatty()
    with ProgressBar("writing", unit="B", enabled=not (args.quiet or shares_terminal)) as bar:
        result = import_one(args, Report(show, show_stage), bar.update, show_result).validation
    if not result.passed:
        raise OnnxImportError(result.message, code=result.code)


def import_one(
    args: argparse.Namespace,
    report: Report,
    progress: Progress | None,
    show_result: Callable[[str], None],
) -> BenchmarkResult:
    request, options, checks = request_from(args), options_from(args), checks_from(args)
    if args.validate or args.benchmark:
        require_extra("--benchmark" if args.benchmark else "--validate")
    elif args.compile:
        require_extra("--compile", needs_reference=False)
    imported = run_pipeline(args.input_file, options, report)
    with imported.model.file.weights:
        if args.compile:
            imported, request = write_compiled(imported, request, options, checks, args.save_params)
            options = replace(options, externalize_params=imported.placement.uses_parameters)
        elif args.lower:
            write_lowered(imported, request, args)
        elif args.output_file or not args.benchmark:
            imported.write(request, progress)
        if args.test_data and not checks.inputs:
            report.info("it has no test data, so its inputs are seeded", code="validated")
        if args.benchmark:
            from onnx_importer._check.benchmark import benchmark

            threads = args.threads or 1
            result = benchmark(args.input_file, imported, options, checks, threads, show_result)
            for line in describe_times(result, threads):
                show_result(line)
            return result
        if not args.validate:
            return BenchmarkResult(ValidationResult())
        from onnx_importer._check.validate import validate

        written = None if args.lower else request
        return BenchmarkResult(
            validate(args.input_file, imported, options, checks, written, show_result)
        )


def write_lowered(imported: Imported, request: Request, args: argparse.Namespace) -> None:
    timeout = time_allowed(imported.model, args.timeout)
    with heartbeat("lowering the module", timeout, progress_from(args)):
        imported.write_lowered(request, options_from(args), timeout)


def request_from(args: argparse.Namespace) -> Request:
    output = args.output_file or "-"
    parameters = None
    if args.externalize_params and args.save_params:
        parameters = args.save_params_to or parameter_file(output)
    elif args.compile and args.save_params:  # for weights that prove too large
        parameters = args.save_params_to
    other_inputs = [path for _, path in args.freeze_input]
    for path in input_paths(args):
        other_inputs += sorted(path.rglob("*.pb")) if os.path.isdir(path) else [path]
    return Request(
        output,
        args.emit_bytecode,
        args.mlir_print_debuginfo,
        parameters,
        args.depfile,
        [DataFile(str(path), path.stat()) for path in other_inputs if os.path.isfile(path)],
        rechecks_sources=True,
        strict=args.strict,
        is_compiled=args.compile,
    )
