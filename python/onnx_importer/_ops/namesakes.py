"""Gives one symbol to the inputs' sizes of one name, where the module has to check them anyway.

Inference then knows as much as if the names were true. Any other two sizes stay apart, since
models rely on ONNX Runtime letting them differ.
"""

from __future__ import annotations

from itertools import count
from typing import Any

from onnx_importer._infer import Inference
from onnx_importer._infer.operators.broadcasting import common_by_name
from onnx_importer._ir import sizes, types
from onnx_importer._ir.attributes import make_attributes
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import ASSERT_EQUAL, Node, Value, describe_node, operator_name
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.types import Dim
from onnx_importer._ir.writer import NodeWriter
from onnx_importer._ops.broadcast import BROADCASTING, broadcast_extent, unchecked_names
from onnx_importer._ops.formulas.namesakes import (
    assert_namesakes_equal,
    explain_namesakes,
    sameness,
)
from onnx_importer._read.opsets.upgrades import OLDEST_OPSET
from onnx_importer._rewrite import Builder, NodeView, Tensor, UnknownError, op
from onnx_importer._rewrite.rules import Results, canonicalization

_MAX_ROUNDS = 3  # what is left is checked where it broadcasts


def _unite_namesakes(reader: Builder, inference: Inference) -> list[Node]:
    """Put the checks at the start of the graph. Return the nodes that need them."""
    if (model := inference.sweep.model).opset < OLDEST_OPSET:
        return []
    inputs, checks, needing = {value.name: value for value in model.graph.inputs}, list[Node](), []
    for _ in range(_MAX_ROUNDS):
        firsts: dict[Dim, Expression] = {}  # for each symbol that is given up
        for (one, other), node in _required_pairs(reader).items():
            first, second = _united(one, firsts), _united(other, firsts)
            if first is not second:
                first, second = sizes.symbols_in(first + second)
                firsts[second] = first
                checks += _check(node, inputs, first, second)
                needing.append(node)
        if not firsts:
            break
        _retype_inputs(model, firsts)
        inference.update()
    for node in checks:
        node.provenance = ((broadcast_same_name.id, ""),)
    model.graph.nodes[:0] = checks
    return needing


def _united(size: Expression, firsts: dict[Dim, Expression]) -> Expression:
    while size in firsts:
        size = firsts[size]
    return size


def _retype_inputs(model: Model, firsts: dict[Dim, Expression]) -> None:
    for value in model.graph.inputs:
        new = types.with_dims(
            value.type, lambda d: _united(firsts[d], firsts) if d in firsts else d
        )
        if new != value.type:
            value.type = new
            value.forget_contents()


def _required_pairs(reader: Builder) -> dict[tuple[Expression, Expression], Node]:
    """Return the symbols that a broadcast in every run needs to be equal, with the first one."""
    model = reader.sweep.model
    shapes = (types.innermost(value.type).shape or () for value in model.graph.inputs)
    if not any(
        isinstance(size, Expression) and size.has_namesake for shape in shapes for size in shape
    ):
        return {}
    pairs: dict[tuple[Expression, Expression], Node] = {}
    for node in model.graph.nodes:
        if node.operator not in BROADCASTING or node in reader.sweep.misfits:
            continue
        try:
            unchecked = unchecked_names(reader.view(node))
        except UnknownError:
            continue
        for x, y, axis in unchecked:
            if (pair := sizes.differing_namesakes(x.shape[axis], y.shape[axis])) is not None:
                pairs.setdefault(pair, node)
    return pairs


def _check(
    node: Node, inputs: dict[str, Value], first: Expression, second: Expression
) -> list[Node]:
    writer, operands = NodeWriter(node), list[Value | None]()
    for size in (first, second):
        assert size.origin is not None
        shape = writer.op("Shape", inputs[size.origin.input])
        shape.is_vouched = True  # or it would be merged with the other, whose type it now has
        operands.append(writer.op("Gather", shape, writer.const(size.origin.axis)))
    message = f"{describe_node(node)}: {explain_namesakes(first, second)}"
    attributes = make_attributes({"message": message})
    return [*writer.nodes, Node(node.graph, *ASSERT_EQUAL, node.name, operands, [], attributes)]


@canonicalization(
    *map(operator_name, BROADCASTING),
    when=lambda n: bool(unchecked_names(n)),
    unchecked="two sizes of one name may differ at run time, and then do not broadcast",
    hoist=_unite_namesakes,
)
def broadcast_same_name(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    for first, second, axis in unchecked_names(b.node):
        assert_namesakes_equal(b, first, axis, second, axis)
    return b.same_op(*operands)


def unchecked_expansions(node: NodeView) -> list[tuple[int, types.Dim, types.Dim]]:
    """Return each axis, from the end, where an Expand keeps a size only on the word of a name."""
    wanted = node.builder.contents.vector(node.operand(1).value) or ()
    pairs = zip(count(-1, -1), reversed(node.x.shape), reversed(wanted), strict=False)
    return [
        (axis, own, entry)
        for axis, own, entry in pairs
        if common_by_name([own, entry]) is not None
        and not any(map(node.is_checked, (sameness(own, entry), ("Expand", own, entry))))
    ]


@canonicalization(
    op.Expand,
    when=lambda n: bool(unchecked_expansions(n)),
    unchecked="two sizes of one name may differ at run time, and then do not expand",
)
def expand_same_name(b: Builder, x: Tensor, shape: Tensor) -> Results:
    for axis, own, entry in unchecked_expansions(b.node):
        size, wanted = x.extent(axis), shape.entry(shape.size(0) + axis)
        if b.node.y.shape[axis] == own:  # which a 1 in the shape keeps, too
            wanted = b.as_tensor(broadcast_extent(b, wanted, size))
        b.assert_equal(size, wanted, explain_namesakes(own, entry), ("Expand", own, entry))
    return b.same_op(x, shape)


RULES = [broadcast_same_name, expand_same_name]
