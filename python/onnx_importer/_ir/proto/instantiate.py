"""Copies a function's body into the place of one call."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from onnx_importer._ir.proto.graphs import (
    describe_node,
    names_defined,
    node_name,
    replace_all,
    subgraphs,
)
from onnx_importer._ir.proto.names import UniqueNames
from onnx_importer._support.errors import OnnxImportError

LONGEST_PREFIX = 200  # deep call chains would otherwise make names grow without bound


def instantiate(
    function: FunctionProto,
    call: NodeProto,
    names: UniqueNames,
    defaults: Mapping[str, AttributeProto],
) -> tuple[list[NodeProto], dict[str, str]]:
    """Return the body's nodes for this call, and the new name of each of its top-level values."""
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise OnnxImportError(
            f"{describe_node(call)} has more inputs or outputs than its function\n"
            "Export the model again.",
            code="invalid-model",
        )
    copier = _Copier(call, names, {**defaults, **{a.name: a for a in call.attribute}})
    scope = dict.fromkeys([*function.input, ""], "")
    scope.update(zip(function.input, call.input, strict=False))
    aliases = []
    for formal, actual in zip(function.output, call.output, strict=False):
        if actual and scope.setdefault(formal, actual) != actual:
            aliases.append(NodeProto(op_type="Identity", input=[scope[formal]], output=[actual]))
    body = GraphProto(node=function.node)
    for name in names_defined(body):
        if name not in scope:
            scope[name] = copier.fresh(name)
    for node in body.node:
        copier.adapt(node, scope)
    return [*body.node, *aliases], scope


class _Copier:
    def __init__(
        self,
        call: NodeProto,
        names: UniqueNames,
        arguments: Mapping[str, AttributeProto],
    ) -> None:
        self._prefix = node_name(call)[:LONGEST_PREFIX]
        self._names = names
        self._arguments = arguments

    def fresh(self, name: str) -> str:
        return self._names.fresh(f"{self._prefix}/{name}")

    def adapt(self, node: NodeProto, scope: MutableMapping[str, str]) -> None:
        node.name = f"{self._prefix}/{node.name}" if node.name else self._prefix
        replace_all(node.input, [self._resolve(name, scope) for name in node.input[:]])
        replace_all(node.output, [scope[name] for name in node.output[:]])
        for graph in subgraphs(node):
            self._adapt_graph(graph, scope)
        # Binding comes last: a graph passed as an attribute keeps the caller's names.
        for index in reversed(range(len(node.attribute))):
            attribute = node.attribute[index]
            if not attribute.ref_attr_name:
                continue
            if (argument := self._arguments.get(attribute.ref_attr_name)) is None:
                del node.attribute[index]
            else:
                name = attribute.name
                attribute.CopyFrom(argument)
                attribute.name = name

    def _adapt_graph(self, graph: GraphProto, outer: MutableMapping[str, str]) -> None:
        local = {name: self.fresh(name) for name in dict.fromkeys(names_defined(graph))}
        scope = ChainMap(local, outer)
        for value in (*graph.input, *graph.output, *graph.value_info):
            value.name = self._resolve(value.name, scope)
        for tensor in graph.initializer:
            tensor.name = local[tensor.name]
        for node in graph.node:
            self.adapt(node, scope)

    def _resolve(self, name: str, scope: Mapping[str, str]) -> str:
        if name in scope:
            return scope[name]
        # What a function leaves undefined must stay so, not capture a value of the caller's.
        return self.fresh(name)
