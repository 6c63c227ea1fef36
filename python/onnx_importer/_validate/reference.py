"""Runs the original model in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto

from onnx_importer._load.catalog import catalog_tensors
from onnx_importer._proto.model_file import ModelFile
from onnx_importer._reporting.errors import OnnxImportError, one_line, os_errors, quote
from onnx_importer._tensors.arrays import Array
from onnx_importer._tensors.weights import TEMP_DIR_REMEDY, byte_count, chunks_of, is_stub

DATA_FILE = "data"


def run_reference(model: Path, feeds: Mapping[str, Array]) -> list[Array]:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    settings = onnxruntime.SessionOptions()
    # Its fusions change the numbers of quantized models.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(model), settings, ["CPUExecutionProvider"])
    results: list[Any] = session.run(None, dict(feeds))
    return [np.asarray(result) for result in results]


def failure(source: Path, error: OnnxImportError, is_seeded: bool) -> OnnxImportError:
    remedy = "\nIf it needs particular inputs, give them with --inputs." * is_seeded
    return OnnxImportError(
        f"ONNX Runtime cannot run {quote(source)}: {one_line(error)}{remedy}",
        code="reference-failed",
    )


def write_plain_copy(model: ModelFile, directory: Path) -> ModelProto:
    """Return the model as it is, with its weights in one file of the directory.

    ONNX Runtime has no --data-dir, follows fewer links, and reads no text and no file over 2 GB.
    """
    for _, tensor in catalog_tensors(model.proto).dense:
        if is_stub(tensor):
            append_data(directory, tensor, chunks_of(model.weights.data(tensor)))
    return model.proto


def append_data(directory: Path, tensor: TensorProto, chunks: Iterable[bytes]) -> None:
    """Add a tensor's bytes to the directory's data file, and point it there."""
    with os_errors("copy the weights", TEMP_DIR_REMEDY), (directory / DATA_FILE).open("ab") as file:
        file.write(bytes(-file.tell() % 4096))
        offset = file.tell()
        file.writelines(chunks)
    point_at(tensor, DATA_FILE, offset)


def point_at(tensor: TensorProto, location: str, offset: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {
        "location": location,
        "offset": offset,
        "length": byte_count(tensor),
    }.items():
        tensor.external_data.add(key=key, value=str(value))


def save_with_outputs(proto: ModelProto, further: Sequence[str], path: Path) -> None:
    copy = ModelProto()
    copy.CopyFrom(proto)
    for name in further:
        copy.graph.output.add(name=name)
    with os_errors("copy the model", TEMP_DIR_REMEDY):
        path.write_bytes(copy.SerializeToString())
