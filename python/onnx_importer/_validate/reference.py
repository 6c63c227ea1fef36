"""Runs the original model in ONNX Runtime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from onnx_importer._load import load
from onnx_importer._load.catalog import catalog_tensors
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import os_errors
from onnx_importer._settings.options import ImportOptions
from onnx_importer._tensors.arrays import Array
from onnx_importer._tensors.weights import TEMP_DIR_REMEDY, byte_count, chunks_of, is_stub


def run_reference(model: Path, feeds: Mapping[str, Array]) -> list[Array]:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    settings = onnxruntime.SessionOptions()
    # Its fusions change the numbers of quantized models.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(str(model), settings, ["CPUExecutionProvider"])
    results: list[Any] = session.run(None, dict(feeds))
    return [np.asarray(result) for result in results]


def write_plain_copy(source: Path, options: ImportOptions, directory: Path) -> ModelProto:
    """Return the model as it is, with its weights in one file of the directory.

    ONNX Runtime has no --data-dir, follows fewer links, and reads no text and no file over 2 GB.
    """
    model = load(source, options, Report())
    with os_errors("copy the weights", TEMP_DIR_REMEDY), (directory / "data").open("wb") as file:
        for _, tensor in catalog_tensors(model.proto).dense:
            if is_stub(tensor):
                offset = file.seek(file.tell() + -file.tell() % 4096)
                file.writelines(chunks_of(model.weights.data(tensor)))
                del tensor.external_data[:]
                entries = {"location": "data", "offset": offset, "length": byte_count(tensor)}
                for key, value in entries.items():
                    tensor.external_data.add(key=key, value=str(value))
    return model.proto


def save_with_outputs(proto: ModelProto, further: Sequence[str], path: Path) -> None:
    copy = ModelProto()
    copy.CopyFrom(proto)
    for name in further:
        copy.graph.output.add(name=name)
    with os_errors("copy the model", TEMP_DIR_REMEDY):
        path.write_bytes(copy.SerializeToString())
