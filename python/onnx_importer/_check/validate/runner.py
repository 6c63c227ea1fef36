"""Runs a model in ONNX Runtime and its import in IREE, in processes that may die or hang."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from onnx_importer._backends.targets import find_target
from onnx_importer._backends.toolchains import compile_module, iree
from onnx_importer._check.validate import reference
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._ir.tensors.weights import byte_count
from onnx_importer._pipeline import Imported
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, one_line
from onnx_importer._support.options import ImportOptions
from onnx_importer._support.results import Stage
from onnx_importer._support.waiting import heartbeat
from onnx_importer._support.worker import Worker
from onnx_importer._write import Destination, Request

_Result = TypeVar("_Result")
_Scopes = dict[str, Path]
_MAX_INLINE_BYTES = 10**9  # IREE needs many times the inline weights in memory
BACK_END_FAILURES = ("compile-failed", "run-failed", "timed-out")


def needs_parameters(imported: Imported, options: ImportOptions) -> bool:
    inline_bytes = sum(map(byte_count, imported.emitted.resources.values()))
    return inline_bytes > _MAX_INLINE_BYTES and find_target(options).includes_iree


class Runner:
    def __init__(self, target: str | None, directory: Path, checks: Checks, timeout: float) -> None:
        self.timeout = timeout
        self.stage: Stage = "compile"  # that which `actual` reached last
        self._target, self._directory, self._checks = target, directory, checks
        self._workers: dict[str, Worker] = {}
        self._compiled: dict[str, tuple[Imported, _Scopes]] = {}  # by the name of its files

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def can_load(self, model: Path) -> bool:
        try:
            return self._call(reference.can_load, model)
        except OnnxImportError as error:
            if error.code == "timed-out":
                raise
            return False  # it has crashed on the file

    def expected(self, model: Path, feeds: Mapping[str, Array]) -> list[Array]:
        return self._call(reference.run_reference, model, feeds)

    def compile(
        self,
        imported: Imported,
        feeds: Mapping[str, Array],
        written: Request | None = None,
        name: str = "module",
        flags: Sequence[str] = (),
    ) -> None:
        """Take the files that were written where that is possible, else a copy of our own."""
        self.stage, binary = "compile", self._directory / f"{name}.vmfb"
        self._compiled.pop(name, None)
        module, scopes = self._write(imported, feeds, written, name)
        binary.unlink(missing_ok=True)  # the worker may still map the last one
        with heartbeat(f"compiling the {name}", self.timeout, self._checks.progress):
            flags = [*self._checks.iree_flags, *flags]
            compile_module(self._target, module, binary, self.timeout, flags)
        self._compiled[name] = imported, scopes

    def actual(
        self,
        imported: Imported,
        feeds: Mapping[str, Array],
        written: Request | None = None,
        name: str = "module",
    ) -> list[iree.RawResult]:
        supplied = imported.placement.parameter_inputs
        if name not in self._compiled or self._compiled[name][0] is not imported:
            self.compile(imported, feeds, written, name)
        elif supplied:  # only the parameters differ
            self._write(imported, feeds, written, name)
        self.stage, binary = "run", self._directory / f"{name}.vmfb"
        arguments = [array for key, array in feeds.items() if key not in supplied]
        scopes, device = self._compiled[name][1], self._checks.device
        try:
            return self._call(iree.run_module, binary, arguments, scopes, "", device)
        except OnnxImportError as error:
            self._workers.pop(iree.__name__).close()  # its memory may be corrupt
            raise restated(error, "IREE cannot run the module", "run-failed") from error

    def _write(
        self, imported: Imported, feeds: Mapping[str, Array], written: Request | None, name: str
    ) -> tuple[Path, _Scopes]:
        placement = imported.placement
        supplied = {key: from_array(feeds[key]) for key in placement.parameter_inputs}
        if written is None or supplied or not _is_complete(written, placement.uses_parameters):
            archive = self._directory / f"{name}.irpa" if placement.uses_parameters else None
            written = Request(self._directory / f"{name}.mlirbc", parameters=archive)
            placement = dataclasses.replace(placement, parameters=placement.parameters | supplied)
            dataclasses.replace(imported, placement=placement, report=Report()).write(written)
        parameters = written.parameters
        scopes = {} if parameters is None else {placement.scope: Path(parameters).absolute()}
        return Path(written.module).absolute(), scopes

    def _call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Each side keeps its worker, which spares the start-up."""
        worker = self._workers.get(function.__module__)
        if worker is not None and worker.has_ended:
            worker.close()
        if worker is None or worker.has_ended:
            worker = self._workers[function.__module__] = Worker()
        activity = "running IREE" if function is iree.run_module else "running ONNX Runtime"
        beats = heartbeat(activity, self.timeout, self._checks.progress)
        with beats, worker.time_limit(self.timeout):
            return worker.call(function, *arguments)


def restated(error: OnnxImportError, failure: str, code: str) -> OnnxImportError:
    """Return a worker's error as a failure of one side, unless it is one of the installation."""
    if error.code == "missing-package":
        return OnnxImportError(str(error), code=error.code)
    code = error.code if error.code == "timed-out" else code
    return OnnxImportError(f"{failure}: {one_line(error)}", code=code)


def _is_complete(written: Request, uses_parameters: bool) -> bool:
    """Tell whether everything went to files that can be read back."""
    paths = [written.module, written.parameters] if uses_parameters else [written.module]
    return all(path is not None and Destination(path).is_file for path in paths)
