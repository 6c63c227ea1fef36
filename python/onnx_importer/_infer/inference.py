"""Types a whole model, and tells the user what does not fit."""

from __future__ import annotations

from pathlib import Path

from onnx_importer._infer import declared
from onnx_importer._infer.file_pass import infer_through_files
from onnx_importer._infer.sweep import Sweep, TypeRules
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import describe_node
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import NO_CHECK_REMEDY, OnnxImportError
from onnx_importer._support.options import ImportOptions


class Inference:
    def __init__(
        self,
        model: Model,
        options: ImportOptions,
        scratch: Path,
        report: Report,
        type_rules: TypeRules | None = None,
    ) -> None:
        self._model = model
        self._checks = options.check
        self._report = report
        self.sweep = Sweep(model, options.data_prop, report, type_rules)
        # The sweep goes first, since it refuses the ranks on which onnx would spend gigabytes.
        self.sweep.visit_graph(model.graph)
        self._file_types = infer_through_files(model.file, scratch, report)

    def update(self) -> None:
        """Type the nodes that are new, or whose operands have changed."""
        sweep, graph = self.sweep, self._model.graph
        sweep.visit_graph(graph)
        if sweep.contradicted or (sweep.misfits and sweep.has_used_declared):
            # A declared size that did get used may be just as stale, or be what does not fit.
            declared.warn(list(sweep.contradicted), self._report)
            declared.distrust(list(sweep.contradicted), list(sweep.misfits))
            sweep.has_used_declared = False
            sweep.visit_graph(graph)
            sweep.contradicted.clear()
        self._report_misfits()

    def _report_misfits(self) -> None:
        for node, reason in self.sweep.misfits.items():
            # A subgraph may never run with these shapes, but the main graph must.
            if node.graph is not self._model.graph:
                continue
            message = f"{describe_node(node)} is invalid: {reason}"
            # What onnx alone cannot see, ONNX Runtime loads, and its kernel may be more lenient.
            if self._checks and self._file_types.agrees_on_operands(node):
                raise OnnxImportError(f"{message}\n{NO_CHECK_REMEDY}", code="invalid-node")
            self._report.warning(message, code="invalid-node", nodes=[node.name])
