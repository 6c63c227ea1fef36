"""Compiles and runs an import, and finds the first node that diverges."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from onnx import ModelProto

from onnx_importer._graph import types
from onnx_importer._pipeline import Imported, run_pipeline
from onnx_importer._proto.graphs import describe_node
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import OnnxImportError, listing, one_line, quote
from onnx_importer._settings.options import ImportOptions
from onnx_importer._system.worker import Worker
from onnx_importer._targets import find_target
from onnx_importer._tensors.arrays import Array, from_array, numpy_dtype
from onnx_importer._tensors.dtypes import DTYPES
from onnx_importer._tensors.weights import byte_count
from onnx_importer._toolchains import compile_module, iree
from onnx_importer._validate import reference
from onnx_importer._validate.comparison import Difference, compare
from onnx_importer._validate.samples import sample_inputs
from onnx_importer._write import Destination, Request

_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-3, 1e-4
_MAX_INLINE_BYTES = 10**9  # IREE needs many times the inline weights in memory


def require_extra() -> None:
    modules = ("onnxruntime", "iree", "iree.compiler", "iree.runtime")
    if not all(find_spec(name) for name in modules):
        raise OnnxImportError(
            "--validate needs IREE and ONNX Runtime\n"
            "Install the extra onnx-importer[validate], or: "
            "pip install iree-base-compiler iree-base-runtime onnxruntime",
            code="missing-package",
        )


class Validation:
    def __init__(
        self, source: Path, imported: Imported, options: ImportOptions, directory: Path
    ) -> None:
        self._source = source
        self._imported = imported
        self._options = dataclasses.replace(options, keep_temps=False, strict=False)
        self._directory = directory

    def run(self, written: Request, inputs: Path | None, show: Callable[[str], None]) -> None:
        """Show each output's error, and raise OnnxImportError if any is too large."""
        imported = self._imported
        feeds = sample_inputs(imported.model, inputs)
        expected = self._expected(feeds, is_seeded=inputs is None)
        inline_bytes = sum(map(byte_count, imported.emitted.resources.values()))
        if inline_bytes > _MAX_INLINE_BYTES and find_target(self._options).includes_iree:
            show("validating with the weights as parameters, since they are too large to compile")
            self._options = dataclasses.replace(self._options, externalize_params=True)
            actual = self._actual(run_pipeline(self._source, self._options, Report()), feeds)
        else:
            actual = self._actual(imported, feeds, written)
        wrong = []
        for value, difference in zip(
            imported.model.graph.outputs, map(_compare, actual, expected), strict=True
        ):
            verdict = "ok" if difference.matches else "MISMATCH"
            show(f"output {quote(value.name)}: {difference}: {verdict}")
            wrong += [] if difference.matches else [quote(value.name)]
        if wrong:
            try:
                culprit = self._first_divergence(feeds)
            except OnnxImportError as error:
                culprit = f"The first node that diverges was not found: {one_line(error)}"
            raise OnnxImportError(
                f"IREE and ONNX Runtime disagree on {listing(wrong)}\n{culprit}", code="mismatch"
            )

    @cached_property
    def _plain_copy(self) -> ModelProto:
        return reference.write_plain_copy(self._source, self._options, self._directory)

    def _copy_with_outputs(self, further: list[str]) -> Path:
        path = self._directory / "reference.onnx"
        reference.save_with_outputs(self._plain_copy, further, path)
        return path

    def _run_reference(self, model: Path, feeds: dict[str, Array]) -> list[Array]:
        with Worker() as worker:
            return worker.call(reference.run_reference, model, {**feeds, **self._frozen_feeds()})

    def _frozen_feeds(self) -> dict[str, Array]:
        model = self._imported.model
        return {
            name: array.astype(numpy_dtype(types.innermost(model.signature[name]).dtype))
            for name, array in self._options.frozen_inputs.items()
        }

    def _expected(self, feeds: dict[str, Array], is_seeded: bool) -> list[Array]:
        if not self._source.is_file():
            raise OnnxImportError(
                "--validate reads the model again, so it cannot be a pipe", code="bad-option"
            )
        if self._options.data_dir is None:
            try:
                return self._run_reference(self._source.absolute(), feeds)
            except OnnxImportError:
                pass  # perhaps only the way in which it is stored
        try:
            return self._run_reference(self._copy_with_outputs([]), feeds)
        except OnnxImportError as error:
            remedy = "\nIf it needs particular inputs, give them with --inputs." * is_seeded
            raise OnnxImportError(
                f"ONNX Runtime cannot run {quote(self._source)}: {one_line(error)}{remedy}",
                code="reference-failed",
            ) from error

    def _actual(
        self, imported: Imported, feeds: dict[str, Array], written: Request | None = None
    ) -> list[iree.RawResult]:
        """Run the files that were written where that is possible, else a copy of our own."""
        placement = imported.placement
        supplied = {name: from_array(feeds[name]) for name in placement.parameter_inputs}
        if written is None or supplied or not _is_complete(written, placement.uses_parameters):
            archive = self._directory / "parameters.irpa" if placement.uses_parameters else None
            written = Request(self._directory / "module.mlirbc", parameters=archive)
            placement = dataclasses.replace(placement, parameters=placement.parameters | supplied)
            dataclasses.replace(imported, placement=placement, report=Report()).write(written)
        binary = self._directory / "module.vmfb"
        compile_module(self._options.target, Path(written.module).absolute(), binary)
        arguments = [array for name, array in feeds.items() if name not in supplied]
        scopes = {} if written.parameters is None else {placement.scope: Path(written.parameters)}
        try:
            with Worker() as worker:
                return worker.call(iree.run_module, binary, arguments, scopes)
        except OnnxImportError as error:
            raise OnnxImportError(
                f"IREE cannot run the module: {one_line(error)}", code="run-failed"
            ) from error

    def _first_divergence(self, feeds: dict[str, Array]) -> str:
        """Make every value an output on both sides, and compare them in the order of the nodes."""
        model, graph = self._imported.model, self._plain_copy.graph
        producers = {name: node for node in graph.node for name in node.output if name}
        outputs = [value.name for value in graph.output]
        known = {v.name: v.type for node in model.graph.nodes for v in node.results}
        further = [
            name
            for name, node in producers.items()
            if name not in outputs and node.op_type != "Constant" and _is_plain(known.get(name))
        ]
        copy = self._copy_with_outputs(further)
        expected = self._run_reference(copy, feeds)
        options = dataclasses.replace(self._options, data_dir=None)
        actual = self._actual(run_pipeline(copy, options, Report()), feeds)
        differences = dict(zip([*outputs, *further], map(_compare, actual, expected), strict=True))
        # The import has sorted the nodes, which the file need not have.
        for name in known:
            if name in producers and name in differences and not differences[name].matches:
                return (
                    f"The first node that diverges is {describe_node(producers[name])}, "
                    f"in its result {quote(name)}: {differences[name]}."
                )
        return "No node diverges when all values are outputs, so IREE's fusions are at fault."


def _compare(actual: iree.RawResult, expected: Array) -> Difference:
    return compare(actual, expected, _RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE)


def _is_complete(written: Request, uses_parameters: bool) -> bool:
    """Tell whether everything went to files that can be read back."""
    paths = [written.module, written.parameters] if uses_parameters else [written.module]
    return all(path is not None and Destination(path).is_file for path in paths)


def _is_plain(known: types.ValueType | None) -> bool:
    if not isinstance(known, types.TensorType) or not types.is_ranked(known):
        return False
    return DTYPES[known.dtype].numpy is not None and 0 not in (known.shape or ())
