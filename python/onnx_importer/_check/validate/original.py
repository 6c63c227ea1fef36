"""The model as the user gave it, and what it computes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from onnx_importer._backends.signature import input_types
from onnx_importer._check.validate import plain_copy
from onnx_importer._check.validate.input_sets import InputSet, read_inputs, separate_sets
from onnx_importer._check.validate.runner import Runner, restated
from onnx_importer._check.validate.samples import seeded_sets
from onnx_importer._cut import load_part
from onnx_importer._ir import types
from onnx_importer._ir.tensors.arrays import Array, numpy_dtype, with_lost_dtype
from onnx_importer._pipeline import Imported, run_pipeline
from onnx_importer._read.prepare import labels
from onnx_importer._read.prepare.inputs import without_names
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions, Source

INPUTS_REMEDY = "If the model needs particular inputs, give them with --inputs."
# For a copy of the model that has what these options say built in.
WHOLE_AS_IT_IS: dict[str, Any] = {
    "data_dir": None,
    "verify_checksums": False,
    **dict.fromkeys(("distinct_dims", "from_values", "to_values"), ()),
    **{name: {} for name in ("dims", "input_shapes", "frozen_inputs")},
}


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

    def input_sets(self, checks: Checks) -> list[InputSet]:
        model = self._imported.model
        input_types(model)
        if checks.inputs:
            return [read_inputs(model, x) for given in checks.inputs for x in separate_sets(given)]
        try:
            return seeded_sets(model, self.run, checks.seed)
        except OnnxImportError as error:
            if error.code != "reference-failed":
                raise
            raise OnnxImportError(f"{error}\n{INPUTS_REMEDY}", code=error.code) from error

    def expected(self, item: InputSet) -> list[Array]:
        return item.recorded or item.computed or self.run(item.feeds)

    def run(self, feeds: dict[str, Array], variant: Path | None = None) -> list[Array]:
        """Run the model, or a variant of it that `save` has written."""
        try:
            return self._runner.expected(variant or self.path, self.with_frozen(feeds))
        except OnnxImportError as error:
            failure = f"ONNX Runtime cannot run {self._imported.model.file.label}"
            raise restated(error, failure, "reference-failed") from error

    @cached_property
    def proto(self) -> ModelProto:
        file = load_part(self.source, self.options, Report())
        labels.labels_to_numbers(file, Report())
        return plain_copy.write_plain_copy(file, self._directory)

    def save(self, name: str, proto: ModelProto, further_outputs: Sequence[str] = ()) -> Path:
        plain_copy.save_with_outputs(proto, further_outputs, path := self._directory / name)
        return path

    def import_variant(self, path: Path) -> Imported:
        """Import what `save` has written, which is cut already."""
        options = replace(self.options, data_dir=None, from_values=(), to_values=())
        return run_pipeline(
            path, without_names(options, self._imported.model.file.cut_off), Report()
        )

    def of_part(self, proto: ModelProto, name: str) -> tuple[Original, Imported]:
        """Return the same for a piece of this model, which has its sizes built in."""
        options = replace(self.options, **WHOLE_AS_IT_IS, externalize_inputs_threshold=None)
        imported = run_pipeline(path := self.save(name, proto), options, Report())
        part = Original(path, imported, options, self._directory, self._runner)
        part.proto = proto
        return part, imported

    @cached_property
    def path(self) -> Path:
        """Return the user's own file if that will do, which spares a copy of the weights."""
        file, source = self._imported.model.file, self.source
        has_labels = any(item.code in labels.CODES for item in self._imported.report.diagnostics)
        is_changed = has_labels or self.options.cuts or plain_copy.approximated_nodes(file.proto)
        if isinstance(source, str | os.PathLike) and not is_changed:
            path = Path(source).absolute()
            if self.options.data_dir is None and self._runner.can_load(path):
                return path
        return self.save("reference.onnx", self.proto)

    def with_frozen(self, feeds: dict[str, Array]) -> dict[str, Array]:
        signature, whole = self._imported.model.signature, dict(feeds)
        for name, array in self.options.frozen_inputs.items():
            if name not in signature:  # it was cut off
                continue
            dtype = numpy_dtype(types.innermost(signature[name]).dtype)
            whole[name] = with_lost_dtype(np.asarray(array), dtype).astype(dtype)
        return whole
