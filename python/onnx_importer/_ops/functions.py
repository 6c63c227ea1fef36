"""The function bodies that the standard gives for some of its operators."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from onnx import FunctionProto, NodeProto, TypeProto
from onnx import TensorProto as T

from onnx_importer._ir import types
from onnx_importer._ir.from_proto import GraphReader
from onnx_importer._ir.nodes import Operator, Value
from onnx_importer._ir.proto.constants import normalize_constant, use_raw_data
from onnx_importer._ir.proto.graphs import walk_nodes
from onnx_importer._ir.proto.instantiate import instantiate
from onnx_importer._ir.proto.names import UniqueNames
from onnx_importer._ir.proto.schemas import find_schema
from onnx_importer._ir.to_proto import nodes_to_proto
from onnx_importer._read.opsets.upgrades import upgrade_nodes
from onnx_importer._rewrite import Builder, DeclinedError, NeedsOpsetError, NodeView, Tensor
from onnx_importer._rewrite.rules import Kind, Results, decomposition
from onnx_importer._support.errors import one_line

_MOST_BODIES = 18  # the opset in which most activations became functions
# CastLike's body is no simpler, Range's cannot be typed, and a reduction's may lose its axes.
_NEVER_EXPANDED = ("CastLike", "Range", "Reduce")


def has_body(operator: Operator, opsets: Mapping[str, int]) -> bool:
    # onnx's stubs lack the function members.
    schema: Any = find_schema(*operator, opsets.get(operator[0], 0))
    return schema is not None and bool(schema.has_function or schema.has_context_dependent_function)


def _is_worth_expanding(operator: Operator, opsets: Mapping[str, int]) -> bool:
    return not operator[1].startswith(_NEVER_EXPANDED) and has_body(operator, opsets)


def _has_sound_body(n: NodeView) -> bool:
    """Some bodies have constants of floats, and Celu's has a vector, which a scalar would take."""
    if n.op_type in ("MeanVarianceNormalization", "Shrink"):
        return n.x.dtype == T.FLOAT
    return n.op_type != "Softplus" and (n.op_type != "Celu" or n.x.rank > 0)  # the first overflows


def _may_gain(n: NodeView) -> bool:
    """AffineGrid's gives a Range vectors, and SequenceMap's cannot lower."""
    return n.op_type not in ("AffineGrid", "SequenceMap") and _has_sound_body(n)


@decomposition(since=1, only_if=_is_worth_expanding, when=_may_gain)
def function_body(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    model, node = b.sweep.model, b.node.node
    opset = model.opsets[node.domain]
    schema = find_schema(*node.operator, opset)
    assert schema is not None
    unique, known = UniqueNames(), {}

    @cache
    def name_of(value: Value) -> str:
        known[name := unique.fresh(value.name)] = value
        return name

    (call,) = nodes_to_proto([node], name_of)
    function = _body(schema, opset, call, operands)
    # Some schemas give a body no imports, or older ones than it is written in.
    imported = next((entry.version for entry in function.opset_import if not entry.domain), 0)
    written_in = max(imported, 0 if node.domain else schema.since_version)
    b.require_opset(written_in)

    del call.output[len(function.output) :]
    defaults = {k: a.default_value for k, a in schema.attributes.items() if a.default_value.type}
    protos, _ = instantiate(function, call, unique, defaults)
    for proto in walk_nodes(protos):
        proto.name = node.name
        if proto.op_type == "Constant":
            normalize_constant(proto, model.file.weights)
        for attribute in proto.attribute:
            if attribute.HasField("t"):
                use_raw_data(attribute.t)
    reader = GraphReader(known, has_weights=False)
    b.add(upgrade_nodes(reader.read_nodes(protos, node.graph), written_in, b.opset), b.opset)
    results = (reader.values[name] for name in call.output)
    return [None if value is None else Tensor(b, value) for value in results]


def _body(
    schema: Any, opset: int, call: NodeProto, operands: Sequence[Tensor | None]
) -> FunctionProto:
    depends_on_node = schema.has_context_dependent_function
    versions = (
        schema.context_dependent_function_opset_versions
        if depends_on_node
        else schema.function_opset_versions
    )
    version = max((v for v in versions if v <= opset), default=min(versions))
    if depends_on_node:
        protos = [TypeProto() if item is None else types.to_proto(item.type) for item in operands]
        try:
            serialized = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), [proto.SerializeToString() for proto in protos]
            )
        except Exception as error:  # the builders raise several kinds
            raise DeclinedError(f"onnx gives no function body: {one_line(error)}") from error
    else:
        serialized = schema.get_function_with_opset_version(version)
    function = FunctionProto.FromString(serialized)
    if not function.node:
        raise DeclinedError(f"onnx gives no function body for this form of {call.op_type}")
    return function


def _gains_body(operator: Operator, opsets: Mapping[str, int]) -> bool:
    is_older = not operator[0] and opsets[""] < _MOST_BODIES and not has_body(operator, opsets)
    return is_older and _is_worth_expanding(operator, {"": _MOST_BODIES})


@decomposition(since=1, only_if=_gains_body, keeps_node=True)
def newer_function_body(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    raise NeedsOpsetError(_MOST_BODIES)


expand_functions = replace(
    function_body, id="expand-functions", kind=Kind.CANONICALIZATION, when=_has_sound_body
)
RULES = [expand_functions, function_body, newer_function_body]
