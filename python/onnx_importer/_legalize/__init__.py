"""Legalize: rewrite the nodes that meet a limit of the target, and warn of those that remain."""

from onnx_importer._legalize.driver import legalize
from onnx_importer._legalize.findings import Finding, dynamic_sizes, report_findings
from onnx_importer._legalize.unusable_types import warn_of_types

__all__ = ["Finding", "dynamic_sizes", "legalize", "report_findings", "warn_of_types"]
