"""Repeats passes over the graph, and raises the opset between them, until nothing changes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from onnx_importer._backends.targets import Target
from onnx_importer._infer import Inference, Sweep
from onnx_importer._infer.sweep import TypeRules
from onnx_importer._ir.editing import remove_unused, unused_names
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Node, Operator, operator_name
from onnx_importer._ir.types import TensorType, ValueType
from onnx_importer._read.opsets.convert import change_opset
from onnx_importer._rewrite.builder import Builder
from onnx_importer._rewrite.findings import Finding, describe_nodes
from onnx_importer._rewrite.legality import Legality
from onnx_importer._rewrite.merging import SizeMerger
from onnx_importer._rewrite.refusals import DeclinedError, InvalidNodeError, UnknownError
from onnx_importer._rewrite.rewriter import Rewriter, rule_fault
from onnx_importer._rewrite.rule_set import RuleSet, kept_operators
from onnx_importer._rewrite.rules import Kind, Rule
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, counted, internal_error
from onnx_importer._support.options import ImportOptions

# One pass finishes every rewrite. Another is needed after the opset or a loop's types change.
_MAX_PASSES = 64


def legalize(
    inference: Inference, rule_set: RuleSet, target: Target, options: ImportOptions, report: Report
) -> list[Finding]:
    """Rewrite the model as the options allow, and return what is still wrong with it."""
    model = inference.sweep.model
    if options.opset_version is not None and options.opset_version != model.opset:
        _convert_on_request(model, options.opset_version, inference, report)
    model.can_assert = target.can_assert
    present = {node.operator for node in model.graph.walk()}
    rules = [rule for rule in rule_set.for_target(target, options) if _is_wanted(rule, options)]
    is_allowed = partial(_is_allowed, options, kept_operators(options.kept_operators, present))
    legality = Legality(target, rule_set.forms, rule_set.trusted_forms)
    rewriter = Rewriter(
        inference.sweep, legality, rules, is_allowed, rule_set.foreign, options.check
    )
    rewriter.may_raise_opset = options.opset_version is None
    first_opset, never_used = model.opset, unused_names(model.graph)

    reader = Builder(inference.sweep, legality)
    for rule in rules:
        if rule.hoist is not None and all(is_allowed(rule, x) for x in rule.operators & present):
            for node in rule.hoist(reader, inference):
                rewriter.rewritten.setdefault((rule, node.operator, rule.reason), []).append(
                    node.name
                )
    # An optimization may take in the producers of its operands, so it must see them whole.
    may_optimize = any(x.kind is Kind.OPTIMIZATION and x.operators & present for x in rules)
    if may_optimize and rewriter.run_pass(only_optimizes=True).applied:
        remove_unused(model.graph, keep=never_used)
    # The rules need not see the repeats, unless a size that the file declares may yet prove stale.
    if options.legalize and not inference.sweep.has_used_declared:
        SizeMerger(inference.sweep, has_checks=False).merge(model.graph)
        remove_unused(model.graph, keep=never_used)
    for _ in range(_MAX_PASSES):
        result = rewriter.run_pass()
        if not result.applied and not result.wanted_opset:
            break
        remove_unused(model.graph, keep=never_used)
        try:
            if result.wanted_opset:
                change_opset(model, result.wanted_opset)
        except OnnxImportError as error:
            report.warning(f"the opset stays at {model.opset}: {error}", code="opset")
            rewriter.may_raise_opset = False
        inference.update()
    else:
        raise internal_error(f"the rules {', '.join(result.applied)} do not converge")
    if options.legalize:
        SizeMerger(inference.sweep, has_checks=True).merge(model.graph)
        remove_unused(model.graph, keep=never_used)

    if model.opset != first_opset:
        report.note(f"converted opset {first_opset} to {model.opset}", code="opset")
    for (rule, operator, reason), names in rewriter.rewritten.items():
        what = f"rewrote {counted(len(names), f'{operator_name(operator)} node')}"
        report.note(f"{what}{': ' * bool(reason)}{reason} [{rule.id}]", code=rule.id, nodes=names)
    for (code, message), nodes in rewriter.warnings.items():
        names = [node.name for node in nodes]
        report.warning(f"{message}, in {describe_nodes(nodes)}", code=code, nodes=names)
    return result.findings


def _is_wanted(rule: Rule, options: ImportOptions) -> bool:
    """Two rules run only on request."""
    if rule.id == "fold-shapes":
        return bool(options.dims or options.input_shapes or options.frozen_inputs)
    return rule.id != "expand-functions" or options.expand_all_functions


def _is_allowed(
    options: ImportOptions, kept: set[Operator], rule: Rule | None, operator: Operator
) -> bool:
    """Without a rule, tell whether the flags allow any."""
    if rule is None:
        return options.legalize and operator not in kept
    is_off = rule.id in options.disabled_rules or (operator in kept and not rule.keeps_node)
    return not is_off and (options.legalize or rule.id == "expand-functions")


def type_rules(rule_set: RuleSet, target: Target) -> TypeRules:
    return {
        operator: partial(_infer_by_rule, rule, target)
        for rule in rule_set.foreign
        for operator in (rule.operators if rule.kind is Kind.TYPE_RULE else ())
    }


def _infer_by_rule(rule: Rule, target: Target, sweep: Sweep, node: Node) -> Sequence[ValueType]:
    """Ask a user's type rule, which gives an element type and a shape for each result."""
    try:
        found = rule.call_on(Builder(sweep, Legality(target, ())).view(node))
        pairs = found if isinstance(found, list) else [found]
        return [TensorType(int(dtype), tuple(shape)) for dtype, shape in pairs]
    except (UnknownError, DeclinedError, InvalidNodeError):
        return []  # its decomposition says why
    except Exception as error:
        raise rule_fault(rule, True, node, error) from error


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
