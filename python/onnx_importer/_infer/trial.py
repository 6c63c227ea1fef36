"""Asks whether the users of a node could take other types than its results have."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from onnx_importer._infer.sweep import Sweep
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.types import ValueType, innermost

_MAX_VISITS = 2000  # a wrong rank shows within a few nodes, or at an output


def users_accept(sweep: Sweep, node: Node, proposed: Sequence[ValueType]) -> bool:
    """Type what follows in the node's graph, until a node misfits or a declared rank is wrong."""
    saved: dict[Value, ValueType] = {}
    misfits, contradicted = dict(sweep.misfits), dict(sweep.contradicted)
    pending: deque[Node] = deque()

    def follow(value: Value) -> bool:
        pending.extend(u for u in value.uses if isinstance(u, Node) and u.graph is node.graph)
        claimed = None if value.declared is None else innermost(value.declared).shape
        shape = innermost(value.type).shape
        return claimed is None or shape is None or len(claimed) == len(shape)

    try:
        for value, value_type in zip(node.outputs, proposed, strict=True):
            if value is not None:
                saved[value], value.type = value.type, value_type
                value.forget_contents()
        if not all(map(follow, node.results)):
            return False
        for _ in range(_MAX_VISITS):
            if not pending:
                break
            if not (user := pending.popleft()).is_stale:
                continue
            for value in user.results:
                saved.setdefault(value, value.type)
            sweep.visit(user)
            if (user in sweep.misfits and user not in misfits) or not all(
                map(follow, user.results)
            ):
                return False
        return True
    finally:
        sweep.misfits, sweep.contradicted = misfits, contradicted
        for value, value_type in saved.items():
            value.type = value_type
            value.forget_contents()
