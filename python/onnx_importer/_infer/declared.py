"""How far to believe the types that the file declares.

Exporters declare the sizes of their example input, and editors leave stale ones behind. So a
declared type gives only the element type and the rank that inference lacks. Its sizes count just
for the results of a custom operator, of which nothing else is known.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from onnx_importer._ir import types
from onnx_importer._ir.nodes import Graph, Node, Value
from onnx_importer._ir.proto.schemas import MICROSOFT, ML
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.types import Dim, ValueType
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import counted, printable, quote


def is_stale(inferred: ValueType, declared: ValueType) -> bool:
    return types.contradicts(inferred, declared) or any(
        isinstance(claimed, int)
        and isinstance(actual, Expression)
        and actual.varies
        and actual.high == float("inf")
        for actual, claimed in _pairs(inferred, declared)
    )


def differs_only_in_rank(inferred: ValueType, declared: ValueType) -> bool:
    """ONNX Runtime's model builder declares vectors of one element as scalars."""
    shapes = {types.static_shape(inferred), types.static_shape(declared)}
    return (
        shapes == {(), (1,)} and types.innermost(inferred).dtype == types.innermost(declared).dtype
    )


def fill_gaps(value: Value, inferred: ValueType, declared: ValueType) -> ValueType:
    is_custom = value.producer is not None and value.producer.domain not in ("", ML, MICROSOFT)
    believed = declared if is_custom else types.with_dims(declared, lambda _: None)
    return types.refine(inferred, believed)


def _pairs(first: ValueType, second: ValueType) -> Iterator[tuple[Dim, Dim]]:
    shapes = (types.innermost(item).shape or () for item in (first, second))
    return zip(*shapes, strict=False)


def warn(values: Sequence[Value], report: Report) -> None:
    if not values:
        return
    first, *rest = values
    assert first.declared is not None
    declared, inferred = (printable(types.describe(t)) for t in (first.declared, first.type))
    others = f", and likewise for {counted(len(rest), 'other value')}" if rest else ""
    report.warning(
        f"value {quote(first.name)} is declared as {declared}, which contradicts inference; "
        f"using {inferred}{others}",
        code="declared-type",
        nodes=[value.producer.name for value in values if value.producer is not None],
    )


def distrust(contradicted: Sequence[Value], misfits: Iterable[Node]) -> None:
    """Drop the contradicted types, and the declared sizes of all that is connected to either."""
    for value in contradicted:
        value.declared = None
    operands = [value for node in misfits for value in node.inputs if value is not None]
    for value in _connected([*contradicted, *operands]):
        if value.declared is None:
            continue
        without_sizes = types.with_dims(value.declared, lambda _: None)
        if without_sizes != value.declared and value.producer is not None:
            value.producer.mark_stale()
        value.declared = without_sizes


def _connected(start: Iterable[Value]) -> set[Value]:
    """A shared constant does not count as a connection."""
    found: set[Value] = set()
    visited: set[Node] = set()
    pending: list[Value | None] = list(start)
    while pending:
        value = pending.pop()
        if value is None or value in found or value.tensor is not None:
            continue
        found.add(value)
        for user in (value.producer, *value.uses):
            node = user.owner if isinstance(user, Graph) else user
            if node is not None and node not in visited:
                visited.add(node)
                pending += [*node.inputs, *node.outputs]
                pending += [v for g in node.subgraphs.values() for v in (*g.inputs, *g.outputs)]
    return found
