"""Imports ONNX models of any size into MLIR's torch dialect."""

from onnx_importer._api import ImportResult, import_model
from onnx_importer._reporting.diagnostics import Diagnostic
from onnx_importer._reporting.errors import OnnxImportError
from onnx_importer._settings.options import ImportOptions

__all__ = ["Diagnostic", "ImportOptions", "ImportResult", "OnnxImportError", "import_model"]
