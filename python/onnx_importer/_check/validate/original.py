"""The model as the user gave it, and what it computes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from onnx import ModelProto

from onnx_importer._check.validate import plain_copy
from onnx_importer._check.validate.input_sets import InputSet, input_types, read_inputs
from onnx_importer._check.validate.runner import Runner, restated
from onnx_importer._check.validate.samples import seeded_sets
from onnx_importer._ir import types
from onnx_importer._ir.tensors.arrays import Array, numpy_dtype, with_lost_dtype
from onnx_importer._pipeline import Imported
from onnx_importer._read.load import load
from onnx_importer._read.prepare import labels
from onnx_importer._support.checks import Inputs
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions, Source

INPUTS_REMEDY = "If the model needs particular inputs, give them with --inputs."


class Original:
    def __init__(
        self,
        source: Source,
        imported: Imported,
        options: ImportOptions,
        directory: Path,
        runner: Runner,
    ) -> None:
        if isinstance(source, str | os.PathLike) and not os.path.isfile(source):
            raise OnnxImportError(
                "running the model reads it again, so it cannot be a pipe", code="bad-option"
            )
        self.source, self.options = source, options
        self._imported, self._directory, self._runner = imported, directory, runner

    def input_sets(self, given: Sequence[Inputs]) -> list[InputSet]:
        model = self._imported.model
        input_types(model)
        if given:
            return [read_inputs(model, inputs) for inputs in given]
        try:
            return seeded_sets(model, self.run)
        except OnnxImportError as error:
            if error.code != "reference-failed":
                raise
            raise OnnxImportError(f"{error}\n{INPUTS_REMEDY}", code=error.code) from error

    def expected(self, item: InputSet) -> list[Array]:
        return item.recorded or item.computed or self.run(item.feeds)

    def run(self, feeds: dict[str, Array], variant: Path | None = None) -> list[Array]:
        """Run the model, or a variant of it that `save` has written."""
        try:
            return self._runner.expected(variant or self._path, self._with_frozen(feeds))
        except OnnxImportError as error:
            failure = f"ONNX Runtime cannot run {self._imported.model.file.label}"
            raise restated(error, failure, "reference-failed") from error

    @cached_property
    def proto(self) -> ModelProto:
        file = load(self.source, self.options, Report())
        labels.labels_to_numbers(file, Report())
        return plain_copy.write_plain_copy(file, self._directory)

    def save(self, name: str, proto: ModelProto, further_outputs: Sequence[str] = ()) -> Path:
        plain_copy.save_with_outputs(proto, further_outputs, path := self._directory / name)
        return path

    @cached_property
    def _path(self) -> Path:
        """Return the user's own file if that will do, which spares a copy of the weights."""
        file, source = self._imported.model.file, self.source
        has_labels = any(item.code in labels.CODES for item in self._imported.report.diagnostics)
        is_changed = has_labels or plain_copy.approximated_nodes(file.proto)
        if isinstance(source, str | os.PathLike) and not is_changed:
            path = Path(source).absolute()
            if self.options.data_dir is None and self._runner.can_load(path):
                return path
        return self.save("reference.onnx", self.proto)

    def _with_frozen(self, feeds: dict[str, Array]) -> dict[str, Array]:
        signature, whole = self._imported.model.signature, dict(feeds)
        for name, array in self.options.frozen_inputs.items():
            dtype = numpy_dtype(types.innermost(signature[name]).dtype)
            whole[name] = with_lost_dtype(np.asarray(array), dtype).astype(dtype)
        return whole
