"""Compiles an import once, runs it on each set of inputs, and judges the outputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache, cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from onnx_importer._backends.toolchains import CompileError, time_allowed
from onnx_importer._backends.toolchains.iree import RawResult
from onnx_importer._check.validate.branches import branches_not_run
from onnx_importer._check.validate.comparison import Difference, compare, has_values, is_near
from onnx_importer._check.validate.input_sets import InputSet
from onnx_importer._check.validate.original import INPUTS_REMEDY, Original
from onnx_importer._check.validate.probes import Probes, Steps
from onnx_importer._check.validate.roundings import Roundings
from onnx_importer._check.validate.runner import BACK_END_FAILURES, Runner
from onnx_importer._check.validate.saved_tensors import SavedTensors
from onnx_importer._compile import needs_parameters
from onnx_importer._ir import types
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._pipeline import Imported, blame
from onnx_importer._support.checks import Checks
from onnx_importer._support.errors import OnnxImportError, listing, one_line, quote
from onnx_importer._support.options import ImportOptions, Source
from onnx_importer._support.results import OutputComparison, Stage, ValidationResult
from onnx_importer._support.scratch import scratch_directory
from onnx_importer._write import Request

_REMEDY = "--reduce least.onnx writes the smallest model that fails in this way."
_FUSIONS = "No node diverges when all values are outputs, so IREE's fusions are at fault."
_CLOSE_CALL, _CONDITIONING = 10, 4  # times the tolerance, and times the reference's own change
_VERDICTS = (*BACK_END_FAILURES, "reference-failed", "mismatch", "inconclusive")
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
    with imported.report.stage("validate"), sides(source, imported, options, checks) as both:
        return Validation(both[0], imported, checks, both[1], show).run(written)


@contextmanager
def sides(
    source: Source, imported: Imported, options: ImportOptions, checks: Checks
) -> Iterator[tuple[Original, Runner]]:
    with scratch_directory(options, imported.report) as scratch:
        options = dataclasses.replace(options, keep_temps=False, strict=False)
        timeout = time_allowed(imported.model, checks.timeout)
        with closing(Runner(options, scratch, checks, timeout)) as runner:
            yield Original(source, imported, options, scratch, runner), runner


def nothing_compared(names: Sequence[str], references: Sequence[Sequence[Array]]) -> str:
    """Given each set's expected outputs, return why a match with them shows nothing, if so."""
    by_name = dict(zip(names, zip(*references, strict=True), strict=True))
    blank = [name for name, arrays in by_name.items() if not any(map(has_values, arrays))]
    if all_nan := [quote(name) for name in blank if any(a.size for a in by_name[name])]:
        return f"nothing was compared in {listing(all_nan)}, where every expected value is NaN"
    return "nothing was compared, since every output is empty" * (len(blank) == len(by_name))


class _Finding(NamedTuple):
    """One output, for one set."""

    name: str
    input_set: int
    difference: Difference
    verdict: Literal["ok", "INCONCLUSIVE", "MISMATCH"]
    reason: str = ""

    def line(self, names_set: bool) -> str:
        which = f", set {self.input_set + 1}" * names_set
        reason = f", as {self.reason}" * bool(self.reason)
        return f"output {quote(self.name)}{which}: {self.difference}: {self.verdict}{reason}"

    def gravity(self) -> tuple[bool, bool, bool, float]:
        is_wrong, is_excused = self.verdict == "MISMATCH", bool(self.reason)
        return is_wrong, self.verdict != "ok", is_excused, self.difference.error

    def comparison(self) -> OutputComparison:
        wrong = 0 if self.verdict == "ok" else self.difference.wrong
        return OutputComparison(self.name, self.input_set, not wrong, self.difference.error, wrong)


