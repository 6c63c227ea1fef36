"""A value of the graph as rules see it. Calling its methods adds nodes to the rewrite."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from onnx import NodeProto

from onnx_importer._graph import types
from onnx_importer._tensors.arrays import Array

if TYPE_CHECKING:
    from onnx_importer._legalize.site import Site

_T = TypeVar("_T")
_COPIES = ("Identity", "Cast", "CastLike")


class CannotRewriteError(Exception):
    """The rule needs something that is not known, or has no answer for this form."""


class Value:
    """An omitted value is false. Asking for what is unknown gives up the rule."""

    def __init__(self, site: Site, name: str) -> None:
        self._site = site
        self.name = name

    def __bool__(self) -> bool:
        return bool(self.name)

    @property
    def type(self) -> types.ValueType:
        return self._site.model.type_of(self.name)

    @property
    def dtype(self) -> int:
        return required(types.innermost(self.type).dtype or None)

    @property
    def shape(self) -> types.Shape:
        return required(types.innermost(self.type).shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return types.static_shape(self.type) is not None

    @property
    def sizes(self) -> tuple[int, ...]:
        return required(types.static_shape(self.type))

    @property
    def known(self) -> Array | None:
        """The value, if it is small and follows from constants and static shapes."""
        return self._site.sweep.values.exact(self.name) if self else None

    @property
    def is_literal(self) -> bool:
        return self.name in self._site.sweep.values.literals

    @property
    def producer(self) -> NodeProto | None:
        return self._site.sweep.values.producers.get(self.name)

    @property
    def is_settled(self) -> bool:
        return self.name in self._site.model.settled

    def settled(self) -> Value:
        """Record that a rewrite has allowed for how the back ends compute this value."""
        self._site.model.settled.add(self.name)
        return self

    def made_by(self, *op_types: str) -> Site | None:
        """Return the node that makes the value, past any Identity, if it is of such a type."""
        node = self.producer
        while node is not None and node.op_type == "Identity" and not node.domain:
            node = self._site.value(node.input[0]).producer
        is_wanted = node is not None and not node.domain and node.op_type in op_types
        return self._site.at(required(node)) if is_wanted else None

    @property
    def source(self) -> str:
        """The name of the value that this one is a mere copy of."""
        value = self
        while (node := value.producer) is not None and node.op_type in _COPIES and not node.domain:
            operand = self._site.value(node.input[0])
            if operand.type != value.type and node.op_type != "Identity":
                break
            value = operand
        return value.name

    def ints(self) -> list[int]:
        return [int(item) for item in required(self.known).flat]

    def size(self, axis: int) -> int:
        size = self.shape[axis] if -self.rank <= axis < self.rank else None
        return required(size if isinstance(size, int) else None)

    def extent(self, axis: int) -> Size:
        """Return the size of an axis: a number if it is static, else a scalar."""
        size = self.shape[axis]
        if isinstance(size, int):
            return size
        return self._site.op("Gather", self._site.op("Shape", self), axis % self.rank, axis=0)

    def extents(self) -> list[Size]:
        return [self.extent(axis) for axis in range(self.rank)]

    def cast(self, dtype: int) -> Value:
        return self if self.dtype == dtype else self._site.op("Cast", self, to=dtype)

    def reshape(self, sizes: Sequence[Size]) -> Value:
        is_empty = any(isinstance(size, int) and size == 0 for size in sizes)
        if is_empty:
            self._site.require_opset(14)
        target = self._site.vector(sizes)
        return self._site.op("Reshape", self, target, allowzero=1 if is_empty else None)

    def expand(self, sizes: Sequence[Size]) -> Value:
        return self._site.op("Expand", self, self._site.vector(sizes))

    def transpose(self, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return self
        return self._site.op("Transpose", self, perm=list(order))

    def move_axis(self, source: int, target: int) -> Value:
        order = list(range(self.rank))
        order.insert(target % self.rank, order.pop(source))
        return self.transpose(order)

    def unsqueeze(self, *axes: int) -> Value:
        rank = self.rank + len(axes)
        return self._site.op("Unsqueeze", self, sorted(a % rank for a in axes)) if axes else self

    def squeeze(self, *axes: int) -> Value:
        return self._site.op("Squeeze", self, sorted(a % self.rank for a in axes)) if axes else self

    def slice(self, axis: int, start: Size, stop: Size | None = None, step: int = 1) -> Value:
        bounds = [self._site.vector([bound]) for bound in (start, END if stop is None else stop)]
        return self._site.op("Slice", self, *bounds, [axis % self.rank], [step])

    def reduce(self, kind: str, axes: Sequence[int], keep: bool = True) -> Value:
        positive = sorted(axis % self.rank for axis in axes)
        if not positive:
            return self
        if kind == "Sum":
            return self._site.op("ReduceSum", self, positive, keepdims=int(keep))
        return self._site.op(f"Reduce{kind}", self, axes=positive, keepdims=int(keep))

    def like(self, number: Any) -> Value:
        """Return a constant of this value's element type."""
        return number if isinstance(number, Value) else self._site.const(number, self.dtype)

    def apply(self, op_type: str, *others: Any, **attributes: Any) -> Value:
        """Apply an operator to this and further operands of the same element type."""
        return self._site.op(op_type, self, *map(self.like, others), **attributes)

    def flip(self, axis: int) -> Value:
        size = self.extent(axis)
        return self.take(size - 1 - self._site.arange(size), axis)

    def take(self, indices: Any, axis: int) -> Value:
        return self._site.op("Gather", self, indices, axis=axis % self.rank)

    def along(self, axis: int, rank: int) -> Value:
        """Return a vector shaped to broadcast along one axis of a tensor of that rank."""
        return self.unsqueeze(*range(1, rank - axis % rank))

    def clamp(self, low: Any, high: Any) -> Value:
        return self.apply("Max", low).apply("Min", high)

    def where(self, then: Any, otherwise: Any) -> Value:
        typed = then if isinstance(then, Value) else otherwise
        return self._site.op("Where", self, typed.like(then), typed.like(otherwise))

    def __add__(self, other: Any) -> Value:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        return self.apply("Div", other)

    def __floordiv__(self, other: Any) -> Value:
        """Divide sizes. ONNX's Div rounds integers toward zero, so both must be positive."""
        return self.apply("Div", other)

    def __rsub__(self, other: Any) -> Value:
        return self.like(other) - self

    def __rfloordiv__(self, other: Any) -> Value:
        return self.like(other) / self

    def __rtruediv__(self, other: Any) -> Value:
        return self.like(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Value:
        return self.apply("Neg")

    def __lt__(self, other: Any) -> Value:
        return self.apply("Less", other)

    def __gt__(self, other: Any) -> Value:
        return self.apply("Greater", other)

    def __and__(self, other: Value) -> Value:
        return self.apply("And", other)

    def __or__(self, other: Value) -> Value:
        return self.apply("Or", other)

    def __invert__(self) -> Value:
        return self.apply("Not")

    def __matmul__(self, other: Any) -> Value:
        return self.apply("MatMul", other)

    def equals(self, other: Any) -> Value:
        return self.apply("Equal", other)


Size: TypeAlias = int | Value
END = 2**63 - 1


def required(item: _T | None) -> _T:
    if item is None:
        raise CannotRewriteError
    return item


def product(sizes: Sequence[Size]) -> Size:
    result: Size = math.prod(size for size in sizes if isinstance(size, int))
    for size in sizes:
        if isinstance(size, Value):
            result = size * result
    return result
