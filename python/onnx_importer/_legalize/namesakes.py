"""Gives one symbol to the inputs' sizes of one name, where the module has to check them anyway.

Inference then knows as much as if the names were true. Any other two sizes stay apart, since
models rely on ONNX Runtime letting them differ.
"""

from __future__ import annotations

from onnx_importer._builder import Builder, UnknownError
from onnx_importer._graph import sizes, types
from onnx_importer._graph.attributes import make_attributes
from onnx_importer._graph.model import Model
from onnx_importer._graph.nodes import ASSERT_EQUAL, Node, Value, describe_node
from onnx_importer._graph.sizes import Expression
from onnx_importer._graph.types import Dim
from onnx_importer._graph.writer import NodeWriter
from onnx_importer._infer import Inference
from onnx_importer._ops import broadcast
from onnx_importer._ops.formulas.namesakes import explain_namesakes

_MAX_ROUNDS = 3  # what is left is checked where it broadcasts


def unite_namesakes(model: Model, inference: Inference, limit_id: str) -> list[Node]:
    """Put the checks at the start of the graph. Return the nodes that need them."""
    inputs, checks, needing = {value.name: value for value in model.graph.inputs}, list[Node](), []
    for _ in range(_MAX_ROUNDS):
        firsts: dict[Dim, Expression] = {}  # for each symbol that is given up
        for (one, other), node in _required_pairs(model, inference).items():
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
        node.history = (limit_id,)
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


def _required_pairs(
    model: Model, inference: Inference
) -> dict[tuple[Expression, Expression], Node]:
    """Return the symbols that a broadcast in every run needs to be equal, with the first one."""
    shapes = (types.innermost(value.type).shape or () for value in model.graph.inputs)
    if not any(
        isinstance(size, Expression) and size.has_namesake for shape in shapes for size in shape
    ):
        return {}
    reader, pairs = Builder(inference.sweep), dict[tuple[Expression, Expression], Node]()
    for node in model.graph.nodes:
        if node.operator not in broadcast.RULES or node in inference.sweep.misfits:
            continue
        try:
            unchecked = broadcast.unchecked_names(reader.view(node))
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