class Validation:
    def __init__(
        self, original: Original, imported: Imported, checks: Checks, runner: Runner, show: Show
    ) -> None:
        self._original, self._imported, self._checks = original, imported, checks
        self._runner, self._show = runner, show
        self._names = [value.name for value in imported.model.graph.outputs]
        self._roundings = Roundings(imported.model, checks)
        self.sets: list[InputSet] = []
        self._findings: list[_Finding] = []
        self._stage: Stage = "compare"

    def run(self, written: Request | None) -> ValidationResult:
        result = ValidationResult()
        try:
            self._check_all(written)
        except OnnxImportError as error:
            if error.code not in _VERDICTS:
                raise
            result = ValidationResult(self._stage, error.code, str(error))
        return dataclasses.replace(result, outputs=tuple(f.comparison() for f in self._findings))

    def _check_all(self, written: Request | None) -> None:
        imported, saved = self._imported, SavedTensors(self._checks.tensor_dir, self._names)
        if needs_parameters(imported, self._original.options):
            self._show("validating with the weights as parameters, since they are too large")
            options = dataclasses.replace(self._original.options, externalize_params=True)
            self._original.options = options  # for any probe
            imported, written = imported.with_parameters(options), None
        try:
            sets = self.sets = self._original.input_sets(self._checks)
            expected = [self._original.expected(item) for item in sets]
        except OnnxImportError as error:
            # That the module compiles can be known all the same.
            if error.code in _VERDICTS and not imported.placement.parameter_inputs:
                self._actual(imported, None, written)
            raise
        if not self._checks.inputs:
            self._show_sets(sets)
        actual: list[list[RawResult]] = []
        try:
            actual.extend(self._actual(imported, item, written) for item in sets)
        except OnnxImportError:
            saved.write(sets, expected, actual)
            raise
        saved.write(sets, expected, actual)
        for index, item in enumerate(sets):
            self._findings += self._judge_set(index, item, actual[index], expected[index])
        self._show_findings(len(sets))
        self._refuse(sets, "MISMATCH")
        self._refuse(sets, "INCONCLUSIVE")
        if reason := nothing_compared(self._names, expected):
            raise OnnxImportError(f"{reason}\n{INPUTS_REMEDY}", code="inconclusive")
        self._warn_of_gaps(sets, expected)

    def _actual(
        self, imported: Imported, item: InputSet | None, written: Request | None
    ) -> list[RawResult]:
        """Without inputs, only compile."""
        try:
            if item is not None:
                return self._runner.actual(imported, item.feeds, written)
            self._runner.compile(imported, {}, written)
            return []
        except OnnxImportError as error:
            if error.code not in BACK_END_FAILURES:
                raise
            self._stage, located = self._runner.stage, error
            is_anonymous = isinstance(error, CompileError) and error.node is None
            if is_anonymous and written is not None and "error: " in str(error):
                try:  # text has no node names, but our own copy is bytecode
                    self._runner.compile(imported, {} if item is None else item.feeds)
                except OnnxImportError as again:
                    located = again
            where = f", for {item.label}" if item and self._stage == "run" else ""
            where += blame(imported, located)
            raise OnnxImportError(f"{error}{where}\n{_REMEDY}", code=error.code) from error

    def _compare(self, name: str, actual: RawResult | Array, expected: Array) -> Difference:
        return compare(actual, expected, self._roundings.tolerance(name))

    def _judge_set(
        self, index: int, item: InputSet, actual: list[RawResult], expected: list[Array]
    ) -> list[_Finding]:
        steps = cache(partial(self._steps, item))
        shaken = cache(partial(self._shaken, item))
        findings, usual = [], dict(zip(self._names, item.usual, strict=False))
        for name, ours, theirs in zip(self._names, actual, expected, strict=True):
            tolerance = self._roundings.tolerance(name)._replace(usual=usual.get(name, 0))
            difference = compare(ours, theirs, tolerance)
            finding = _Finding(name, index, difference, "ok" if difference.matches else "MISMATCH")
            may_be_rounding = self._roundings.cause(name) and np.isfinite(difference.error)
            if not difference.matches and may_be_rounding and self._is_reference_right(item, name):
                finding = self._second_look(finding, item, ours, theirs, steps())
            elif not difference.matches and self._is_close_call(item, name, ours, theirs):
                finding = self._by_conditioning(finding, theirs, shaken()[name])
            findings.append(finding)
        return findings

    def _is_close_call(self, item: InputSet, name: str, ours: RawResult, theirs: Array) -> bool:
        is_ours_to_say = self._checks.rtol is None and self._checks.atol is None
        wider = self._roundings.tolerance(name)._replace(times=_CLOSE_CALL)
        is_close = is_ours_to_say and compare(ours, theirs, wider).matches
        return is_close and self._is_reference_right(item, name)

    def _shaken(self, item: InputSet) -> dict[str, Array]:
        """Return the reference's outputs when each float input is one rounding larger."""
        feeds = {
            name: np.asarray(x * (1 + np.finfo(x.dtype).eps)) if x.dtype.kind == "f" else x
            for name, x in item.feeds.items()
        }
        return dict(zip(self._names, self._original.run(feeds), strict=True))

    def _by_conditioning(self, finding: _Finding, expected: Array, shaken: Array) -> _Finding:
        """No module can be closer to the reference than that is to itself."""
        own = self._compare(finding.name, shaken, expected).error
        if not 1 / _CONDITIONING <= own / finding.difference.error <= _CONDITIONING:
            return finding
        reason = f"one rounding of the inputs moves ONNX Runtime's by {own:.3g}"
        return finding._replace(verdict="ok", reason=reason)

    def _is_reference_right(self, item: InputSet, name: str) -> bool:
        """Tell whether ONNX Runtime can stand in for a recorded output."""
        if item.recorded is None:
            return True
        place = self._names.index(name)
        try:
            computed = self._original.run(item.feeds)[place]
        except OnnxImportError:
            return False
        return self._compare(name, computed, item.recorded[place]).matches

    def _steps(self, item: InputSet) -> Steps | str:
        try:
            return self._probes.steps(item.feeds)
        except OnnxImportError as error:
            return f"the probe failed: {one_line(error)}"

    def _second_look(
        self, finding: _Finding, item: InputSet, ours: RawResult, theirs: Array, steps: Steps | str
    ) -> _Finding:
        name, dtype = finding.name, from_array(theirs).data_type
        if isinstance(steps, str):
            doubt = steps
        elif name in steps.wrong:
            return finding
        elif not self._is_in_bounds(name, item, ours.as_array(dtype), theirs):
            if name in steps.hidden:
                return finding
            doubt = "each step matches, but the error is too large to put down to rounding"
        elif name in steps.hidden:
            doubt = "the roundings lie in a subgraph, where no probe reaches"
        elif not self._compare(name, ours, steps.results[name].as_array(dtype)).matches:
            doubt = "each step of a probe matches, but the module's output is not the probe's"
        else:
            reason = f"each step matches, and only {self._roundings.cause(name)}"
            return finding._replace(verdict="ok", reason=reason)
        return finding._replace(verdict="INCONCLUSIVE", reason=doubt)

    def _is_in_bounds(self, name: str, item: InputSet, actual: Array, expected: Array) -> bool:
        if is_near(actual, expected):
            return True
        if (error := self._compare(name, actual, expected).error) > np.abs(expected).max():
            return False
        with suppress(OnnxImportError):
            # One rounding may wipe out a value, as when a mask's -65504 is added to it.
            rounded = self._probes.with_every_rounding(item.feeds)[name]
            return self._compare(name, actual, rounded).matches or any(
                error <= _CONDITIONING * self._compare(name, shaken[name], expected).error
                for shaken in self._probes.with_shaken_quantizers(item.feeds)
            )
        return False

    def _show_sets(self, sets: list[InputSet]) -> None:
        numbers: dict[str, list[str]] = {}
        for number, item in enumerate(sets, 1):
            numbers.setdefault(item.label, []).append(str(number))
        for label, found in numbers.items():
            self._show(f"set{'s' * (len(found) > 1)} {', '.join(found)}: {label}")

    def _show_findings(self, set_count: int) -> None:
        shown = self._findings
        if not self._checks.inputs:  # seeded sets are many, so each output shows its worst
            shown = [
                max(self._findings[place :: len(self._names)], key=_Finding.gravity)
                for place in range(len(self._names))
            ]
        for finding in shown:
            self._show(finding.line(set_count > 1))

    def _refuse(self, sets: list[InputSet], verdict: str) -> None:
        if not (found := [finding for finding in self._findings if finding.verdict == verdict]):
            return
        first, item = found[0], sets[found[0].input_set]
        names = [quote(finding.name) for finding in found if finding.input_set == first.input_set]
        other = "ONNX Runtime" if item.recorded is None else "the recorded outputs"
        what = f"IREE and {other} disagree on {listing(names)}, for {item.label}"
        if verdict == "MISMATCH":
            culprit = self._culprit(item, first.name)
            raise OnnxImportError(f"{what}\n{culprit}\n{_REMEDY}", code="mismatch")
        raise OnnxImportError(
            f"{what}\nIt may be rounding or a fault: {first.reason}.\n"
            "If that error is acceptable, allow it with --rtol and --atol.",
            code="inconclusive",
        )

    def _culprit(self, item: InputSet, name: str) -> str:
        if not self._is_reference_right(item, name):
            return "ONNX Runtime does not give the recorded outputs either."
        try:
            return self._probes.first_divergence(item.feeds) or _FUSIONS
        except OnnxImportError as error:
            return f"The first node that diverges was not found: {one_line(error)}"

    def _warn_of_gaps(self, sets: list[InputSet], expected: list[list[Array]]) -> None:
        model, warn = self._imported.model, self._imported.report.warning
        if empty := [
            quote(value.name)
            for place, value in enumerate(model.graph.outputs)
            if 0 not in (types.innermost(value.type).shape or ())
            and not any(outputs[place].size for outputs in expected)
        ]:
            warn(f"no set of inputs put any value in {listing(empty)}", code="not-reached")
        try:
            branches = branches_not_run(model, self._original, sets)
        except OnnxImportError as error:
            warn(f"it is not known which branches ran: {one_line(error)}", code="not-reached")
            return
        if named := [f"the {b.attribute} of If node {quote(b.node)}" for b in branches]:
            warn(
                f"no set of inputs ran {listing(named)}\n{INPUTS_REMEDY}",
                code="not-reached",
                nodes=[branch.node for branch in branches],
            )

    @cached_property
    def _probes(self) -> Probes:
        return Probes(self._original, self._imported, self._runner, self._checks)
