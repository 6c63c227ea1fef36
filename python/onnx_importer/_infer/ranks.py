"""The limit on rank. A few nodes could otherwise ask for billions of axes."""

from __future__ import annotations

from collections.abc import Iterable

from onnx_importer._ir import types
from onnx_importer._ir.nodes import Node, describe_node
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.thresholds import MAX_RANK

# The operands that have an entry for each axis, or for each new one.
_SHAPE_OPERANDS = {
    "AffineGrid": 1,
    "CenterCropPad": 1,
    "Col2Im": 1,
    "ConstantOfShape": 0,
    "Expand": 1,
    "MaxUnpool": 2,
    "Reshape": 1,
    "Tile": 1,
    "Unsqueeze": 1,
}


def check_operands(node: Node) -> None:
    position = None if node.domain else _SHAPE_OPERANDS.get(node.op_type)
    if position is not None and (shape := node.input(position)) is not None:
        for length in types.innermost(shape.type).shape or ():
            _check(node, length if isinstance(length, int) else 0)
    check_types(node, (value.type for value in node.inputs if value is not None))


def check_types(node: Node, found: Iterable[types.ValueType]) -> None:
    for item in found:
        _check(node, len(types.innermost(item).shape or ()))


def _check(node: Node, rank: int) -> None:
    if rank > MAX_RANK:
        raise OnnxImportError(
            f"{describe_node(node)} has a tensor of rank {rank:,}, and the limit is {MAX_RANK}",
            code="too-large",
        )
