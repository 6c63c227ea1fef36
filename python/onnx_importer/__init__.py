"""Imports ONNX models of any size into MLIR's torch dialect."""

from onnx_importer._api.checking import benchmark_model, compile_model, reduce_model, validate_model
from onnx_importer._api.importing import ImportResult, import_model
from onnx_importer._api.inspecting import Inspection, inspect_model
from onnx_importer._support.diagnostics import Diagnostic
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions
from onnx_importer._support.results import BenchmarkResult, ReductionResult, ValidationResult

__all__ = [
    "BenchmarkResult",
    "Diagnostic",
    "ImportOptions",
    "ImportResult",
    "Inspection",
    "OnnxImportError",
    "ReductionResult",
    "ValidationResult",
    "benchmark_model",
    "compile_model",
    "import_model",
    "inspect_model",
    "reduce_model",
    "validate_model",
]
