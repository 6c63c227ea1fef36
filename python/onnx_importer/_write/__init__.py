"""Write: join the module and its weights, atomically."""

from onnx_importer._write.outputs import Request, write_outputs
from onnx_importer._write.sink import Progress

__all__ = ["Progress", "Request", "write_outputs"]
