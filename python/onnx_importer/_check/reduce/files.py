"""Saves a case: the model, its inputs and, if they are large, its weights."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import TensorProto, serialization

from onnx_importer._check.reduce.bug_report import BugReport
from onnx_importer._check.reduce.case import Case
from onnx_importer._check.reduce.store import Store
from onnx_importer._check.validate.plain_copy import point_at
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ir.tensors.weights import byte_count, is_stub
from onnx_importer._read.load.catalog import catalog_tensors
from onnx_importer._support.errors import os_errors, quote
from onnx_importer._support.options import StrPath
from onnx_importer._write import Piece, write_files

_MAX_INTERNAL_BYTES = 64 << 20


class Files:
    def __init__(self, model: Path) -> None:
        self.model = model
        self.inputs = model.with_suffix(".npz")
        self.data = model.with_name(f"{model.name}.data")
        self.report = BugReport(model)

    def save(self, case: Case, store: Store, upstream: Mapping[StrPath, list[Piece]]) -> list[Path]:
        model = case.copy().model
        large = [tensor for _, tensor in catalog_tensors(model).dense if is_stub(tensor)]
        is_internal = sum(map(byte_count, large)) <= _MAX_INTERNAL_BYTES
        data: list[Piece] = []
        offset = 0
        for tensor in large:
            span = store.span(tensor)
            if is_internal:
                tensor.raw_data, tensor.data_location = span.read(), TensorProto.DEFAULT
                del tensor.external_data[:]
            else:
                point_at(tensor, self.data.name, offset)
                data += [span, bytes(-span.size % 4096)]
                offset += span.size + -span.size % 4096
        form = serialization.registry.get_format_from_file_extension(self.model.suffix)
        files: dict[StrPath, list[Piece]] = {
            self.model: [serialization.registry.get(form or "protobuf").serialize_proto(model)],
            self.inputs: [_archive(case.feeds)],
        }
        files |= {self.data: data} if data else {}
        write_files({**files, **upstream}, is_binary=True)
        self.report.finish(upstream)
        if not data:  # an earlier run's would pass for this model's, and may hold real weights
            with os_errors(f"remove {quote(self.data)}"):
                self.data.unlink(missing_ok=True)
        return list(map(Path, (*files, *upstream)))


def _archive(arrays: Mapping[str, Array]) -> bytes:
    """numpy.savez would take an input named "file" for its own argument."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
    return buffer.getvalue()
