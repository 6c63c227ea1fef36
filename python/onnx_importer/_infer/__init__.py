"""Infer: find the type and shape of every value, without changing any node."""

from onnx_importer._infer.contents import Contents
from onnx_importer._infer.control_flow import is_counted
from onnx_importer._infer.inference import Inference
from onnx_importer._infer.sweep import Sweep

__all__ = ["Contents", "Inference", "Sweep", "is_counted"]
