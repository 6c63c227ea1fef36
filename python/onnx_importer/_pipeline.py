"""The stages, in order."""

from __future__ import annotations

from dataclasses import dataclass

from onnx_importer._emit import Emitted, Placement, emit_skeleton, plan_placement
from onnx_importer._graph.model import Model
from onnx_importer._infer import Inference
from onnx_importer._legalize import legalize, warn_of_findings, warn_of_types
from onnx_importer._load import load
from onnx_importer._prepare import prepare
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import OnnxImportError, counted
from onnx_importer._settings.options import ImportOptions, Source
from onnx_importer._system.scratch import scratch_directory
from onnx_importer._targets import Target, find_target
from onnx_importer._write import Progress, Request, write_outputs


@dataclass(frozen=True)
class Imported:
    """A finished import that is not yet written."""

    model: Model
    placement: Placement
    emitted: Emitted
    report: Report

    def write(self, request: Request, progress: Progress | None = None) -> None:
        with self.report.stage("write"):
            write_outputs(self.model, self.emitted, self.placement, request, self.report, progress)


def run_pipeline(
    source: Source,
    options: ImportOptions,
    report: Report,
    target: Target | None = None,
) -> Imported:
    """Import a model. `target` overrides the one that the options name."""
    target = target or find_target(options)
    with report.stage("load"):
        file = load(source, options, report)
    with report.stage("prepare"):
        model = prepare(file, options, report)
    with scratch_directory(options, report) as scratch:
        with report.stage("infer"):
            inference = Inference(model, options, scratch, report)
            inference.update()
        with report.stage("legalize"):
            findings = legalize(model, target, options, inference, report)
    with report.stage("emit"):
        placement = plan_placement(model, options, report)
        emitted = emit_skeleton(model, placement)
        warn_of_findings(findings, model, options, report)
        warn_of_types(model, target, placement.parameters, report)
    if options.strict:
        _refuse_warnings(report)
    return Imported(model, placement, emitted, report)


def _refuse_warnings(report: Report) -> None:
    warnings = [item.message for item in report.diagnostics if item.severity == "warning"]
    if warnings:
        heading = f"--strict makes an error of {counted(len(warnings), 'warning')}:"
        raise OnnxImportError("\n".join([heading, *warnings]), code="strict")
