"""Runs the inference engines, cheapest first, for as long as types have gaps."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from onnx import NodeProto

from onnx_importer._graph import types
from onnx_importer._infer import declared
from onnx_importer._infer.file_pass import infer_through_files
from onnx_importer._infer.sweep import Sweep
from onnx_importer._infer.symbolic import infer_symbolically
from onnx_importer._proto.constants import literal_tensors
from onnx_importer._proto.model_file import Model
from onnx_importer._proto.schemas import MICROSOFT
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._reporting.errors import NO_CHECK_REMEDY, OnnxImportError
from onnx_importer._settings.options import ImportOptions

# The sweep and the symbolic engine each reach a fixed point in one pass. A further round is
# needed only where one of them must unblock the other.
_MAX_ROUNDS = 256


class Inference:
    """Fills `model.types`."""

    def __init__(self, model: Model, options: ImportOptions, scratch: Path, report: Report) -> None:
        self._model = model
        self._options = options
        self._scratch = scratch
        self._report = report
        self._failed: set[str] = set()  # results of nodes whose operands do not fit
        self._plainly_inferred: dict[str, types.ValueType] = {}

    def run(self) -> None:
        """Infer a prepared model."""
        model = self._model
        model.types.update({n: types.of_tensor(t) for n, t in literal_tensors(model).items()})
        infer_through_files(model, self._scratch)
        self._plainly_inferred = dict(model.types)
        declared.drop_if_stale(model, self._report)
        self.complete()
        declared.drop_if_stale(model, self._report)

    def complete(self) -> None:
        """Fill the gaps that are left, or that new nodes have opened."""
        model = self._model
        gaps = self._gaps()
        if not gaps:
            return
        # With dynamic inputs, a declared size may be that of the exporter's example input.
        # So it counts only after the symbolic engine has failed to derive the size.
        is_static = not model.symbols
        knows_all_operators = all(domain != MICROSOFT for domain, _ in model.census.nodes)
        uses_declared = is_static and knows_all_operators
        self._sweep(model.declared if uses_declared else {})
        for _ in range(_MAX_ROUNDS):
            gaps = self._gaps()
            is_unranked = any(not types.is_ranked(model.type_of(name)) for name in gaps)
            declared_helps = not uses_declared and declared.adds_to(model, gaps)
            if not (is_unranked or declared_helps):
                return
            if not infer_symbolically(model, self._failed):
                if not declared_helps:
                    return
                declared.drop_if_stale(model, self._report)
                uses_declared = True
            self._sweep(model.declared if uses_declared else {})

    def _gaps(self) -> list[str]:
        """Return the values that lack a type, a rank or a size."""
        known = self._model.types
        incomplete = {t for t in set(known.values()) if not declared.is_complete(t)}
        return [
            name
            for nodes in self._model.census.nodes.values()
            for node in nodes
            for name in node.output[:]
            if name and (name not in known or known[name] in incomplete)
        ]

    def _sweep(self, hints: Mapping[str, types.ValueType]) -> None:
        model = self._model
        before = dict(model.types)
        sweep = Sweep(model, self._options.data_prop, hints)
        sweep.visit_graph(model.graph)
        if sweep.failures and hints:
            # The declared sizes may be what does not fit.
            model.types = before
            model.declared = {n: declared.without_sizes(t) for n, t in model.declared.items()}
            sweep = Sweep(model, self._options.data_prop, model.declared)
            sweep.visit_graph(model.graph)
        if not sweep.failures:
            return
        self._failed.update(sweep.failures)
        # A subgraph may never run with these shapes, but the main graph must.
        for node in model.graph.node[:]:
            if not node.output or (failure := sweep.failures.get(node.output[0])) is None:
                continue
            if self._options.check and self._is_evident(node):
                raise OnnxImportError(f"{failure}\n{NO_CHECK_REMEDY}", code="invalid-node")
            self._report.warning(failure, code="invalid-node")

    def _is_evident(self, node: NodeProto) -> bool:
        """Tell whether onnx's inference alone sees the node's operands as they are.

        If it does not, ONNX Runtime loads the model, and its kernel may be more lenient.
        """
        plain = self._plainly_inferred
        return all(
            name in plain
            and types.static_shape(plain[name]) == types.static_shape(self._model.type_of(name))
            and types.is_ranked(plain[name])
            for name in node.input
            if name
        )
