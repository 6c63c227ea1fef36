"""What conditions say of a node whatever its place, so that a large graph asks them once.

They are asked about a stand-in, which has only what is in the signature. Its other slots are empty,
so a condition that looks further, at a producer or a user, raises and must see each node itself.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from onnx_importer._ir.nodes import NO_SUBGRAPHS, Node, Value

_ANY_LITERAL: Any = object()


def signature(node: Node) -> Hashable:
    """For a standard node without subgraphs."""
    parts: list[Hashable] = [node.op_type, node.attributes, len(node.inputs)]
    for value in node.inputs + node.outputs:
        if value is None:
            parts.append(None)
        else:
            entries = value.contents if type(value.contents) is tuple else None
            parts += (value.type, entries, value.tensor is None, value.is_vouched)
    return tuple(parts)


def stand_in(node: Node) -> Node:
    copy = Node.__new__(Node)
    copy.domain, copy.op_type, copy.attributes = node.domain, node.op_type, node.attributes
    copy.subgraphs = NO_SUBGRAPHS
    copy.inputs, copy.outputs = (list(map(_detached, x)) for x in (node.inputs, node.outputs))
    return copy


def _detached(value: Value | None) -> Value | None:
    if value is None:
        return None
    copy = Value.__new__(Value)
    copy.name, copy.type, copy.is_vouched = "", value.type, value.is_vouched
    copy.tensor = None if value.tensor is None else _ANY_LITERAL
    if type(value.contents) is tuple:
        copy.contents = value.contents
    return copy
