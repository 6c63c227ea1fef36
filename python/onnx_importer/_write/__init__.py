"""Write: join the module and its weights, atomically."""

from onnx_importer._write.destination import Destination
from onnx_importer._write.outputs import Request, write_file, write_outputs
from onnx_importer._write.sink import Progress

__all__ = ["Destination", "Progress", "Request", "write_file", "write_outputs"]
