"""What a worker process does for one model of a batch."""

from __future__ import annotations

import argparse
import time
import traceback
from dataclasses import dataclass, field
from functools import partial

from onnx_importer._cli.batch_plan import Job
from onnx_importer._reporting.diagnostics import Diagnostic, Report
from onnx_importer._reporting.errors import (
    InternalError,
    OnnxImportError,
    internal_errors,
    os_errors,
    quote,
)


@dataclass(frozen=True)
class Outcome:
    job: Job
    seconds: float
    error: str | None = None
    diagnostics: list[Diagnostic] = field(default_factory=list)


def import_job(shared: argparse.Namespace, job: Job) -> Outcome:
    from onnx_importer._cli.single import import_one  # heavy, and the parent never needs it

    args = argparse.Namespace(**vars(shared))
    args.input_file, args.output_file = job.model, str(job.output)
    start, report, message = time.perf_counter(), Report(), None
    try:
        with internal_errors():
            with os_errors(f"create {quote(job.output.parent)}"):
                job.output.parent.mkdir(parents=True, exist_ok=True)
            import_one(args, report, None, partial(report.note, code="validated"))
    except OnnxImportError as error:
        message = str(error)
        if args.verbose and isinstance(error, InternalError):
            message += "\n" + "".join(traceback.format_exception(error.__cause__))
    return Outcome(job, time.perf_counter() - start, message, list(report.diagnostics))
