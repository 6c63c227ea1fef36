"""Imports ONNX models of any size into MLIR's torch dialect."""

from onnx_importer._api.checking import reduce_model, validate_model
from onnx_importer._api.importing import ImportResult, import_model
from onnx_importer._api.inspecting import Inspection, inspect_model
from onnx_importer._support.diagnostics import Diagnostic
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions
from onnx_importer._support.results import ReductionResult, ValidationResult

__all__ = [
    "Diagnostic",
    "ImportOptions",
    "ImportResult",
    "Inspection",
    "OnnxImportError",
    "ReductionResult",
    "ValidationResult",
    "import_model",
    "inspect_model",
    "reduce_model",
    "validate_model",
]
