"""The stages, in order."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnx_importer._backends.targets import Target, find_target
from onnx_importer._backends.toolchains import CompileError, torch_mlir
from onnx_importer._cut import load_part
from onnx_importer._infer import Inference
from onnx_importer._ir.model import Model
from onnx_importer._ir.proto.graphs import describe_node, node_name, walk_nodes
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.tensors.weights import DataFile, Span
from onnx_importer._ops import RULE_SET
from onnx_importer._read.prepare import prepare
from onnx_importer._rewrite.driver import legalize, type_rules
from onnx_importer._rewrite.findings import dynamic_sizes, report_findings
from onnx_importer._rewrite.rule_set import RuleSet
from onnx_importer._rewrite.unusable_types import warn_of_types
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, counted, listing, quote
from onnx_importer._support.options import ImportOptions, Source
from onnx_importer._support.scratch import scratch_directory
from onnx_importer._write import Progress, Request, require_writable, write_outputs
from onnx_importer._write.mlir import Emitted, Placement, emit_skeleton, plan_placement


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

    def require_writable(self, request: Request) -> None:
        """Refuse a bad name now, not after long work."""
        paths = [request.module, *filter(None, (request.parameters, request.depfile))]
        require_writable(paths, [*self.model.file.source_files, *request.other_inputs])

    def with_parameters(self, options: ImportOptions) -> Imported:
        """Return the same import, with its weights as parameters."""
        options = replace(options, externalize_params=True)
        placement = plan_placement(self.model, options, self.report)
        return replace(self, placement=placement, emitted=emit_skeleton(self.model, placement))

    def write_lowered(
        self, request: Request, options: ImportOptions, timeout: float | None
    ) -> None:
        """Write the module in the dialect of one of torch-mlir's own pipelines."""
        assert options.target is not None
        form = ["--emit-bytecode"] * request.is_bytecode
        form += ["--mlir-print-debuginfo"] * request.debug_info
        with scratch_directory(options, self.report) as scratch:
            module, lowered = scratch / "torch.mlirbc", scratch / "lowered"
            replace(self, report=Report()).write(Request(module))
            try:
                with self.report.stage("lower"):
                    torch_mlir.lower(module, lowered, options.target, timeout, form)
            except CompileError as error:
                advice = _sizes_to_fix(self.model) if options.target != "linalg" else ""
                raise CompileError(f"{error}{blame(self, error)}{advice}") from error
            status = lowered.stat()
            contents = Span(DataFile(str(lowered), status), 0, status.st_size)
            self.write(replace(request, contents=contents))


def _sizes_to_fix(model: Model) -> str:
    if not (names := dynamic_sizes(model)):
        return ""
    return f"\nThis target often needs static sizes: fix {listing(names, 6)} with --dim."


def blame(imported: Imported, error: OnnxImportError) -> str:
    """Return a line that names the node, if the compiler says which it is."""
    if not isinstance(error, CompileError) or error.node is None:
        return ""
    nodes = walk_nodes(imported.model.file.graph.node)
    node = next((node for node in nodes if node_name(node) == error.node), None)
    culprit = f"node {quote(error.node)}" if node is None else describe_node(node)
    return f"\nThe compiler blames {culprit}."


def run_pipeline(
    source: Source,
    options: ImportOptions,
    report: Report,
    target: Target | None = None,
    rule_set: RuleSet = RULE_SET,
) -> Imported:
    """Import a model. `target` overrides the one that the options name."""
    target, rule_set = target or find_target(options), rule_set.with_users(options.rules)
    with report.stage("load"):
        file = load_part(source, options, report)
    try:
        return _import(file, options, report, target, rule_set)
    except BaseException:
        file.weights.close()  # a traceback would keep the spool
        raise


def _import(
    file: ModelFile, options: ImportOptions, report: Report, target: Target, rule_set: RuleSet
) -> Imported:
    with report.stage("prepare"):
        model = prepare(file, options, report)
    with scratch_directory(options, report) as scratch:
        with report.stage("infer"):
            inference = Inference(model, options, scratch, report, type_rules(rule_set, target))
            inference.update()
        with report.stage("legalize"):
            findings = legalize(inference, rule_set, target, options, report)
    with report.stage("emit"):
        placement = plan_placement(model, options, report)
        emitted = emit_skeleton(model, placement)
        report_findings(findings, model, target, options, report)
        warn_of_types(model, target, placement.parameters, report)
    if options.strict:
        _refuse_warnings(report)
    return Imported(model, placement, emitted, report)


def _refuse_warnings(report: Report) -> None:
    warnings = [item.message for item in report.diagnostics if item.severity == "warning"]
    if warnings:
        heading = f"--strict makes an error of {counted(len(warnings), 'warning')}:"
        raise OnnxImportError("\n".join([heading, *warnings]), code="strict")
