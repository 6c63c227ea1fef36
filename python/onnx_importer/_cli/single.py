"""Imports one model."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

from onnx_importer._cli.options import options_from
from onnx_importer._cli.terminal import ProgressBar, say
from onnx_importer._core.diagnostics import Diagnostic, Report
from onnx_importer._pipeline import run_pipeline
from onnx_importer._write import Progress, Request


def import_with_messages(args: argparse.Namespace) -> None:
    def show(diagnostic: Diagnostic) -> None:
        if diagnostic.severity == "warning" and args.strict:
            return  # the error repeats it
        is_asked_for = args.keep_temps and diagnostic.severity == "info"
        if args.verbose or is_asked_for or not (args.quiet or diagnostic.severity == "note"):
            say(str(diagnostic))

    def show_stage(name: str, seconds: float) -> None:
        if args.verbose:
            bar.close()
            say(f"{name:<8} {seconds:7.3f} s")

    with ProgressBar("writing", unit="B", enabled=not args.quiet) as bar:
        if args.output_file in (None, "", "-"):
            bar.disable_if_stdout_is_terminal()
        import_one(args, Report(show, show_stage), bar.update, (lambda _: None) if args.quiet else say)


def import_one(
    args: argparse.Namespace,
    report: Report,
    progress: Progress | None,
    show_result: Callable[[str], None],
) -> None:
    options = options_from(args)
    if args.validate:
        from onnx_importer import _validate

        _validate.require_extra()
    imported = run_pipeline(args.input_file, options, report)
    imported.write(_request(args), progress)
    if args.validate:
        with report.stage("validate"):
            _validate.validate(args.input_file, imported, options, args.inputs, show_result)


def _request(args: argparse.Namespace) -> Request:
    output = args.output_file or "-"
    parameters = None
    if args.externalize_params and args.save_params:
        parameters = args.save_params_to or default_parameter_file(Path(output))
    other_inputs = [path for _, path in args.freeze_input] + ([args.inputs] if args.inputs else [])
    return Request(
        output, args.emit_bytecode, args.mlir_print_debuginfo, parameters, args.depfile, other_inputs
    )


def default_parameter_file(output: Path) -> Path:
    return output.parent / f"{output.stem}_params.irpa"
