"""Reduce: cut a model that fails validation down to the least that fails in the same way."""

from onnx_importer._check.reduce.case import Case
from onnx_importer._check.reduce.session import Listener, plan_files, reduce

__all__ = ["Case", "Listener", "plan_files", "reduce"]
