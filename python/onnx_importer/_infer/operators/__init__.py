"""The one table from operator to transfer function, which gives its results' types."""

from __future__ import annotations

from onnx_importer._infer.contents import Contents
from onnx_importer._infer.operators import broadcasting, containers, layout, microsoft, ml, windows
from onnx_importer._infer.operators.operands import Operands, Transfer, UnknownError
from onnx_importer._ir.nodes import Node, Operator
from onnx_importer._ir.proto.schemas import MICROSOFT, ML
from onnx_importer._ir.types import TensorType, ValueType

_STANDARD = broadcasting.TABLE | containers.TABLE | layout.TABLE | windows.TABLE
TABLE: dict[Operator, Transfer] = {
    **{("", name): function for name, function in _STANDARD.items()},
    **{(MICROSOFT, name): function for name, function in microsoft.TABLE.items()},
    **{(ML, name): function for name, function in ml.TABLE.items()},
}


def infer(node: Node, contents: Contents) -> list[ValueType] | None:
    """Return what we know of the node's results, or None if the table lacks its operator."""
    if (function := TABLE.get(node.operator)) is None:
        return None
    try:
        found = function(Operands(node, contents))
    except UnknownError:
        return []
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return []  # a malformed node that no schema has refused
    return found if isinstance(found, list) else [TensorType(0, found)]
