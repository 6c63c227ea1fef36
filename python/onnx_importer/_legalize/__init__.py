"""Legalize: rewrite only the nodes that a back end would reject or get wrong."""

from onnx_importer._legalize.driver import legalize
from onnx_importer._legalize.forecast import forecast
from onnx_importer._legalize.rules import is_always_rewritten

__all__ = ["forecast", "is_always_rewritten", "legalize"]
