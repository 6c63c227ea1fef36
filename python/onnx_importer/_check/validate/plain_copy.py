"""A copy of the model that the references can load.

ONNX Runtime has no --data-dir, follows fewer links, and reads no text and no file over 2 GB.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from onnx import ModelProto, NodeProto, TensorProto

from onnx_importer._ir.proto.graphs import replace_all, walk_nodes
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.tensors.weights import byte_count, chunks_of, is_stub
from onnx_importer._read.load.catalog import catalog_tensors
from onnx_importer._support.errors import TEMP_DIR_REMEDY, os_errors

DATA_FILE = "data"


def write_plain_copy(model: ModelFile, directory: Path) -> ModelProto:
    """Return the model with its weights in one file of the directory."""
    for _, tensor in catalog_tensors(model.proto).dense:
        if is_stub(tensor):
            append_data(directory, tensor, chunks_of(model.weights.data(tensor)))
    for node in approximated_nodes(model.proto):
        replace_all(node.attribute, [a for a in node.attribute if a.name != "accuracy_level"])
    return model.proto


def approximated_nodes(model: ModelProto) -> list[NodeProto]:
    """Return those that allow ONNX Runtime to round their activations, as the module does not."""
    bodies = (model.graph.node, *(function.node for function in model.functions))
    return [
        node
        for body in bodies
        for node in walk_nodes(body)
        if any(a.name == "accuracy_level" and a.i > 1 for a in node.attribute)
    ]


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
