"""Expands the function bodies that the standard gives for its operators."""

from __future__ import annotations

from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto

from onnx_importer._graph import types
from onnx_importer._legalize.rule import NO_LOWERING, Rule, always
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value, required
from onnx_importer._lowerings.table import find_lowering
from onnx_importer._opsets.instantiate import instantiate
from onnx_importer._opsets.upgrades import Context, upgrade_nodes
from onnx_importer._proto.constants import normalize_constant, use_raw_data
from onnx_importer._proto.graphs import walk_nodes
from onnx_importer._proto.model_file import Operator
from onnx_importer._proto.schemas import find_schema


def expand_function(n: Site) -> list[Value]:
    """Replace a node by its schema's function body."""
    opset = n.sweep.opsets[n.node.domain]
    schema = required(find_schema(n.node.domain, n.op_type, opset))
    function = _body(n, schema, opset)
    # Some schemas give a body no imports, or older ones than it is written in.
    imported = next((entry.version for entry in function.opset_import if not entry.domain), 0)
    written_in = max(imported, 0 if n.node.domain else schema.since_version)
    n.require_opset(written_in)

    call = NodeProto()
    call.CopyFrom(n.node)
    call.name = call.name or call.output[0]
    call.output[:] = [name and n.fresh(n.op_type) for name in n.node.output]
    del call.output[len(function.output) :]
    defaults = {k: a.default_value for k, a in schema.attributes.items() if a.default_value.type}
    nodes, _ = instantiate(function, call, n.model.names, defaults)
    for node in walk_nodes(nodes):
        if node.op_type == "Constant":
            normalize_constant(node, n.model.weights)
        for attribute in node.attribute:
            if attribute.HasField("t"):
                use_raw_data(attribute.t)
    for node in upgrade_nodes(nodes, written_in, n.model.opset, Context(n.model.names)):
        n.add(node, n.model.opset)
    return [n.value(name) for name in call.output]


def _body(n: Site, schema: Any, opset: int) -> FunctionProto:
    depends_on_node = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if depends_on_node
        else schema.function_opset_versions
    )
    version = max(
        (v for v in versions if v <= opset), default=required(min(versions, default=None))
    )
    if depends_on_node:
        operands = [types.to_proto(value.type) if value else TypeProto() for value in n.inputs]
        try:
            serialized = schema.get_context_dependent_function_with_opset_version(
                version, n.node.SerializeToString(), [t.SerializeToString() for t in operands]
            )
        except Exception as error:  # the builders raise several kinds
            raise CannotRewriteError from error
    else:
        serialized = schema.get_function_with_opset_version(version)
    function = FunctionProto.FromString(serialized)
    if not function.node:
        raise CannotRewriteError
    return function


def has_body(operator: Operator, opset: int) -> bool:
    schema: Any = find_schema(*operator, opset)  # onnx's stubs lack the function members
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)


_without_lowering = Rule(
    lambda operator, opset: find_lowering(*operator) is None and has_body(operator, opset),
    NO_LOWERING,
    always,
    expand_function,
)

# Range's body is a Loop that cannot be typed, and CastLike's is no simpler than it.
EXPAND_EVERY_FUNCTION = Rule(
    lambda operator, opset: operator[1] not in ("CastLike", "Range") and has_body(operator, opset),
    "were not to see any function",
    always,
    expand_function,
)
