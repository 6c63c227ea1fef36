"""Inspect: describe a model and where its weights are, without reading them."""

from onnx_importer._check.inspect.survey import Survey, survey_model
from onnx_importer._check.inspect.tables import render_tables

__all__ = ["Survey", "render_tables", "survey_model"]
