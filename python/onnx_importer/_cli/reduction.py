"""Runs --reduce, and tells the user what came of it."""

from __future__ import annotations

import argparse
import math
import os
import shlex
import time
from collections import Counter
from pathlib import Path

from onnx_importer._check.reduce import Case, Listener, plan_files, reduce
from onnx_importer._cli.arguments import parse_arguments
from onnx_importer._cli.options import checks_from, options_from
from onnx_importer._cli.single import request_from, write_lowered
from onnx_importer._cli.terminal import is_shown, private_values, say, tell
from onnx_importer._ir.proto.graphs import operator_name
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import (
    OnnxImportError,
    counted,
    human_size,
    listing,
    printable,
    quote,
)
from onnx_importer._support.packages import require_extra
from onnx_importer._support.results import ReductionResult

# The flags that change the verdict. Those for files, shapes and inputs are built into the result.
_FLAGS = """target no_legalize no_optimize disable_rule keep_op rules opset_version clear_domain
    disable_function_expansion_allowlist no_check externalize_params num_elements_threshold
    externalize_inputs_threshold rtol atol device"""


def reduce_with_messages(args: argparse.Namespace) -> None:
    require_extra("--reduce")
    request, options, narrator = request_from(args), options_from(args), _Narrator(args)
    report = Report(lambda item: say(str(item)) if is_shown(item, args) else None)
    imported = run_pipeline(args.input_file, options, report)
    files = plan_files(args.reduce, imported, request)
    if args.output_file and args.lower:
        write_lowered(imported, request, args)
    elif args.output_file:
        imported.write(request)
    checks = checks_from(args)
    result = reduce(args.input_file, imported, options, checks, files, args.time_limit, narrator)
    if result.code is not None:
        raise OnnxImportError(result.message, code=result.code)
    if not args.quiet:
        tell("IREE and ONNX Runtime agree, so there is nothing to reduce.")


def reduce_quietly(args: argparse.Namespace, path: Path) -> ReductionResult:
    options, checks = options_from(args), checks_from(args)
    imported = run_pipeline(args.input_file, options, Report())
    files = plan_files(path, imported, request_from(args))
    return reduce(args.input_file, imported, options, checks, files, args.time_limit, Listener())


class _Narrator(Listener):
    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self._start = args, time.monotonic()

    def step(self, name: str, case: Case) -> None:
        if not self._args.quiet:
            say(f"{time.monotonic() - self._start:5.0f} s  {name}: {_describe(case)}")

    def failure(self, message: str) -> None:
        if not self._args.quiet:
            say(message)

    def saved(self, result: ReductionResult, case: Case, patience: float) -> None:
        if not result.is_finished and time.monotonic() - self._start > (
            self._args.time_limit or math.inf
        ):
            say("The time limit has passed. Run --reduce on the result to go on.")
        tell(f"wrote {listing(list(map(quote, result.files)))}: {_describe(case)}")
        if result.private_tensors:
            tell(private_values(result.private_tensors))
        tell("To reproduce:")
        for words in _commands(self._args, result, patience):
            tell(f"  {printable(shlex.join(words))}")


def _describe(case: Case) -> str:
    counts = Counter(map(operator_name, case.nodes()))
    nodes = counted(counts.total(), "node")
    return f"{nodes} ({listing(list(counts), 4)}), {human_size(case.data_bytes())} of data"


def _commands(
    args: argparse.Namespace, result: ReductionResult, patience: float
) -> list[list[str]]:
    model, inputs, module, script = (
        os.path.join(".", path) if str(path).startswith(("-", "@")) else str(path)
        for path in (*result.files[:2], *map(result.files[0].with_suffix, (".mlir", ".sh")))
    )
    command = ["onnx-importer", model, "-o", module, *_changed_flags(args)]
    command += ["--validate", "--inputs", inputs]
    if result.code == "timed-out":
        command += ["--timeout", str(math.ceil(patience))]
    return [command, ["sh", script]]


def _changed_flags(args: argparse.Namespace) -> list[str]:
    defaults, flags = parse_arguments(["model"]), ["--no-data-prop"] * (not args.data_prop)
    for name in _FLAGS.split():
        if (value := getattr(args, name)) != getattr(defaults, name):
            for item in value if isinstance(value, list) else [value]:
                flags += [f"--{name.replace('_', '-')}", *([] if item is True else [str(item)])]
    return [*flags, *(f"--iree-flag={flag}" for flag in args.iree_flag)]
