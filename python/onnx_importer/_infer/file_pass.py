"""onnx's own inference, through files in the temporary directory."""

from __future__ import annotations

from pathlib import Path

from onnx import ModelProto, checker, shape_inference

from onnx_importer._graph import types
from onnx_importer._infer.flat import flat_model
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.errors import os_errors, quote
from onnx_importer._tensors.weights import TEMP_DIR_REMEDY


def infer_through_files(model: Model, directory: Path) -> None:
    source, result = directory / "graph.onnx", directory / "inferred.onnx"
    with os_errors(f"write temporary files in {quote(directory.parent)}", TEMP_DIR_REMEDY):
        source.write_bytes(flat_model(model).SerializeToString())
        try:
            # The sweep propagates data instead: onnx would spend memory on each element of
            # every vector, whatever its size.
            shape_inference.infer_shapes_path(source, result, check_type=True)
        except (shape_inference.InferenceError, checker.ValidationError, ValueError):
            return  # the sweep takes over, and names the node at fault
        inferred = ModelProto.FromString(result.read_bytes())
    converted: dict[bytes, types.ValueType] = {}
    for value in inferred.graph.value_info[:]:
        key = value.type.SerializeToString()
        if key not in converted:
            converted[key] = types.from_proto(value.type, model.symbols)
        model.types[value.name] = converted[key]
