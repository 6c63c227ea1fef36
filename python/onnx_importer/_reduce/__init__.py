"""Reduce: cut a model that fails validation down to the least that fails in the same way."""

from onnx_importer._reduce.case import Case
from onnx_importer._reduce.files import Files
from onnx_importer._reduce.judge import Judge, TimeIsUpError
from onnx_importer._reduce.reduction import Reduction
from onnx_importer._reduce.start import first_case
from onnx_importer._reduce.store import Store

__all__ = ["Case", "Files", "Judge", "Reduction", "Store", "TimeIsUpError", "first_case"]
