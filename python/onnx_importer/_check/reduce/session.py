"""One whole reduction, from the user's model to the files of the smallest."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from onnx_importer._backends.toolchains import time_allowed
from onnx_importer._check.reduce.case import Case
from onnx_importer._check.reduce.files import Files
from onnx_importer._check.reduce.judge import Failure, Judge, TimeIsUpError
from onnx_importer._check.reduce.reduction import Reduction
from onnx_importer._check.reduce.seeding import originals
from onnx_importer._check.reduce.start import first_case
from onnx_importer._check.reduce.store import Store
from onnx_importer._check.validate import Runner, validate
from onnx_importer._check.validate.input_sets import InputSet, separate_sets
from onnx_importer._check.validate.original import INPUTS_REMEDY, Original
from onnx_importer._check.validate.runner import restated
from onnx_importer._check.validate.validation import nothing_compared
from onnx_importer._compile import with_settled_flags
from onnx_importer._ir.proto.graphs import operator_name
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._pipeline import Imported
from onnx_importer._support.checks import Checks
from onnx_importer._support.errors import OnnxImportError, os_errors, quote
from onnx_importer._support.options import ImportOptions, Source, StrPath
from onnx_importer._support.results import ReductionResult, ValidationResult
from onnx_importer._support.scratch import scratch_directory
from onnx_importer._write import Destination, Request, require_writable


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
    paths: list[StrPath] = [files.model, files.inputs, files.data, *files.report.fixed_paths()]
    paths += [others.module] if others and os.fspath(others.module) != "-" else []
    other_inputs = others.other_inputs if others else ()
    require_writable(paths, [*imported.model.file.source_files, *other_inputs])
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
        # Every smaller model gets the flags of the whole, whatever the size of its own weights.
        checks = with_settled_flags(imported, options, checks, directory / "whole.vmfb")
        store = Store(directory)
        with closing(Judge(options, store, checks, time_limit)) as judge:
            sets = _input_sets(source, imported, options, checks, directory)
            case = first_case(source, options, sets[0].feeds, store)
            listener.step("validating", case)

            def validate_on(index: int) -> ValidationResult:
                given = [x for inputs in checks.inputs for x in separate_sets(inputs)]
                inputs = given[index] if given else sets[index].feeds
                alone = dataclasses.replace(checks, inputs=[inputs], tensor_dir=None)
                return validate(source, imported, options, alone)

            found = _first_failure(case, sets, judge, validate_on)
            if isinstance(found, ReductionResult):
                return found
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
                patience = judge.patience(best)
                upstream = files.report.contents(
                    judge.to_compile(best), judge.options, checks, best.feeds, failure, patience
                )
                result = ReductionResult(
                    failure.stage,
                    failure.code,
                    failure.message,
                    tuple(files.save(best, store, upstream)),
                    tuple(map(operator_name, best.nodes())),
                    tuple(originals(best)),
                    is_finished,
                )
                listener.saved(result, best, patience)
            return result


def _input_sets(
    source: Source, imported: Imported, options: ImportOptions, checks: Checks, directory: Path
) -> list[InputSet]:
    with os_errors(f"write in {quote(directory)}"):
        (directory := directory / "inputs").mkdir()
    timeout = time_allowed(imported.model, checks.timeout)
    with closing(Runner(options, directory, checks, timeout)) as runner:
        return Original(source, imported, options, directory, runner).input_sets(checks)


def _first_failure(
    case: Case, sets: list[InputSet], judge: Judge, validate_on: Callable[[int], ValidationResult]
) -> tuple[Case, Failure] | ReductionResult:
    """Return a failure that can be reduced, or else all that there is to say."""
    names, references = [value.name for value in case.graph.output], []
    result = ReductionResult()
    try:
        for index, item in enumerate(sets):
            usual = dict(zip(names, item.usual, strict=False))
            case = dataclasses.replace(case, feeds=item.feeds, usual=usual)
            references.append(item.recorded or _expected(case, judge))
            if (failure := judge.failure(case, references[-1])) is None:
                continue
            if failure.code != "mismatch" or not (item.recorded or judge.may_be_rounding):
                return case, failure
            # Only a whole validation can tell a mismatch from rounding.
            whole = validate_on(index)
            if whole.outputs and all(output.matches for output in whole.outputs):
                continue
            if whole.code == "mismatch" and item.recorded:
                failure = _against_the_reference(case, judge)
            if whole.code == "mismatch" and failure is not None:
                return case, failure
            cause = str(whole.message).partition("\n--reduce")[0]
            message = f"{cause}\nNo smaller model could be judged, so nothing was written."
            result = ReductionResult(whole.stage, whole.code, message)
    except TimeIsUpError:
        raise OnnxImportError(
            "the time limit passed before the first validation ended, so nothing was written\n"
            "Raise --time-limit or, to reduce a hang, give a shorter --timeout.",
            code="timed-out",
        ) from None
    if result.code is None and (reason := nothing_compared(names, references)):
        return ReductionResult("compare", "inconclusive", f"{reason}\n{INPUTS_REMEDY}")
    return result


def _expected(case: Case, judge: Judge) -> list[Array]:
    try:
        return judge.expected(case)
    except OnnxImportError as error:
        raise restated(error, "ONNX Runtime cannot run the model", "reference-failed") from error


def _against_the_reference(case: Case, judge: Judge) -> Failure | None:
    """A smaller model has no recorded outputs, so ONNX Runtime must disagree with IREE too."""
    try:
        return judge.failure(case, judge.expected(case))
    except OnnxImportError:
        return None
