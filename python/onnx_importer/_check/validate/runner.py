"""Runs a model in ONNX Runtime and its import in IREE, in processes that may die or hang."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from onnx_importer._backends.targets import find_target
from onnx_importer._backends.toolchains import iree
from onnx_importer._check.validate import reference
from onnx_importer._compile import compile_import
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._pipeline import Imported
from onnx_importer._support.checks import Checks
from onnx_importer._support.errors import OF_THE_MACHINE, OnnxImportError, one_line
from onnx_importer._support.options import ImportOptions
from onnx_importer._support.results import Stage
from onnx_importer._support.waiting import heartbeat
from onnx_importer._support.worker import Worker
from onnx_importer._write import Destination, Piece, Request, write_files
from onnx_importer._write.irpa import irpa_pieces
from onnx_importer._write.mlir import Placement

_Result = TypeVar("_Result")
_Scopes = dict[str, Path]
BACK_END_FAILURES = ("compile-failed", "run-failed", "timed-out")


class Compiled(NamedTuple):
    imported: Imported
    binary: Path
    scopes: _Scopes


class Runner:
    def __init__(
        self, options: ImportOptions, directory: Path, checks: Checks, timeout: float
    ) -> None:
        self.timeout = timeout
        self.stage: Stage = "compile"  # that which `actual` reached last
        self._options, self._directory, self._checks = options, directory, checks
        self.module_flags: Sequence[str] = ()  # further ones for the module, and for no probe
        self._workers: dict[str, Worker] = {}
        self.compiled: dict[str, Compiled] = {}  # by the name of its files

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def can_load(self, model: Path) -> bool:
        try:
            return self.call(reference.reference_loads, model)
        except OnnxImportError as error:
            if error.code == "timed-out":
                raise
            return False  # it has crashed on the file

    def expected(self, model: Path, feeds: Mapping[str, Array]) -> list[Array]:
        return self.call(reference.run_reference, model, feeds)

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
        self.compiled.pop(name, None)
        placement, module = imported.placement, None
        if (
            written is not None
            and not placement.parameter_inputs
            and _is_complete(written, placement)
        ):
            module, archive = Path(written.module).absolute(), written.parameters
        else:
            archive = self._write_parameters(imported, feeds, name)
        if module is not None and written is not None and written.is_compiled:
            binary = module
        else:
            binary.unlink(missing_ok=True)  # the worker may still map the last one
            checks = dataclasses.replace(self._checks, timeout=self.timeout)
            flags = [*flags, *(self.module_flags if name == "module" else ())]
            compile_import(imported, self._options, checks, binary, module, flags)
        scopes = {} if archive is None else {placement.scope: Path(archive).absolute()}
        self.compiled[name] = Compiled(imported, binary, scopes)

    def actual(
        self,
        imported: Imported,
        feeds: Mapping[str, Array],
        written: Request | None = None,
        name: str = "module",
    ) -> list[iree.RawResult]:
        supplied = imported.placement.parameter_inputs
        if name not in self.compiled or self.compiled[name].imported is not imported:
            self.compile(imported, feeds, written, name)
        elif supplied:  # only the parameters differ
            self._write_parameters(imported, feeds, name)
        self.stage, (_, binary, scopes) = "run", self.compiled[name]
        arguments = [array for key, array in feeds.items() if key not in supplied]
        try:
            return self.call(iree.run_module, binary, arguments, scopes, "", self.device)
        except OnnxImportError as error:
            self._workers.pop(iree.__name__).close()  # its memory may be corrupt
            raise restated(error, "IREE cannot run the module", "run-failed") from error

    @property
    def device(self) -> str:
        flags = iree.compile_flags(self._checks.iree_flags, find_target(self._options))
        return self._checks.device or iree.driver_for(flags)

    def _write_parameters(
        self, imported: Imported, feeds: Mapping[str, Array], name: str
    ) -> Path | None:
        if not imported.placement.uses_parameters:
            return None
        archive = self._directory / f"{name}.irpa"
        write_files({archive: parameter_pieces(imported, feeds)}, is_binary=True)
        return archive

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Each side keeps its worker, which spares the start-up."""
        worker = self._workers.get(function.__module__)
        if worker is not None and worker.has_ended:
            worker.close()
        if worker is None or worker.has_ended:
            worker = self._workers[function.__module__] = Worker()
        activity = "running ONNX Runtime" if "reference" in function.__name__ else "running IREE"
        beats = heartbeat(activity, self.timeout, self._checks.progress)
        with beats, worker.time_limit(self.timeout):
            return worker.call(function, *arguments)


def restated(error: OnnxImportError, failure: str, code: str) -> OnnxImportError:
    """Return a worker's error as a failure of one side, unless it is one of the installation."""
    if error.code in OF_THE_MACHINE:
        return OnnxImportError(str(error), code=error.code)
    code = error.code if error.code == "timed-out" else code
    return OnnxImportError(f"{failure}: {one_line(error)}", code=code)


def parameter_pieces(imported: Imported, feeds: Mapping[str, Array]) -> list[Piece]:
    placement = imported.placement
    supplied = {key: from_array(feeds[key]) for key in placement.parameter_inputs if key in feeds}
    return irpa_pieces(placement.parameters | supplied, imported.model.file.weights)


def _is_complete(written: Request, placement: Placement) -> bool:
    """Tell whether everything went to files that can be read back."""
    paths = [written.module, written.parameters] if placement.uses_parameters else [written.module]
    return all(path is not None and Destination(path).is_file for path in paths)
