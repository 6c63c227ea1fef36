"""What a worker process does for one model of a batch."""

from __future__ import annotations

import argparse
import os
import time
import traceback
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from onnx_importer._cli.arguments import changed_flags
from onnx_importer._cli.batch.plan import Job
from onnx_importer._support.diagnostics import Diagnostic, Report
from onnx_importer._support.errors import (
    OF_THE_MACHINE,
    InternalError,
    OnnxImportError,
    internal_errors,
    os_errors,
    quote,
)
from onnx_importer._support.packages import missing_package
from onnx_importer._support.results import Stage, ValidationResult


class InputSource(NamedTuple):
    path: str  # from the model's folder
    has_outputs: bool


class Mismatch(NamedTuple):
    """How wrong one output is, over all sets of inputs."""

    error: float = 0
    elements: int = 0
    sets: int = 0


@dataclass
class Outcome:
    job: Job
    seconds: float = 0
    stage: Stage | None = None  # where it failed
    code: str | None = None
    error: str | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)
    is_validated: bool = False
    is_compiled: bool = False  # or was to be
    compile_seconds: float | None = None
    run_seconds: float | None = None
    reference_seconds: float | None = None
    largest_error: float | None = None
    flags: dict[str, Any] = field(default_factory=dict)  # where they differ from the batch's
    inputs: list[InputSource] = field(default_factory=list)  # none if they were seeded
    mismatches: dict[str, Mismatch] = field(default_factory=dict)  # by output
    reduced: Path | None = None
    private_tensors: tuple[str, ...] = ()

    @property
    def warnings(self) -> list[Diagnostic]:
        return [item for item in self.diagnostics if item.severity == "warning"]


def run_job(shared: argparse.Namespace, job: Job) -> Outcome:
    start, report, outcome = time.perf_counter(), Report(), Outcome(job)
    try:
        with internal_errors():
            result = _work(shared, report, outcome)
    except OnnxImportError as error:
        if error.code in OF_THE_MACHINE:  # a fault of the run, and of no model
            raise
        if isinstance(error.__cause__, ImportError):
            raise missing_package(f"a package cannot be loaded: {error.__cause__}") from error
        message = str(error)
        if shared.verbose and isinstance(error, InternalError):
            message += "\n" + "".join(traceback.format_exception(error.__cause__))
        stage: Stage = "compile" if error.code in ("compile-failed", "timed-out") else "import"
        result = ValidationResult(stage, error.code, message)
    outcome.stage, outcome.code, outcome.error = result.stage, result.code, result.message
    outcome.largest_error = max((output.error for output in result.outputs), default=None)
    for output in (output for output in result.outputs if not output.matches):
        so_far = outcome.mismatches.get(output.name, Mismatch())
        outcome.mismatches[output.name] = Mismatch(
            max(so_far.error, output.error),
            so_far.elements + output.wrong_elements,
            so_far.sets + 1,
        )
    outcome.compile_seconds = report.seconds.get("compile")
    outcome.diagnostics, outcome.seconds = list(report.diagnostics), time.perf_counter() - start
    return outcome


def _work(shared: argparse.Namespace, report: Report, outcome: Outcome) -> ValidationResult:
    # These are heavy, and the parent never needs them.
    from onnx_importer._cli.batch.model_flags import flags_for
    from onnx_importer._cli.inspection import write_inspection
    from onnx_importer._cli.options import input_paths
    from onnx_importer._cli.single import import_one

    job = outcome.job
    args = flags_for(job, shared)
    outcome.flags = changed_flags(args, shared)
    _make_parent(job.output)
    if args.inspect:
        write_inspection(args, job.output)
        return ValidationResult()
    outcome.is_validated = args.validate = (
        args.validate or args.benchmark or args.reduce is not None
    )
    outcome.is_compiled = args.validate or args.compile
    outcome.inputs = [
        InputSource(os.path.relpath(path, job.model.parent), any(path.glob("output_*.pb")))
        for path in (input_paths(args) if args.validate else ())
    ]
    args.save_tensors = args.save_tensors and args.save_tensors / job.stem
    timed = import_one(args, report, None, partial(report.note, code="validated"))
    outcome.run_seconds, outcome.reference_seconds = timed.run_seconds, timed.reference_seconds
    result = timed.validation
    if args.reduce is not None and result.code not in (None, "reference-failed", "inconclusive"):
        from onnx_importer._cli.reduction import reduce_quietly

        _make_parent(path := args.reduce / f"{job.stem}.onnx")
        try:
            reduction = reduce_quietly(args, path)
        except OnnxImportError as error:
            report.info(f"not reduced: {error}", code="validated")
        else:
            outcome.reduced = next(iter(reduction.files), None)
            outcome.private_tensors = reduction.private_tensors
    return result


def _make_parent(path: Path) -> None:
    with os_errors(f"create {quote(path.parent)}"):
        path.parent.mkdir(parents=True, exist_ok=True)
