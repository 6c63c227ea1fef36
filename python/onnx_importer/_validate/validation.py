"""Compiles an import once, runs it on each set of inputs, and judges the outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from contextlib import closing
from functools import cached_property

import numpy as np
from onnx import TensorProto

from onnx_importer._pipeline import Imported, blame
from onnx_importer._reporting.errors import OnnxImportError, listing, one_line, quote
from onnx_importer._reporting.results import OutputComparison, Stage, ValidationResult
from onnx_importer._settings.checks import Checks
from onnx_importer._settings.options import ImportOptions, Source
from onnx_importer._system.scratch import scratch_directory
from onnx_importer._tensors.arrays import Array, from_array
from onnx_importer._toolchains import CompileError
from onnx_importer._toolchains.iree import RawResult
from onnx_importer._validate.comparison import Difference, compare
from onnx_importer._validate.input_sets import InputSet
from onnx_importer._validate.original import Original
from onnx_importer._validate.probes import Probes, has_quantizers
from onnx_importer._validate.runner import BACK_END_FAILURES, Runner, needs_parameters
from onnx_importer._validate.tolerance import narrowest_floats, tolerance
from onnx_importer._write import Request

_REMEDY = "--reduce least.onnx writes the smallest model that fails in this way."
_MAX_SPREAD = 0.25  # of the largest value: how far flipped roundings may move an output
Show = Callable[[str], None]


def validate(
    source: Source,
    imported: Imported,
    options: ImportOptions,
    checks: Checks,
    written: Request | None = None,
    show: Show = lambda _: None,
) -> ValidationResult:
    """Raises OnnxImportError only if the request is at fault, as with inputs that do not fit."""
    with imported.report.stage("validate"), scratch_directory(options, imported.report) as scratch:
        options = dataclasses.replace(options, keep_temps=False, strict=False)
        with closing(Runner(options.target, scratch, checks)) as runner:
            original = Original(source, imported, options, scratch, runner)
            return Validation(original, imported, checks, runner, show).run(written)


class Validation:
    def __init__(
        self, original: Original, imported: Imported, checks: Checks, runner: Runner, show: Show
    ) -> None:
        self._original, self._imported, self._checks = original, imported, checks
        self._runner, self._show = runner, show
        self._floats = narrowest_floats(imported.model.graph)
        self._outputs: list[OutputComparison] = []
        self._stage: Stage = "compare"

    def run(self, written: Request | None) -> ValidationResult:
        try:
            self._check_all(written)
        except OnnxImportError as error:
            if error.code not in (*BACK_END_FAILURES, "reference-failed", "mismatch"):
                raise
            return ValidationResult(self._stage, error.code, str(error), tuple(self._outputs))
        return ValidationResult(outputs=tuple(self._outputs))

    def _check_all(self, written: Request | None) -> None:
        sets = self._original.input_sets(self._checks.inputs)
        expected = [item.recorded or self._original.run(item.feeds) for item in sets]
        imported = self._imported
        if needs_parameters(imported, self._original.options):
            self._show("validating with the weights as parameters, since they are too large")
            options = dataclasses.replace(self._original.options, externalize_params=True)
            self._original.options = options  # for any probe
            imported, written = imported.with_parameters(options), None
        actual = [self._actual(imported, item, written) for item in sets]
        wrong = [
            (item, names)
            for index, item in enumerate(sets)
            if (names := self._judge_set(index, item, actual[index], expected[index], len(sets)))
        ]
        if wrong:
            item, names = wrong[0]
            other = "ONNX Runtime" if item.recorded is None else "the recorded outputs"
            raise OnnxImportError(
                f"IREE and {other} disagree on {listing(list(map(quote, names)))}, for "
                f"{item.label}\n{self._culprit(item)}\n{_REMEDY}",
                code="mismatch",
            )

    def _actual(
        self, imported: Imported, item: InputSet, written: Request | None
    ) -> list[RawResult]:
        try:
            return self._runner.actual(imported, item.feeds, written)
        except OnnxImportError as error:
            if error.code not in BACK_END_FAILURES:
                raise
            self._stage, located = self._runner.stage, error
            is_anonymous = isinstance(error, CompileError) and error.node is None
            if is_anonymous and written is not None and "error: " in str(error):
                try:  # text has no node names, but our own copy is bytecode
                    self._runner.actual(imported, item.feeds)
                except OnnxImportError as again:
                    located = again
            where = f", for {item.label}" if self._stage == "run" else blame(imported, located)
            raise OnnxImportError(f"{error}{where}\n{_REMEDY}", code=error.code) from error

    def _judge_set(
        self, index: int, item: InputSet, actual: list[RawResult], expected: list[Array], count: int
    ) -> list[str]:
        """Show each output's error, and return the names of those that are wrong."""
        names = [value.name for value in self._imported.model.graph.outputs]
        differences = list(map(self._compare, names, actual, expected))
        excuse = ""
        if not all(difference.matches for difference in differences):
            excuse = self._excuse(item, names, actual, expected, differences)
        for name, difference in zip(names, differences, strict=True):
            verdict = "ok" if difference.matches else f"ok, {excuse}" if excuse else "MISMATCH"
            which = f", set {index + 1}" if count > 1 else ""
            self._show(f"output {quote(name)}{which}: {difference}: {verdict}")
            matches = difference.matches or bool(excuse)
            self._outputs.append(OutputComparison(name, index, matches, difference.error))
        return [out.name for out in self._outputs if out.input_set == index and not out.matches]

    def _compare(self, name: str, actual: RawResult, expected: Array) -> Difference:
        narrowest = self._floats.get(name, TensorProto.FLOAT)
        return compare(actual, expected, *tolerance(expected, narrowest, self._checks))

    def _excuse(
        self,
        item: InputSet,
        names: list[str],
        actual: list[RawResult],
        expected: list[Array],
        differences: list[Difference],
    ) -> str:
        """Return why the differences are no fault, or nothing."""
        wrong = [index for index, difference in enumerate(differences) if not difference.matches]
        is_narrow = any(self._floats.get(names[index]) == TensorProto.FLOAT16 for index in wrong)
        quantizes = has_quantizers(self._imported.model.file.graph)
        is_strict = self._checks.rtol is not None or self._checks.atol is not None
        if is_strict or not (is_narrow or quantizes):
            return ""
        try:
            if item.recorded is not None and not self._reproduces_record(item):
                return ""
            probed = self._probes.results_if_steps_match(item.feeds)
        except OnnxImportError as error:
            message = f"could not look into the mismatch: {one_line(error)}"
            self._imported.report.note(message, code="validated")
            return ""
        # The probe is another binary, whose roundings may flip in other places.
        if probed is None or not all(
            _is_near(differences[i], expected[i])
            or self._repeats(names[i], actual[i], probed, expected[i])
            for i in wrong
        ):
            return ""
        cause = "roundings in quantizers flipped" if quantizes else "float16 was rounded elsewhere"
        return f"as each step matches, and only {cause}"

    def _repeats(
        self, name: str, actual: RawResult, probed: dict[str, RawResult], like: Array
    ) -> bool:
        return self._compare(
            name, actual, probed[name].as_array(from_array(like).data_type)
        ).matches

    def _reproduces_record(self, item: InputSet) -> bool:
        names = (value.name for value in self._imported.model.graph.outputs)
        pairs = zip(names, self._original.run(item.feeds), item.recorded or (), strict=True)
        return all(
            self._compare(
                name, RawResult(array.shape, from_array(array).raw_data), recorded
            ).matches
            for name, array, recorded in pairs
        )

    def _culprit(self, item: InputSet) -> str:
        try:
            if item.recorded is not None and not self._reproduces_record(item):
                return "ONNX Runtime does not give the recorded outputs either."
            return self._probes.first_divergence(item.feeds)
        except OnnxImportError as error:
            return f"The first node that diverges was not found: {one_line(error)}"

    @cached_property
    def _probes(self) -> Probes:
        return Probes(self._original, self._imported, self._runner, self._compare)


def _is_near(difference: Difference, expected: Array) -> bool:
    return difference.error <= _MAX_SPREAD * float(np.abs(expected.astype(complex)).max(initial=0))
