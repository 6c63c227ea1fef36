"""Runs --reduce, and tells the user what came of it."""

from __future__ import annotations

import argparse
import math
import os
import shlex
import time
from collections import Counter
from contextlib import closing

from onnx_importer._cli.arguments import parse_arguments
from onnx_importer._cli.options import options_from
from onnx_importer._cli.single import request_from
from onnx_importer._cli.terminal import is_shown, say, tell
from onnx_importer._pipeline import Imported, run_pipeline
from onnx_importer._proto.graphs import operator_name
from onnx_importer._reduce import Case, Files, Judge, Reduction, Store, TimeIsUpError, first_case
from onnx_importer._reduce.judge import Failure
from onnx_importer._reduce.seeding import originals
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import (
    OnnxImportError,
    counted,
    human_size,
    listing,
    printable,
    quote,
)
from onnx_importer._system.scratch import scratch_directory
from onnx_importer._toolchains import iree, torch_mlir
from onnx_importer._validate import reference, require_extra
from onnx_importer._validate.samples import sample_inputs
from onnx_importer._write import Destination, protect_inputs

# The flags that change the module. Those for files, shapes and inputs are built into the result.
_FLAGS = """target no_legalize opset_version clear_domain disable_function_expansion_allowlist
    no_check externalize_params num_elements_threshold externalize_inputs_threshold"""


def reduce_with_messages(args: argparse.Namespace) -> None:
    require_extra("--reduce")
    options, start = options_from(args), time.monotonic()
    report = Report(lambda item: say(str(item)) if is_shown(item, args) else None)
    imported = run_pipeline(args.input_file, options, report)
    files = _plan_files(args, imported)
    if args.output_file:
        imported.write(request_from(args))
    feeds = sample_inputs(imported.model, args.inputs)

    def show(step: str, case: Case) -> None:
        if not args.quiet:
            say(f"{time.monotonic() - start:5.0f} s  {step}: {_describe(case)}")

    with scratch_directory(options, report) as directory:
        store = Store(directory)
        with closing(Judge(options, store, args.timeout, args.time_limit)) as judge:
            case = first_case(args.input_file, options, feeds, store)
            show("validating", case)
            if (failure := _first_failure(args, case, judge)) is None:
                if not args.quiet:
                    tell("IREE and ONNX Runtime agree, so there is nothing to reduce.")
                return
            if not args.quiet:
                say(failure.message)
            reduction = Reduction(case, failure, judge, store, lambda s: show(s, reduction.best))
            try:
                reduction.run()
            except TimeIsUpError:
                say("The time limit has passed. Run --reduce on the result to go on.")
            finally:  # also on an interrupt
                written = [quote(path) for path in files.save(reduction.best, store)]
                tell(f"wrote {listing(written)}: {_describe(reduction.best)}")
                tell(_instructions(args, files, reduction, judge))
    raise OnnxImportError(reduction.failure.message, code=reduction.failure.code)


def _plan_files(args: argparse.Namespace, imported: Imported) -> Files:
    """Refuse a bad name now, not after the work."""
    if not args.input_file.is_file():
        raise OnnxImportError(
            "--reduce reads the model again, so it cannot be a pipe", code="bad-option"
        )
    if not Destination(args.reduce).is_file:
        raise OnnxImportError("--reduce needs the name of a file", code="bad-output")
    files = Files(args.reduce)
    paths = [files.model, files.inputs, files.data, *filter(None, [args.output_file])]
    destinations = list(map(Destination, paths))
    protect_inputs(destinations, imported.model, request_from(args).other_inputs)
    with destinations[0] as trial, trial.errors():
        trial.open(binary=True)
    return files


def _first_failure(args: argparse.Namespace, case: Case, judge: Judge) -> Failure | None:
    try:
        try:
            expected = judge.expected(case)
        except OnnxImportError as error:
            raise reference.failure(args.input_file, error, args.inputs is None) from error
        return judge.failure(case, expected)
    except TimeIsUpError:
        raise OnnxImportError(
            "the time limit passed before the first validation ended, so nothing was written\n"
            "Raise --time-limit or, to reduce a hang, give a shorter --timeout.",
            code="timed-out",
        ) from None


def _describe(case: Case) -> str:
    counts = Counter(map(operator_name, case.nodes()))
    nodes = counted(counts.total(), "node")
    return f"{nodes} ({listing(list(counts), 4)}), {human_size(case.data_bytes())} of data"


def _instructions(
    args: argparse.Namespace, files: Files, reduction: Reduction, judge: Judge
) -> str:
    lines = []
    if kept := [quote(name) for name in originals(reduction.best)]:
        lines.append(
            f"These hold the model's own values, or ones made from them: {listing(kept, 10)}"
        )
    model, inputs, module, binary = (
        os.path.join(".", path) if str(path).startswith(("-", "@")) else str(path)
        for path in (files.model, files.inputs, *map(files.model.with_suffix, (".mlir", ".vmfb")))
    )
    command = ["onnx-importer", model, "-o", module, *_changed_flags(args)]
    command += ["--validate", "--inputs", inputs]
    if reduction.failure.code == "timed-out":
        command += ["--timeout", str(math.ceil(judge.patience(reduction.best)))]
    commands = [command]
    if (target := getattr(args, "target", None)) in torch_mlir.PIPELINES:
        commands.append(["torch-mlir-opt", module, torch_mlir.pipeline_flag(target)])
    else:
        commands.append(["iree-compile", module, *iree.CPU_FLAGS, "-o", binary])
    lines += ["To reproduce:", *(f"  {printable(shlex.join(words))}" for words in commands)]
    return "\n".join(lines)


def _changed_flags(args: argparse.Namespace) -> list[str]:
    defaults, flags = parse_arguments(["model"]), ["--no-data-prop"] * (not args.data_prop)
    for name in _FLAGS.split():
        if (value := getattr(args, name)) != getattr(defaults, name):
            flags += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return flags
