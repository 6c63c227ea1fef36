"""Validate: compare IREE's numbers for the module with ONNX Runtime's for the model."""

from onnx_importer._check.validate.runner import Runner
from onnx_importer._check.validate.validation import Validation, sides, validate

__all__ = ["Runner", "Validation", "sides", "validate"]
