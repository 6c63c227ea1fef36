"""Runs a model in ONNX Runtime and its import in IREE, in processes that may die or hang."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

from onnx_importer._pipeline import Imported
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import OnnxImportError, one_line
from onnx_importer._reporting.results import Stage
from onnx_importer._settings.checks import Checks
from onnx_importer._settings.options import ImportOptions
from onnx_importer._system.worker import Worker
from onnx_importer._targets import find_target
from onnx_importer._tensors.arrays import Array, from_array
from onnx_importer._tensors.weights import byte_count
from onnx_importer._toolchains import compile_module, iree
from onnx_importer._validate import reference
from onnx_importer._write import Destination, Request

_Result = TypeVar("_Result")
_MAX_INLINE_BYTES = 10**9  # IREE needs many times the inline weights in memory
BACK_END_FAILURES = ("compile-failed", "run-failed", "timed-out")


def require_extra(flag: str = "--validate", needs_reference: bool = True) -> None:
    modules = ("iree", "iree.compiler", "iree.runtime", *["onnxruntime"] * needs_reference)
    if not all(find_spec(name) for name in modules):
        raise OnnxImportError(
            f"{flag} needs IREE{' and ONNX Runtime' * needs_reference}\n"
            "Install the extra onnx-importer[validate], or: "
            "pip install iree-base-compiler iree-base-runtime onnxruntime",
            code="missing-package",
        )


def needs_parameters(imported: Imported, options: ImportOptions) -> bool:
    inline_bytes = sum(map(byte_count, imported.emitted.resources.values()))
    return inline_bytes > _MAX_INLINE_BYTES and find_target(options).includes_iree


class Runner:
    def __init__(self, target: str | None, directory: Path, checks: Checks) -> None:
        self.timeout = checks.timeout
        self.stage: Stage = "compile"  # that which `actual` reached last
        self._target, self._directory, self._checks = target, directory, checks
        self._workers: dict[str, Worker] = {}
        self._compiled: Imported | None = None
        self._scopes: dict[str, Path] = {}

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()

    def can_load(self, model: Path) -> bool:
        try:
            return self._call(reference.can_load, model)
        except OnnxImportError:  # it has crashed on the file
            return False

    def expected(self, model: Path, feeds: Mapping[str, Array]) -> list[Array]:
        return self._call(reference.run_reference, model, feeds)

    def actual(
        self, imported: Imported, feeds: Mapping[str, Array], written: Request | None = None
    ) -> list[iree.RawResult]:
        """Run the files that were written where that is possible, else a copy of our own."""
        binary, supplied = self._directory / "module.vmfb", imported.placement.parameter_inputs
        if imported is not self._compiled or supplied:
            self.stage, self._compiled = "compile", None
            module = self._write(imported, feeds, written)
            binary.unlink(missing_ok=True)  # the worker may still map the last one
            compile_module(self._target, module, binary, self.timeout, self._checks.iree_flags)
            self._compiled = imported
        self.stage = "run"
        arguments = [array for name, array in feeds.items() if name not in supplied]
        device = self._checks.device
        try:
            return self._call(iree.run_module, binary, arguments, self._scopes, "", device)
        except OnnxImportError as error:
            self._workers.pop(iree.__name__).close()  # its memory may be corrupt
            raise OnnxImportError(
                f"IREE cannot run the module: {one_line(error)}",
                code="timed-out" if error.code == "timed-out" else "run-failed",
            ) from error

    def _write(
        self, imported: Imported, feeds: Mapping[str, Array], written: Request | None
    ) -> Path:
        placement = imported.placement
        supplied = {name: from_array(feeds[name]) for name in placement.parameter_inputs}
        if written is None or supplied or not _is_complete(written, placement.uses_parameters):
            archive = self._directory / "parameters.irpa" if placement.uses_parameters else None
            written = Request(self._directory / "module.mlirbc", parameters=archive)
            placement = dataclasses.replace(placement, parameters=placement.parameters | supplied)
            dataclasses.replace(imported, placement=placement, report=Report()).write(written)
        parameters = written.parameters
        self._scopes = {} if parameters is None else {placement.scope: Path(parameters).absolute()}
        return Path(written.module).absolute()

    def _call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Each side keeps its worker, which spares the start-up."""
        worker = self._workers.get(function.__module__)
        if worker is not None and worker.has_ended:
            worker.close()
        if worker is None or worker.has_ended:
            worker = self._workers[function.__module__] = Worker()
        with worker.time_limit(self.timeout):
            return worker.call(function, *arguments)


def _is_complete(written: Request, uses_parameters: bool) -> bool:
    """Tell whether everything went to files that can be read back."""
    paths = [written.module, written.parameters] if uses_parameters else [written.module]
    return all(path is not None and Destination(path).is_file for path in paths)
