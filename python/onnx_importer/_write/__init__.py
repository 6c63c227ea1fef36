"""Write: join the module and its weights, atomically."""

from onnx_importer._write.destination import Destination
from onnx_importer._write.outputs import (
    Request,
    protect_inputs,
    write_file,
    write_files,
    write_outputs,
)
from onnx_importer._write.sink import Piece, Progress

__all__ = [
    "Destination",
    "Piece",
    "Progress",
    "Request",
    "protect_inputs",
    "write_file",
    "write_files",
    "write_outputs",
]
