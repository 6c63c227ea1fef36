"""One whole reduction, from the user's model to the files of the smallest."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from onnx_importer._pipeline import Imported
from onnx_importer._proto.graphs import operator_name
from onnx_importer._reduce.case import Case
from onnx_importer._reduce.files import Files
from onnx_importer._reduce.judge import Failure, Judge, TimeIsUpError
from onnx_importer._reduce.reduction import Reduction
from onnx_importer._reduce.seeding import originals
from onnx_importer._reduce.start import first_case
from onnx_importer._reduce.store import Store
from onnx_importer._reporting.errors import OnnxImportError, one_line, os_errors, quote
from onnx_importer._reporting.results import ReductionResult
from onnx_importer._settings.checks import Checks
from onnx_importer._settings.options import ImportOptions, Source, StrPath
from onnx_importer._system.scratch import scratch_directory
from onnx_importer._tensors.arrays import Array
from onnx_importer._validate import Runner, validate
from onnx_importer._validate.original import Original
from onnx_importer._validate.probes import has_quantizers
from onnx_importer._write import Destination, Request, protect_inputs


class Listener:
    """Hears of a reduction's progress, and by default says nothing."""

    def step(self, name: str, case: Case) -> None: ...

    def failure(self, message: str) -> None: ...

    def saved(self, result: ReductionResult, case: Case, patience: float) -> None: ...


def plan_files(path: StrPath, imported: Imported, others: Request | None = None) -> Files:
    """Refuse a bad name now, not after the work."""
    if not Destination(path).is_file:
        raise OnnxImportError("--reduce needs the name of a file", code="bad-output")
    files = Files(Path(path))
    paths: list[StrPath] = [files.model, files.inputs, files.data]
    paths += [others.module] if others and os.fspath(others.module) != "-" else []
    destinations = list(map(Destination, paths))
    protect_inputs(destinations, imported.model, others.other_inputs if others else ())
    with destinations[0] as trial, trial.errors():
        trial.open(binary=True)
    return files


def reduce(
    source: Source,
    imported: Imported,
    options: ImportOptions,
    checks: Checks,
    files: Files,
    time_limit: float | None,
    listener: Listener,
) -> ReductionResult:
    with scratch_directory(options, imported.report) as directory:
        store = Store(directory)
        with closing(Judge(options, store, checks, time_limit)) as judge:
            sets = _feed_sets(source, imported, options, checks, directory)
            case = first_case(source, options, sets[0], store)
            listener.step("validating", case)

            def is_real(failure: Failure, feeds: dict[str, Array]) -> bool:
                """Only a whole validation can tell a mismatch from rounding."""
                if failure.code != "mismatch" or not (
                    has_quantizers(case.graph) or judge.is_narrow
                ):
                    return True
                alone = dataclasses.replace(checks, inputs=[feeds])
                return not validate(source, imported, options, alone).passed

            if (found := _first_failure(case, sets, judge, is_real)) is None:
                return ReductionResult()
            listener.failure(found[1].message)
            reduction = Reduction(*found, judge, store, lambda s: listener.step(s, reduction.best))
            is_finished = False
            try:
                reduction.run()
                is_finished = True
            except TimeIsUpError:
                pass  # the result says so
            finally:  # also on an interrupt
                best, failure = reduction.best, reduction.failure
                result = ReductionResult(
                    failure.stage,
                    failure.code,
                    failure.message,
                    tuple(files.save(best, store)),
                    tuple(map(operator_name, best.nodes())),
                    tuple(originals(best)),
                    is_finished,
                )
                listener.saved(result, best, judge.patience(best))
            return result


def _feed_sets(
    source: Source, imported: Imported, options: ImportOptions, checks: Checks, directory: Path
) -> list[dict[str, Array]]:
    with os_errors(f"write in {quote(directory)}"):
        (directory := directory / "inputs").mkdir()
    with closing(Runner(options.target, directory, checks)) as runner:
        original = Original(source, imported, options, directory, runner)
        return [item.feeds for item in original.input_sets(checks.inputs)]


def _first_failure(
    case: Case,
    sets: list[dict[str, Array]],
    judge: Judge,
    is_real: Callable[[Failure, dict[str, Array]], bool],
) -> tuple[Case, Failure] | None:
    try:
        for feeds in sets:
            case = dataclasses.replace(case, feeds=feeds)
            try:
                expected = judge.expected(case)
            except OnnxImportError as error:
                message = f"ONNX Runtime cannot run the model: {one_line(error)}"
                raise OnnxImportError(message, code="reference-failed") from error
            if (failure := judge.failure(case, expected)) is not None and is_real(failure, feeds):
                return case, failure
    except TimeIsUpError:
        raise OnnxImportError(
            "the time limit passed before the first validation ended, so nothing was written\n"
            "Raise --time-limit or, to reduce a hang, give a shorter --timeout.",
            code="timed-out",
        ) from None
    return None
