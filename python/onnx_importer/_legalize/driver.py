"""Repeats passes over the graph, and raises the opset between them, until nothing changes."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_importer._graph.editing import remove_unused, unused_names
from onnx_importer._graph.model import Model
from onnx_importer._graph.nodes import Operator, operator_name
from onnx_importer._infer import Inference
from onnx_importer._legalize.findings import Finding, describe_nodes
from onnx_importer._legalize.merging import SizeMerger
from onnx_importer._legalize.namesakes import unite_namesakes
from onnx_importer._legalize.rewriter import Rewriter
from onnx_importer._opsets.convert import change_opset
from onnx_importer._opsets.upgrades import OLDEST_OPSET
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import OnnxImportError, counted, internal_error
from onnx_importer._settings.options import ImportOptions
from onnx_importer._targets import EXPAND_FUNCTIONS, FOLD_SHAPES, SAME_NAME, Limit, Target

# One pass finishes every rewrite. Another is needed after the opset or a loop's types change.
_MAX_PASSES = 64


def legalize(
    model: Model, target: Target, options: ImportOptions, inference: Inference, report: Report
) -> list[Finding]:
    """Rewrite the model as the options allow, and return the limits that it still meets."""
    if options.opset_version is not None and options.opset_version != model.opset:
        _convert_on_request(model, options.opset_version, inference, report)
    model.can_assert = target.can_assert
    requests = _requests(options)
    limits = [*requests, *target.limits]
    fixable = limits if options.legalize else requests
    rewriter = Rewriter(inference.sweep, fixable, options.check)
    rewriter.may_raise_opset = options.opset_version is None
    first_opset = model.opset
    if SAME_NAME in fixable and model.opset >= OLDEST_OPSET:
        for node in unite_namesakes(model, inference, SAME_NAME.id):
            rewriter.rewritten.setdefault((SAME_NAME, node.operator), []).append(node.name)
    present = {node.operator for node in model.graph.walk()}
    if early := [limit for limit in fixable if not limit.absorbs.isdisjoint(present)]:
        rewriter.run_pass(early)
        if rewriter.never_used is not None:
            remove_unused(model.graph, keep=rewriter.never_used)
    for _ in range(_MAX_PASSES):
        outcome = rewriter.run_pass(limits)
        if not outcome.applied and not outcome.wanted_opset:
            break
        if rewriter.never_used is not None:
            remove_unused(model.graph, keep=rewriter.never_used)
        try:
            if outcome.wanted_opset:
                change_opset(model, outcome.wanted_opset)
        except OnnxImportError as error:
            report.warning(f"the opset stays at {model.opset}: {error}", code="opset")
            rewriter.may_raise_opset = False
        inference.update()
    else:
        raise internal_error(f"the fixes of {', '.join(outcome.applied)} do not converge")
    if options.legalize:
        _merge_sizes(model, inference, rewriter.never_used)
    if model.opset != first_opset:
        report.note(f"converted opset {first_opset} to {model.opset}", code="opset")
    for (limit, operator), names in rewriter.rewritten.items():
        _note(limit, operator, names, report)
    for (code, message), nodes in rewriter.warnings.items():
        names = [node.name for node in nodes]
        report.warning(f"{message}, in {describe_nodes(nodes)}", code=code, nodes=names)
    return outcome.findings


def _merge_sizes(model: Model, inference: Inference, never_used: set[str] | None) -> None:
    kept = unused_names(model.graph) if never_used is None else never_used
    (merger := SizeMerger(inference.sweep)).merge(model.graph)
    if merger.count:
        remove_unused(model.graph, keep=kept)


def _requests(options: ImportOptions) -> list[Limit]:
    fixes_sizes = options.dims or options.input_shapes or options.frozen_inputs
    requests = [EXPAND_FUNCTIONS] if options.expand_all_functions else []
    return [*requests, FOLD_SHAPES] if options.legalize and fixes_sizes else requests


def _convert_on_request(model: Model, opset: int, inference: Inference, report: Report) -> None:
    source = model.opset
    try:
        change_opset(model, opset)
    except OnnxImportError as error:
        raise OnnxImportError(
            f"--opset-version: {error}\nLeave the flag out: the opset is raised as needed.",
            code="opset",
        ) from error
    report.note(f"converted opset {source} to {opset}", code="opset")
    inference.update()


def _note(limit: Limit, operator: Operator, names: Sequence[str], report: Report) -> None:
    nodes = counted(len(names), f"{operator_name(operator)} node")
    report.note(f"rewrote {nodes}: {limit.explain()} [{limit.id}]", code=limit.id, nodes=names)
