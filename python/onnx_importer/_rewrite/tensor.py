"""A handle on a value. Its arithmetic adds nodes to the rewrite, which are typed at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from onnx import TensorProto

from onnx_importer._ir import types
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._rewrite.refusals import FaultyRuleError, InvalidNodeError, UnknownError
from onnx_importer._support.errors import quote

if TYPE_CHECKING:
    from onnx_importer._rewrite.builder import Builder
    from onnx_importer._rewrite.view import NodeView

END = 2**63 - 1


class Tensor:
    """Asking for what is not known raises UnknownError. An omitted operand is None."""

    __slots__ = ("_builder", "value")

    def __init__(self, builder: Builder, value: Value) -> None:
        self._builder = builder
        self.value = value

    def __bool__(self) -> NoReturn:
        raise FaultyRuleError("a tensor has no truth value")

    def __eq__(self, other: object) -> NoReturn:
        raise FaultyRuleError("== cannot compare a tensor: use equals() or is_number()")

    # What is known of it

    @property
    def type(self) -> types.ValueType:
        return self.value.type

    @property
    def dtype(self) -> int:
        if dtype := types.innermost(self.value.type).dtype:
            return dtype
        raise UnknownError("type", f"the type of {quote(self.value.name)} is not known")

    @property
    def shape(self) -> types.Shape:
        """Sizes that are the same expression are equal. Any others may or may not be."""
        if (shape := types.innermost(self.value.type).shape) is not None:
            return shape
        raise UnknownError("type", f"the rank of {quote(self.value.name)} is not known")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_static(self) -> bool:
        return types.static_shape(self.value.type) is not None

    @property
    def is_single(self) -> bool:
        """Whether it is a scalar, or a vector of one element."""
        return self.shape in ((), (1,))

    def size(self, axis: int) -> int:
        if isinstance(size := self.shape[self.axis(axis)], int):
            return size
        raise UnknownError("size", f"{quote(self.value.name)} has a dynamic size")

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(map(self.size, range(self.rank)))

    def axis(self, axis: int) -> int:
        """Return an axis counted from the front."""
        if not -self.rank <= axis < self.rank:
            raise InvalidNodeError(f"{quote(self.value.name)} has no axis {axis}")
        return axis % self.rank

    def require_rank(self, *ranks: int) -> None:
        if self.rank not in ranks:
            raise InvalidNodeError(f"{quote(self.value.name)} cannot have rank {self.rank}")

    @property
    def known(self) -> Array | None:
        """The contents, if they are small and follow from constants and static shapes."""
        return self._builder.contents.array(self.value)

    @property
    def is_known(self) -> bool:
        known = self._builder.contents.of(self.value)
        if isinstance(known, tuple):
            return all(isinstance(entry, int) for entry in known)
        return known is not None

    def array(self) -> Array:
        if (known := self.known) is None:
            raise UnknownError("value", f"{quote(self.value.name)} is known only at run time")
        return known

    def ints(self) -> list[int]:
        return [int(item) for item in self.array().flat]

    def as_int(self) -> int:
        entries = self.ints()
        if len(entries) != 1:
            raise InvalidNodeError(f"{quote(self.value.name)} must hold one number")
        return entries[0]

    # Where it comes from, and where it goes

    @property
    def is_literal(self) -> bool:
        return self.value.tensor is not None

    @property
    def is_computed(self) -> bool:
        """Whether it is neither a constant nor an input."""
        return self.value.producer is not None and not self.is_literal

    @property
    def may_be_parameter(self) -> bool:
        least = self._builder.sweep.model.parameter_elements
        return self.value.is_weight and least is not None and math.prod(self.sizes) >= least

    def producer(self, *op_types: str) -> NodeView | None:
        """Return the node that makes it, past any Identity, if that is of such a type."""
        node = self.value.producer
        while node is not None and node.is_op("Identity") and (copied := node.input(0)) is not None:
            if node.results[0].is_opaque:
                break
            node = copied.producer
        return self._builder.view(node) if node is not None and node.is_op(*op_types) else None

    @property
    def source(self) -> Tensor:
        """The tensor that this one is a mere copy of, or else itself."""
        value = self.value
        while (node := value.producer) is not None and node.is_op("Identity", "Cast", "CastLike"):
            operand = node.input(0)
            if operand is None or (operand.type != value.type and node.op_type != "Identity"):
                break
            value = operand
        return Tensor(self._builder, value)

    def before(self, *op_types: str) -> Tensor:
        """Return the first operand of the earliest such node in a row, or else itself."""
        x = self
        while (node := x.producer(*op_types)) is not None:
            x = node.x
        return x

    def is_copy_of(self, other: Tensor) -> bool:
        return self.source.value is other.source.value

    @property
    def users(self) -> list[NodeView | None]:
        """The nodes that read it. None stands for a graph that returns it."""
        return [self._builder.view(u) if isinstance(u, Node) else None for u in self.value.uses]

    def has_user(self, *op_types: str) -> bool:
        return any(isinstance(use, Node) and use.op_type in op_types for use in self.value.uses)

    def vouched(self) -> Tensor:
        """Spare its node the guard against run-time values, such as a negative count."""
        self.value.is_vouched = True
        return self

    def opaque(self) -> Tensor:
        """Return it behind a barrier of IREE's own, which no other back end can read."""
        result = self._builder.copy(self)
        result.value.is_opaque = self._builder.sweep.model.has_barriers = True
        return result

    # Sizes at run time

    def extent(self, axis: int) -> Extent:
        """Return the size of an axis: a number if it is static, else a scalar."""
        if isinstance(size := self.shape[self.axis(axis)], int):
            return size
        return self._builder.op("Shape", self).take(self.axis(axis), 0)

    def extents(self) -> list[Extent]:
        return [self.extent(axis) for axis in range(self.rank)]

    # Types and layout

    def like(self, number: Any) -> Tensor:
        """Return a constant of this element type."""
        return number if isinstance(number, Tensor) else self._builder.const(number, self.dtype)

    def cast(self, dtype: int) -> Tensor:
        return self if self.dtype == dtype else self._builder.op("Cast", self, to=dtype)

    def promoted(self) -> Tensor:
        """Return it as float, unless it is double."""
        return self if self.dtype == TensorProto.DOUBLE else self.cast(TensorProto.FLOAT)

    def reshape(self, extents: Sequence[Extent]) -> Tensor:
        """An extent of 0 means 0, and never copies a size."""
        if any(is_number(extent, 0) for extent in extents):
            self._builder.require_opset(14)
        may_be_empty = any(isinstance(extent, Tensor) or extent == 0 for extent in extents)
        if may_be_empty and self._builder.may_raise_opset:
            self._builder.require_opset(14)
        allowzero = 1 if may_be_empty and self._builder.opset >= 14 else None
        shape = self._builder.vector(extents)
        return self._builder.op("Reshape", self, shape, allowzero=allowzero).vouched()

    def scalar(self) -> Tensor:
        """Return the only element."""
        return self.reshape([]) if self.rank else self

    def expand(self, extents: Sequence[Extent]) -> Tensor:
        return self._builder.op("Expand", self, self._builder.vector(extents))

    def transpose(self, order: Sequence[int]) -> Tensor:
        return self if list(order) == sorted(order) else self.apply("Transpose", perm=list(order))

    def move_axis(self, source: int, target: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(self.axis(target), order.pop(self.axis(source)))
        return self.transpose(order)

    def unsqueeze(self, *axes: int) -> Tensor:
        rank = self.rank + len(axes)
        return self._builder.op("Unsqueeze", self, sorted(a % rank for a in axes)) if axes else self

    def squeeze(self, *axes: int) -> Tensor:
        return self._builder.op("Squeeze", self, sorted(map(self.axis, axes))) if axes else self

    def along(self, axis: int, rank: int) -> Tensor:
        """Return a vector shaped to broadcast along one axis of a tensor of that rank."""
        if not -rank <= axis < rank:
            raise InvalidNodeError(f"a tensor of rank {rank} has no axis {axis}")
        return self.unsqueeze(*range(1, rank - axis % rank))

    def slice(self, axis: int, start: Extent, stop: Extent | None = None, step: int = 1) -> Tensor:
        bounds = [self._builder.vector([bound]) for bound in (start, END if stop is None else stop)]
        return self._builder.op("Slice", self, *bounds, [self.axis(axis)], [step])

    def take(self, indices: Any, axis: int) -> Tensor:
        return self._builder.op("Gather", self, indices, axis=self.axis(axis))

    def entry(self, index: int) -> Tensor:
        """Return one element of a vector, as a constant if it is known."""
        known = self.known
        is_listed = known is not None and known.ndim == 1 and index < len(known)
        return self.like(known[index]) if known is not None and is_listed else self.take(index, 0)

    def gathered(self, axis: int = 0) -> Tensor:
        """Return a copy in a buffer of its own, which no compiler sees through."""
        if not self.rank:
            return self.unsqueeze(0).take(0, 0)
        return self.take(self._builder.arange(self.extent(axis)), axis)

    def flip(self, axis: int) -> Tensor:
        size = self.extent(axis)
        return self.take(size - 1 - self._builder.arange(size), axis)

    # Arithmetic

    def apply(self, op_type: str, *others: Any, **attributes: Any) -> Tensor:
        """Apply an operator to this and further operands of the same element type."""
        return self._builder.op(op_type, self, *map(self.like, others), **attributes)

    def reduce(self, kind: str, axes: Sequence[int], keep: bool = True) -> Tensor:
        positive = sorted(map(self.axis, axes))
        if not positive:
            return self
        if kind == "Sum":
            return self._builder.op("ReduceSum", self, positive, keepdims=int(keep))
        return self.apply(f"Reduce{kind}", axes=positive, keepdims=int(keep))

    def plus(self, bias: Tensor | None) -> Tensor:
        return self if bias is None else self + bias

    def clamp(self, low: Any, high: Any) -> Tensor:
        return self.apply("Max", low).apply("Min", high)

    def equals(self, other: Any) -> Tensor:
        return self.apply("Equal", other).vouched()

    def where(self, then: Any, otherwise: Any) -> Tensor:
        typed = then if isinstance(then, Tensor) else otherwise
        return self._builder.op("Where", self, typed.like(then), typed.like(otherwise))

    def __add__(self, other: Any) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> Tensor:
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> Tensor:
        return self.apply("Div", other)

    def __floordiv__(self, other: Any) -> Tensor:
        """Divide sizes. ONNX's Div rounds integers toward zero, so both must be positive."""
        return self.apply("Div", other).vouched()

    def __rsub__(self, other: Any) -> Tensor:
        return self.like(other) - self

    def __rtruediv__(self, other: Any) -> Tensor:
        return self.like(other) / self

    def __rfloordiv__(self, other: Any) -> Tensor:
        return self.like(other) // self

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Tensor:
        return self.apply("Neg")

    def __lt__(self, other: Any) -> Tensor:
        return self.apply("Less", other)

    def __gt__(self, other: Any) -> Tensor:
        return self.apply("Greater", other)

    def __and__(self, other: Tensor) -> Tensor:
        return self.apply("And", other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.apply("Or", other)

    def __invert__(self) -> Tensor:
        return self.apply("Not")

    def __matmul__(self, other: Any) -> Tensor:
        return self.apply("MatMul", other)


# A size: a number if it is static, else an int64 scalar.
Extent: TypeAlias = int | Tensor


def is_number(extent: Extent, number: int) -> bool:
    """Tell whether an extent is sure to be that number."""
    return isinstance(extent, int) and extent == number


def product(extents: Sequence[Extent]) -> Extent:
    result: Extent = math.prod(extent for extent in extents if isinstance(extent, int))
    for extent in extents:
        if isinstance(extent, Tensor):
            result = extent if is_number(result, 1) else extent * result
    return result
