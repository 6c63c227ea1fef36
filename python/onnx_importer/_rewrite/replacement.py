"""Checks the nodes that a rule has built, and puts them in the place of the old one."""

from __future__ import annotations

from collections.abc import Sequence

from onnx_importer._ir import types
from onnx_importer._ir.editing import is_used, remove_unused
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._rewrite.builder import Builder
from onnx_importer._rewrite.refusals import FaultyRuleError
from onnx_importer._rewrite.tensor import Tensor
from onnx_importer._support.errors import quote


def check(builder: Builder, results: Sequence[Tensor | None]) -> None:
    old = builder.node.node
    for value, result in zip(old.outputs, results, strict=True):
        if value is not None and result is not None:
            _check_type(builder, old, value, result.value)


def commit(builder: Builder, results: Sequence[Tensor | None]) -> list[Node]:
    """Return the new nodes. They define the old values, so that names and uses stay."""
    old = builder.node.node
    given = zip(old.outputs, results, strict=True)
    pairs = [(value, new) for value, new in given if value is not None and new is not None]
    free = {value for node in builder.nodes for value in node.results if not value.is_weight}
    sources = []
    for _, result in pairs:
        sources.append(result.value if result.value in free else builder.copy(result).value)
        free.discard(result.value)
    old.unlink()
    builder.sweep.checked |= builder.checked
    for (value, _), source in zip(pairs, sources, strict=True):
        _take_over(value, source)
    return _without_unused(builder, keep=old.results)


def discard(builder: Builder) -> None:
    for node in builder.created:
        node.unlink()
    builder.sweep.forget(builder.created)


def _check_type(builder: Builder, old: Node, value: Value, new: Value) -> None:
    if not types.contradicts(new.type, value.type):
        return
    if value.declared is not None:
        # The old type may be only the file's claim, which inference can now disprove.
        inferred = builder.sweep.infer_undeclared(old, value)
        if not types.contradicts(new.type, inferred):
            value.type = inferred
            return
    found, wanted = types.describe(new.type), types.describe(value.type)
    raise FaultyRuleError(f"it gave {found} for {quote(value.name)}, which is {wanted}")


def _take_over(value: Value, new: Value) -> None:
    """Have the producer of the new value define the old one instead."""
    producer = new.producer
    assert producer is not None
    producer.outputs = [value if item is new else item for item in producer.outputs]
    new.replace_uses(value)
    value.producer = producer
    value.is_vouched = new.is_vouched
    value.is_opaque |= new.is_opaque
    own_symbols = (value.symbols or {}).values()
    value.promised = types.with_dims(value.type, lambda dim: None if dim in own_symbols else dim)
    if new.tensor is not None:
        value.set_tensor(new.tensor)
    value.forget_contents()
    producer.mark_stale()


def _without_unused(builder: Builder, keep: Sequence[Value]) -> list[Node]:
    alive, dead = [], []
    for node in reversed(builder.nodes):
        if is_used(node) or any(value in keep for value in node.outputs):
            alive.append(node)
            for subgraph in node.subgraphs.values():
                remove_unused(subgraph, keep=set())
        else:
            node.unlink()
            dead.append(node)
    builder.sweep.forget(dead)
    return alive[::-1]
