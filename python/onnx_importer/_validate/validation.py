"""Compiles and runs an import, and finds the first node that diverges."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from onnx import ModelProto, NodeProto

from onnx_importer._graph import types
from onnx_importer._load import load
from onnx_importer._pipeline import Imported, run_pipeline
from onnx_importer._prepare import labels
from onnx_importer._proto.graphs import describe_node, node_name, walk_nodes
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import OnnxImportError, listing, one_line, quote
from onnx_importer._settings.options import ImportOptions
from onnx_importer._tensors.arrays import Array, numpy_dtype
from onnx_importer._tensors.dtypes import DTYPES
from onnx_importer._toolchains import CompileError
from onnx_importer._validate import reference
from onnx_importer._validate.comparison import compare
from onnx_importer._validate.runner import BACK_END_FAILURES, Runner, needs_parameters
from onnx_importer._validate.samples import sample_inputs
from onnx_importer._write import Request

_REMEDY = "--reduce least.onnx writes the smallest model that fails in this way."


def require_extra(flag: str = "--validate") -> None:
    modules = ("onnxruntime", "iree", "iree.compiler", "iree.runtime")
    if not all(find_spec(name) for name in modules):
        raise OnnxImportError(
            f"{flag} needs IREE and ONNX Runtime\n"
            "Install the extra onnx-importer[validate], or: "
            "pip install iree-base-compiler iree-base-runtime onnxruntime",
            code="missing-package",
        )


class Validation:
    def __init__(
        self,
        source: Path,
        imported: Imported,
        options: ImportOptions,
        directory: Path,
        runner: Runner,
    ) -> None:
        self._source = source
        self._imported = imported
        self._options = dataclasses.replace(options, keep_temps=False, strict=False)
        self._directory = directory
        self._runner = runner

    def run(self, written: Request, inputs: Path | None, show: Callable[[str], None]) -> None:
        """Show each output's error, and raise OnnxImportError if any is too large."""
        imported = self._imported
        feeds = sample_inputs(imported.model, inputs)
        expected = self._expected(feeds, is_seeded=inputs is None)
        files: Request | None = written
        if needs_parameters(imported, self._options):
            show("validating with the weights as parameters, since they are too large to compile")
            self._options = dataclasses.replace(self._options, externalize_params=True)
            imported, files = run_pipeline(self._source, self._options, Report()), None
        try:
            actual = self._runner.actual(imported, feeds, files)
        except OnnxImportError as error:
            if error.code not in BACK_END_FAILURES:
                raise
            blame = self._blame(imported, feeds, error) if isinstance(error, CompileError) else ""
            raise OnnxImportError(f"{error}{blame}\n{_REMEDY}", code=error.code) from error
        wrong = []
        for value, difference in zip(
            imported.model.graph.outputs, map(compare, actual, expected), strict=True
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
                f"IREE and ONNX Runtime disagree on {listing(wrong)}\n{culprit}\n{_REMEDY}",
                code="mismatch",
            )

    @cached_property
    def _plain_copy(self) -> ModelProto:
        file = load(self._source, self._options, Report())
        labels.labels_to_numbers(file, Report())
        return reference.write_plain_copy(file, self._directory)

    def _copy_with_outputs(self, further: list[str]) -> Path:
        path = self._directory / "reference.onnx"
        reference.save_with_outputs(self._plain_copy, further, path)
        return path

    def _run_reference(self, model: Path, feeds: dict[str, Array]) -> list[Array]:
        return self._runner.expected(model, {**feeds, **self._frozen_feeds()})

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
        has_labels = any(item.code in labels.CODES for item in self._imported.report.diagnostics)
        if self._options.data_dir is None and not has_labels:
            try:
                return self._run_reference(self._source.absolute(), feeds)
            except OnnxImportError:
                pass  # perhaps only the way in which it is stored
        try:
            return self._run_reference(self._copy_with_outputs([]), feeds)
        except OnnxImportError as error:
            raise reference.failure(self._source, error, is_seeded) from error

    def _blame(self, imported: Imported, feeds: dict[str, Array], error: CompileError) -> str:
        """Return a line that names the node, if the compiler says which it is."""
        if error.node is None and "error: " in str(error):
            try:  # text has no node names, but our own copy is bytecode
                self._runner.actual(imported, feeds)
            except CompileError as again:
                error = again
        node = next((n for n in self._plain_nodes() if node_name(n) == error.node), None)
        if node is not None:
            return f"\nThe compiler blames {describe_node(node)}."
        return "" if error.node is None else f"\nThe compiler blames node {quote(error.node)}."

    def _plain_nodes(self) -> Iterator[NodeProto]:
        return walk_nodes(load(self._source, self._options, Report()).graph.node)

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
        actual = self._runner.actual(run_pipeline(copy, options, Report()), feeds)
        differences = dict(zip([*outputs, *further], map(compare, actual, expected), strict=True))
        # The import has sorted the nodes, which the file need not have.
        for name in known:
            if name in producers and name in differences and not differences[name].matches:
                return (
                    f"The first node that diverges is {describe_node(producers[name])}, "
                    f"in its result {quote(name)}: {differences[name]}."
                )
        return "No node diverges when all values are outputs, so IREE's fusions are at fault."


def _is_plain(known: types.ValueType | None) -> bool:
    if not isinstance(known, types.TensorType) or not types.is_ranked(known):
        return False
    return DTYPES[known.dtype].numpy is not None and 0 not in (known.shape or ())
