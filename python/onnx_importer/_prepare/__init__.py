"""Prepare: repair what exporters get wrong, inline functions, apply the user's shapes, check."""

from __future__ import annotations

from onnx_importer._prepare import domains, repairs
from onnx_importer._prepare.checker import run_checker
from onnx_importer._prepare.declarations import extract_declarations
from onnx_importer._prepare.functions import inline_functions
from onnx_importer._prepare.inputs import fix_inputs
from onnx_importer._prepare.order import sort_nodes
from onnx_importer._prepare.scopes import make_names_unique
from onnx_importer._proto.constants import normalize_constant
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._settings.options import ImportOptions


def prepare(model: Model, options: ImportOptions, report: Report) -> None:
    """Leave a valid, sorted graph with unique names and no local functions."""
    domains.unify_default_domain(model, report)
    inline_functions(model, report)
    domains.repair_domains(model, options.clear_domain, report)
    repairs.repair(model, options, report)
    sort_nodes(model, report)
    make_names_unique(model)
    for node in model.census.nodes.get(("", "Constant"), ()):
        normalize_constant(node, model.weights)
    extract_declarations(model, report)
    fix_inputs(model, options)
    if options.check:
        run_checker(model)
