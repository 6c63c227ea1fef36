"""Warns of types that do not compile, whatever operators they meet."""

from __future__ import annotations

from collections.abc import Container
from functools import cache

from onnx import TensorProto

from onnx_importer._backends.targets import Target
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.tensors.layout import is_unreadable
from onnx_importer._ir.tensors.weights import element_count
from onnx_importer._rewrite.findings import describe_nodes, input_hint
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import listing, quote

_UNSUPPORTED_DTYPES = (TensorProto.STRING, TensorProto.COMPLEX128)
_Problem = tuple[str, str]  # a code and a description


def type_without_arithmetic(node: Node) -> str | None:
    """Return the name of an operand's type that no rule can compute with, if it has one."""
    dtypes = (types.innermost(value.type).dtype for value in node.inputs if value is not None)
    odd = (dtype for dtype in dtypes if dtype in (*_UNSUPPORTED_DTYPES, TensorProto.COMPLEX64))
    return next((DTYPES[dtype].name for dtype in odd), None)


def warn_of_types(model: Model, target: Target, parameters: Container[str], report: Report) -> None:
    values = list(model.graph.values())
    value_types = {value.type for value in values}
    if any(map(_problem, value_types)):
        _warn_at_origins(model, report)
    if any(types.innermost(item).dtype == TensorProto.DOUBLE for item in value_types):
        report.info(
            "the module computes in doubles, which iree-compile turns into floats unless it is "
            "given --iree-input-demote-f64-to-f32=false",
            code="doubles",
        )
    if target.includes_iree:
        _warn_of_containers(model, report)
        _warn_of_inline_nibbles(values, parameters, report)


def _warn_at_origins(model: Model, report: Report) -> None:
    """Name the nodes at which an unusable type first appears."""
    groups: dict[_Problem, list[Node]] = {}
    inputs, problem_of = set(model.graph.inputs), cache(_problem)
    for node in model.graph.walk():
        operands = [value for value in node.inputs if value is not None]
        inherited = {problem_of(value.type) for value in operands if value not in inputs}
        own = {problem_of(v.type) for v in (*node.results, *inputs.intersection(operands))}
        for problem in own - inherited:
            if problem is not None:
                groups.setdefault(problem, []).append(node)
    for (code, what), nodes in sorted(groups.items()):
        parts = [f"will not compile: there is {what} at {describe_nodes(nodes)}"]
        parts += input_hint(model, "type") if code == "unknown-rank" else []
        report.warning("; ".join(parts), code=code, nodes=(node.name for node in nodes))


def _problem(value_type: types.ValueType) -> _Problem | None:
    tensor = types.innermost(value_type)
    if not tensor.dtype:
        return "unknown-type", "an unknown type"
    if tensor.dtype in _UNSUPPORTED_DTYPES:
        return "unsupported-dtype", f"the unsupported dtype {DTYPES[tensor.dtype].name}"
    is_empty = isinstance(value_type, types.Wrapper) and value_type.empty
    return ("unknown-rank", "an unknown rank") if tensor.shape is None and not is_empty else None


def _warn_of_containers(model: Model, report: Report) -> None:
    signature = (*model.graph.inputs, *model.graph.outputs)
    if names := [quote(v.name) for v in signature if isinstance(v.type, types.Wrapper)]:
        report.warning(
            f"IREE takes no sequence or optional as an input or output, such as {listing(names)}",
            code="container-signature",
        )


def _warn_of_inline_nibbles(
    values: list[Value], parameters: Container[str], report: Report
) -> None:
    names = [
        quote(value.name)
        for value in values
        if value.tensor is not None
        and DTYPES[value.tensor.data_type].bits == 4
        and is_unreadable(element_count(value.tensor))
        and value.name not in parameters
    ]
    if names:
        flag = "a lower --num-elements-threshold" if parameters else "--externalize-params"
        report.warning(
            f"IREE may not compile 4-bit weights that are inline ({listing(names)}); pass {flag}",
            code="inline-4-bit",
        )
