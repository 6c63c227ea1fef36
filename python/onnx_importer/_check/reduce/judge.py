"""Validates a case, and says how it fails."""

from __future__ import annotations

import dataclasses
import math
import re
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from onnx import helper

from onnx_importer._backends.toolchains import BASE_SECONDS, CompileError, time_for_size
from onnx_importer._backends.toolchains.iree import RawResult
from onnx_importer._check.reduce.case import Case
from onnx_importer._check.reduce.store import Store
from onnx_importer._check.validate.comparison import Tolerance, compare
from onnx_importer._check.validate.original import WHOLE_AS_IT_IS
from onnx_importer._check.validate.roundings import Roundings
from onnx_importer._check.validate.runner import BACK_END_FAILURES, Runner
from onnx_importer._compile import needs_parameters
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._pipeline import Imported, run_pipeline
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, quote
from onnx_importer._support.options import ImportOptions
from onnx_importer._support.results import Stage

_Result = TypeVar("_Result")
_CLEARLY = 20  # times the tolerance
_PHASES = ("input", "stream", "end")


class TimeIsUpError(Exception):
    """The limit for the whole reduction has passed."""


class Failure(NamedTuple):
    code: str
    message: str
    cause: str  # the message without what changes as the model shrinks
    warnings: frozenset[str]
    stage: Stage
    suspects: tuple[tuple[str, ...], ...] = ()  # groups of nodes' names, the likeliest first
    error: float = math.inf  # of a mismatch
    expected: Sequence[Array] = ()

    def is_like(self, first: Failure) -> bool:
        """A new warning means a new fault, and a clear error must not dwindle to rounding."""
        is_alike = self.code == first.code and self.cause.startswith(first.cause)
        return is_alike and self.warnings <= first.warnings


class Judge:
    def __init__(
        self, options: ImportOptions, store: Store, checks: Checks, time_limit: float | None
    ) -> None:
        self.options = dataclasses.replace(
            options, **WHOLE_AS_IT_IS, keep_temps=False, strict=False, temp_dir=store.directory
        )
        self._store = store
        self._checks = checks
        self._deadline = time.monotonic() + (time_limit or float("inf"))
        self._runner = Runner(self.options, store.directory, checks, BASE_SECONDS)
        self._last: tuple[bytes, Imported] | None = None  # which the runner has compiled
        self._last_phase: str | None = None  # of iree-compile, if no case need run
        self.may_be_rounding = False  # an output of the last case lies behind one
        self.base_seconds = BASE_SECONDS  # before the smallest model counts as hung

    def close(self) -> None:
        self._runner.close()

    def patience(self, case: Case) -> float:
        """Return the seconds after which a compile or a run has hung."""
        usual = self.base_seconds + time_for_size(len(case.nodes()), case.data_bytes())
        return self._checks.timeout or usual

    def expected(self, case: Case) -> list[Array]:
        path = self._store.write(case.model)
        return self._in_time(case, lambda: self._runner.expected(path, case.feeds))

    def imported(self, case: Case, legalize: bool = True) -> Imported:
        options = self.options if legalize else dataclasses.replace(self.options, legalize=False)
        return run_pipeline(self._store.write(case.model), options, Report())

    def failure(self, case: Case, expected: list[Array]) -> Failure | None:
        """Raises OnnxImportError if the case does not import."""
        _declare_outputs(case, expected)
        imported = self.to_compile(case)
        warned = [item for item in imported.report.diagnostics if item.severity == "warning"]
        warnings, suspects = frozenset(d.code for d in warned), tuple(d.nodes for d in warned)
        try:
            if self._last_phase is not None:
                flags = [f"--compile-to={self._last_phase}"]
                self._in_time(case, lambda: self._runner.compile(imported, case.feeds, flags=flags))
                return None
            actual = self._in_time(case, lambda: self._runner.actual(imported, case.feeds))
        except OnnxImportError as error:
            if error.code not in BACK_END_FAILURES:
                raise
            if isinstance(error, CompileError) and error.node is not None:
                suspects = ((error.node,), *suspects)
            message, stage = str(error), self._runner.stage
            return Failure(
                error.code, message, _cause(message), warnings, stage, suspects, expected=expected
            )
        roundings = Roundings(imported.model, self._checks)
        names = [value.name for value in case.graph.output]
        self.may_be_rounding = any(map(roundings.cause, names))
        allowed = [roundings.tolerance(n)._replace(usual=case.usual.get(n, 0)) for n in names]
        found = _mismatch(case, actual, expected, allowed, warnings)
        return found and found._replace(suspects=suspects, expected=expected)

    def stop_where_it_fails(self, case: Case, first: Failure) -> None:
        """From now on, end each compile after the phase in which this one fails."""
        if first.code != "compile-failed":
            return
        expected = self.expected(case)
        for phase in _PHASES:
            self._last_phase = phase
            if phase == _PHASES[-1] or self.failure(case, expected) is not None:
                return

    def to_compile(self, case: Case) -> Imported:
        """One model on several sets of inputs is compiled once."""
        key = case.model.SerializeToString()
        if self._last is None or self._last[0] != key:
            imported = self.imported(case)
            if needs_parameters(imported, self.options):
                imported = imported.with_parameters(self.options)
            self._last = key, imported
        return self._last[1]

    def _in_time(self, case: Case, work: Callable[[], _Result]) -> _Result:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeIsUpError
        self._runner.timeout = min(self.patience(case), left)
        try:
            return work()
        except OnnxImportError as error:
            if error.code == "timed-out" and left < self.patience(case):
                raise TimeIsUpError from None
            raise


def _declare_outputs(case: Case, results: list[Array]) -> None:
    """Give each new output its dtype and rank, as other tools require."""
    for value, array in zip(case.graph.output, results, strict=True):
        if not value.HasField("type"):
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            value.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * array.ndim))


def _cause(message: str) -> str:
    operators = re.findall(r'"onnx\.\w+"', message)
    without_ir = re.sub(r": (%|\"|see ).*|\S*[<\[].*|\$\w+|\S*[/@]\S*", "", message)
    return " ".join([*operators[:1], re.sub(r"[-\d]+", "", without_ir), "."])


def _mismatch(
    case: Case,
    actual: list[RawResult],
    expected: list[Array],
    allowed: list[Tolerance],
    warnings: frozenset[str],
) -> Failure | None:
    outputs = list(zip(case.graph.output, actual, expected, allowed, strict=True))
    for cause, factor in (("clear", _CLEARLY), ("", 1)):
        for value, ours, theirs, tolerance in outputs:
            difference = compare(ours, theirs, tolerance._replace(times=factor))
            if not difference.matches:
                message = f"IREE and ONNX Runtime disagree on {quote(value.name)}: {difference}"
                return Failure(
                    "mismatch", message, cause, warnings, "compare", error=difference.error
                )
    return None
