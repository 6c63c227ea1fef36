"""A node as a transfer function sees it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from onnx_importer._infer.contents import Contents
from onnx_importer._infer.vectors import Vector
from onnx_importer._ir import types
from onnx_importer._ir.nodes import Node
from onnx_importer._ir.sizes import Size
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ir.types import UNKNOWN, Shape, ValueType

_T = TypeVar("_T")
_MAX_RANK = 64


class UnknownError(Exception):
    """Too little is known of an operand to say anything of the results."""


class Operands:
    """Contents may be asked only of the operands in VALUE_OPERANDS, by which answers are kept."""

    def __init__(self, node: Node, contents: Contents) -> None:
        self.node = node
        self.attr = node.attr
        self._contents = contents

    def __len__(self) -> int:
        return len(self.node.inputs)

    def has(self, index: int) -> bool:
        return self.node.input(index) is not None

    def type(self, index: int) -> ValueType:
        value = self.node.input(index)
        return UNKNOWN if value is None else value.type

    def dtype(self, index: int) -> int:
        return types.innermost(self.type(index)).dtype

    def shape(self, index: int) -> tuple[Size, ...]:
        shape = known(types.innermost(self.type(index)).shape)
        return tuple(map(known, shape))

    def array(self, index: int) -> Array:
        return known(self._contents.array(known(self.node.input(index))))

    def vector(self, index: int, attribute: str = "") -> Vector:
        """Return an operand's entries, or those of the attribute that it once was."""
        if not self.has(index):
            return tuple(known(self.attr(attribute)))
        if (entries := self._contents.vector(known(self.node.input(index)))) is not None:
            return entries
        (length,) = self.shape(index) or (1,)
        return (None,) * known(length if isinstance(length, int) and length <= _MAX_RANK else None)

    def ints(self, index: int, attribute: str = "") -> list[int]:
        return [known(i if isinstance(i, int) else None) for i in self.vector(index, attribute)]


def known(item: _T | None) -> _T:
    if item is None:
        raise UnknownError
    return item


# Returns the results' types, or only the shape of the first. onnx's schema fills the gaps.
Transfer: TypeAlias = Callable[[Operands], Shape | list[ValueType]]
