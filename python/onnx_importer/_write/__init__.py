"""Write: join the module and its weights, atomically."""

from onnx_importer._write.destination import Destination
from onnx_importer._write.outputs import (
    Request,
    require_writable,
    write_file,
    write_files,
    write_outputs,
)
from onnx_importer._write.sink import Generated, Piece, Progress

__all__ = [
    "Destination",
    "Generated",
    "Piece",
    "Progress",
    "Request",
    "require_writable",
    "write_file",
    "write_files",
    "write_outputs",
]
