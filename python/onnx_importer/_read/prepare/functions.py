"""Inlines model-local functions, refusing recursion and explosive growth before any work."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from onnx import FunctionProto, NodeProto

from onnx_importer._ir.proto.graphs import describe_node, replace_all, subgraphs, walk_nodes
from onnx_importer._ir.proto.instantiate import instantiate
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.proto.schemas import find_schema
from onnx_importer._read.opsets.convert import upgrade_protos
from onnx_importer._support import thresholds
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, counted, listing, quote

_Key = tuple[str, str, str]  # domain, name and overload


class _Size(NamedTuple):
    nodes: int
    bytes: int
    call_depth: int


def inline_functions(model: ModelFile, report: Report) -> None:
    if not model.proto.functions:
        return
    inliner = _Inliner(model)
    inliner.measure(model.graph.node, callers=())
    inliner.align_opsets()
    replace_all(model.graph.node, inliner.inline(model.graph.node[:], depth=0))
    report.note(f"inlined {counted(len(model.proto.functions), 'local function')}", code="inlined")
    del model.proto.functions[:]
    model.drop_index()


class _Inliner:
    def __init__(self, model: ModelFile) -> None:
        self._model = model
        opsets = model.opsets
        self._functions: dict[_Key, FunctionProto] = {
            (f.domain, f.name, f.overload): f
            for f in model.proto.functions
            # As in ONNX Runtime, a standard operator wins over a function of its name.
            if find_schema(f.domain, f.name, opsets.get(f.domain, 0)) is None
        }
        self._sizes: dict[_Key, _Size] = {}  # of the functions in use
        self._nodes_made = self._bytes_made = 0

    def measure(self, nodes: Iterable[NodeProto], callers: tuple[_Key, ...]) -> _Size:
        """Return what the calls among the nodes will add."""
        total = _Size(0, 0, 0)
        for node in walk_nodes(nodes):
            key = (node.domain, node.op_type, node.overload)
            if key not in self._functions:
                continue
            if key in callers:
                cycle = listing([quote(name) for _, name, _ in callers[callers.index(key) :]], 5)
                raise OnnxImportError(
                    f"function {quote(node.op_type)} is recursive, through {cycle}\n"
                    "ONNX forbids recursion. Export it as a Loop.",
                    code="invalid-model",
                )
            if key not in self._sizes:
                _require_within_limits(node, _Size(0, 0, len(callers) + 1))
                function = self._functions[key]
                inner = self.measure(function.node, (*callers, key))
                self._sizes[key] = _Size(
                    inner.nodes + sum(1 for _ in walk_nodes(function.node)),
                    inner.bytes + function.ByteSize(),
                    inner.call_depth + 1,
                )
            size = self._sizes[key]
            depth = max(total.call_depth, size.call_depth)
            total = _Size(total.nodes + size.nodes, total.bytes + size.bytes, depth)
            _require_within_limits(node, total)
        return total

    def align_opsets(self) -> None:
        """Give the model the newest opset that any function in use has."""
        model = self._model
        for key in self._sizes:
            for entry in self._functions[key].opset_import:
                current = model.opsets.get(entry.domain)
                if current is not None and entry.version <= current:
                    continue
                if current is not None and not entry.domain:
                    nodes = upgrade_protos(model.graph.node, current, entry.version, model.names)
                    replace_all(model.graph.node, nodes)
                model.set_opset(entry.domain, entry.version)

    def inline(self, nodes: Iterable[NodeProto], depth: int) -> list[NodeProto]:
        result = []
        for node in nodes:
            function = self._functions.get((node.domain, node.op_type, node.overload))
            if function is not None:
                result += self.inline(self._body(function, node), depth)
                continue
            for graph in subgraphs(node):
                if depth == thresholds.MAX_SUBGRAPH_DEPTH:
                    raise OnnxImportError(
                        f"with functions inlined, {describe_node(node)} nests subgraphs more than "
                        f"{depth} deep, which is the limit\nFlatten the model's control flow.",
                        code="too-large",
                    )
                replace_all(graph.node, self.inline(graph.node[:], depth + 1))
            result.append(node)
        return result

    def _body(self, function: FunctionProto, call: NodeProto) -> list[NodeProto]:
        model = self._model
        defaults = {attribute.name: attribute for attribute in function.attribute_proto}
        nodes, renamed = instantiate(function, call, model.names, defaults)
        # Attributes can carry graphs and tensors, which `measure` cannot follow.
        self._nodes_made += len(nodes)
        self._bytes_made += sum(node.ByteSize() for node in nodes if node.attribute)
        _require_within_limits(call, _Size(self._nodes_made, self._bytes_made, 0))
        formal = {*function.input, *function.output}
        for value in function.value_info:
            if value.name in renamed and value.name not in formal:
                model.graph.value_info.add(name=renamed[value.name], type=value.type)
        version = next((e.version for e in function.opset_import if not e.domain), None)
        if version is None or version == model.opset:
            return nodes
        return upgrade_protos(nodes, version, model.opset, model.names)


def _require_within_limits(call: NodeProto, size: _Size) -> None:
    if size.call_depth > thresholds.MAX_CALL_DEPTH:
        excess = f"nests calls more than {thresholds.MAX_CALL_DEPTH} deep"
    elif size.nodes > thresholds.MAX_INLINED_NODES:
        excess = f"expands the model to more than {thresholds.MAX_INLINED_NODES:,} nodes"
    elif size.bytes > thresholds.MAX_INLINED_BYTES:
        excess = f"expands the graph to more than {thresholds.MAX_INLINED_BYTES >> 20} MiB"
    else:
        return
    raise OnnxImportError(
        f"function {quote(call.op_type)} {excess}, which is the limit\n"
        "Export repeated calls as a Loop.",
        code="too-large",
    )
