"""Imports one model."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from onnx_importer._cli.options import options_from
from onnx_importer._cli.terminal import ProgressBar, is_shown, say, tell
from onnx_importer._pipeline import run_pipeline
from onnx_importer._reporting.diagnostics import Diagnostic, Report
from onnx_importer._system.scratch import scratch_directory
from onnx_importer._tensors.weights import DataFile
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

    to_stdout = args.output_file in (None, "", "-", "/dev/stdout")
    # A bar would be mixed into a module that is printed to the same terminal.
    shares_terminal = to_stdout and sys.stdout is not None and sys.stdout.isatty()
    with ProgressBar("writing", unit="B", enabled=not (args.quiet or shares_terminal)) as bar:
        import_one(args, Report(show, show_stage), bar.update, show_result)


def import_one(
    args: argparse.Namespace,
    report: Report,
    progress: Progress | None,
    show_result: Callable[[str], None],
) -> None:
    request, options = request_from(args), options_from(args)
    if args.validate:
        from onnx_importer import _validate

        _validate.require_extra()
    imported = run_pipeline(args.input_file, options, report)
    imported.write(request, progress)
    if args.validate:
        with report.stage("validate"), scratch_directory(options, report) as directory:
            runner = _validate.Runner(options.target, directory, getattr(args, "timeout", None))
            with closing(runner):
                validation = _validate.Validation(
                    args.input_file, imported, options, directory, runner
                )
                validation.run(request, args.inputs, show_result)


def request_from(args: argparse.Namespace) -> Request:
    output = args.output_file or "-"
    parameters = None
    if args.externalize_params and args.save_params:
        parameters = args.save_params_to or _default_parameter_file(Path(output))
    other_inputs = [path for _, path in args.freeze_input] + ([args.inputs] if args.inputs else [])
    return Request(
        output,
        args.emit_bytecode,
        args.mlir_print_debuginfo,
        parameters,
        args.depfile,
        [DataFile(str(path), path.stat()) for path in other_inputs if os.path.isfile(path)],
        rechecks_sources=True,
        strict=args.strict,
    )


def _default_parameter_file(output: Path) -> Path:
    return output.parent / f"{output.stem}_params.irpa"
