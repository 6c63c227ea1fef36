"""Alternates between raising the opset, rewriting and inference until nothing changes."""

from __future__ import annotations

from onnx_importer._infer import Inference, Sweep
from onnx_importer._legalize import dead_code
from onnx_importer._legalize.matching import Obstacle, RuleBook
from onnx_importer._legalize.rewriter import Rewriter
from onnx_importer._legalize.rules import ALL_RULES, EXPAND_EVERY_FUNCTION, FOLD_EVERY_SHAPE
from onnx_importer._lowerings.table import find_lowering
from onnx_importer._opsets.convert import change_opset
from onnx_importer._proto.model_file import Model
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import OnnxImportError, counted
from onnx_importer._settings.options import ImportOptions

# One round finishes every rewrite. Another is needed after the opset or a type has changed.
_MAX_ROUNDS = 8


def legalize(
    model: Model, options: ImportOptions, inference: Inference, report: Report
) -> list[Obstacle]:
    """Rewrite the model as the options allow, and return the obstacles that remain."""
    if options.opset_version is not None and options.opset_version != model.opset:
        try:
            _change_opset(model, options.opset_version, inference, report)
        except OnnxImportError as error:
            raise OnnxImportError(
                f"--opset-version: {error}\nLeave the flag out: the opset is raised as needed.",
                code="opset",
            ) from error
    requested = [EXPAND_EVERY_FUNCTION] if options.expand_all_functions else []
    if options.legalize and (options.dims or options.input_shapes or options.frozen_inputs):
        requested.append(FOLD_EVERY_SHAPE)
    all_rules = RuleBook((*requested, *ALL_RULES))
    rules = all_rules if options.legalize else RuleBook(requested)
    may_raise_opset = options.opset_version is None and (options.legalize or bool(requested))
    wanted_opset = 0
    for _ in range(_MAX_ROUNDS):
        if options.legalize:
            wanted_opset = max(wanted_opset, lowest_opset(model))
        if may_raise_opset and wanted_opset > model.opset:
            try:
                _change_opset(model, wanted_opset, inference, report)
            except OnnxImportError as error:
                report.warning(f"the opset stays at {model.opset}: {error}", code="opset")
                may_raise_opset = False
        sweep = Sweep(model, options.data_prop)
        obstacles = rules.obstacles(sweep)
        if not any(obstacle.rule.rewrite for obstacle in obstacles):
            if rules is all_rules:
                return obstacles
            break
        unused = dead_code.unused_names(model)
        rewriter = Rewriter(sweep, rules)
        rewriter.rewrite_graph(model.graph)
        wanted_opset = rewriter.wanted_opset
        for (operator, problem), count in rewriter.applied.items():
            report.note(
                f"rewrote {counted(count, f'{operator} node')}: the back ends {problem}",
                code="rewrite",
            )
        if rewriter.applied:
            dead_code.remove(model, keep=unused)
            inference.complete()
        elif not (may_raise_opset and wanted_opset > model.opset):
            break
    return all_rules.obstacles(Sweep(model, options.data_prop))


def lowest_opset(model: Model) -> int:
    """Return the opset that the lowerings of the model's operators need."""
    lowerings = (find_lowering(*operator) for operator in model.census.nodes)
    return max((lowering.min_opset for lowering in lowerings if lowering), default=1)


def _change_opset(model: Model, target: int, inference: Inference, report: Report) -> None:
    source = model.opset
    change_opset(model, target)
    report.note(f"converted opset {source} to {target}", code="opset")
    inference.complete()
