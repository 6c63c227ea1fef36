"""Value types as small immutable objects, and how what is known about them combines."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from onnx import TensorProto, TypeProto

from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.tensors.dtypes import dtype_name

# Inference gives each size of a tensor that it cannot derive a symbol. None is left in declared
# types, and in sequences, whose elements may differ.
Dim: TypeAlias = int | Expression | None
Shape: TypeAlias = tuple[Dim, ...]


class TensorType(NamedTuple):
    dtype: int  # 0 when unknown
    shape: Shape | None  # None when the rank is unknown


class Wrapper(NamedTuple):
    """A sequence or an optional. An "empty" sequence is known to have no element."""

    kind: str
    element: ValueType
    empty: bool = False


class Unspellable(NamedTuple):
    """A map, a sparse tensor or an opaque type."""

    kind: str


ValueType: TypeAlias = TensorType | Wrapper | Unspellable
UNKNOWN = TensorType(0, None)


def from_proto(proto: TypeProto, size_named: Callable[[str], Dim] = lambda _: None) -> ValueType:
    kind = proto.WhichOneof("value")
    if kind is None:
        return UNKNOWN
    if kind == "sequence_type":
        return Wrapper("sequence", from_proto(proto.sequence_type.elem_type, size_named))
    if kind == "optional_type":
        return Wrapper("optional", from_proto(proto.optional_type.elem_type, size_named))
    if kind != "tensor_type":
        return Unspellable(kind.removesuffix("_type").replace("_", " "))
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return TensorType(tensor.elem_type, None)
    dims: list[Dim] = []
    for dim in tensor.shape.dim:
        if dim.HasField("dim_value"):
            dims.append(dim.dim_value if dim.dim_value >= 0 else None)
        else:
            dims.append(size_named(dim.dim_param) if dim.dim_param else None)
    return TensorType(tensor.elem_type, tuple(dims))


def to_proto(
    value_type: ValueType, name_of: Callable[[Expression], str] = lambda _: ""
) -> TypeProto:
    proto = TypeProto()
    if isinstance(value_type, Wrapper):
        holder = proto.sequence_type if value_type.kind == "sequence" else proto.optional_type
        holder.elem_type.CopyFrom(to_proto(value_type.element, name_of))
    elif isinstance(value_type, TensorType) and value_type.dtype:
        proto.tensor_type.elem_type = value_type.dtype
        if value_type.shape is not None:
            proto.tensor_type.shape.SetInParent()
            for size in value_type.shape:
                dim = proto.tensor_type.shape.dim.add()
                if isinstance(size, int):
                    dim.dim_value = size
                elif size is not None and (name := name_of(size)):
                    dim.dim_param = name
    return proto


def of_tensor(tensor: TensorProto) -> TensorType:
    return TensorType(tensor.data_type, tuple(tensor.dims))


def innermost(value_type: ValueType) -> TensorType:
    """Return the type of the tensors inside any sequences and optionals."""
    if isinstance(value_type, TensorType):
        return value_type
    return innermost(value_type.element) if isinstance(value_type, Wrapper) else UNKNOWN


def with_shape(value_type: ValueType, shape: Shape | None) -> ValueType:
    """Return the type with another shape for its innermost tensor."""
    if isinstance(value_type, Wrapper):
        return value_type._replace(element=with_shape(value_type.element, shape))
    return TensorType(value_type.dtype, shape) if isinstance(value_type, TensorType) else value_type


def with_dims(value_type: ValueType, convert: Callable[[Dim], Dim]) -> ValueType:
    shape = innermost(value_type).shape
    return with_shape(value_type, tuple(map(convert, shape))) if shape else value_type


def without_symbols(value_type: ValueType) -> ValueType:
    return with_dims(value_type, lambda dim: dim if isinstance(dim, int) else None)


def label_of(dim: Dim) -> int | str | None:
    """Return a size as users know it: a number, the file's name for it, or nothing."""
    return dim.label if isinstance(dim, Expression) else dim


def static_shape(value_type: ValueType) -> tuple[int, ...] | None:
    """Return the shape of a tensor whose sizes are all known."""
    if not isinstance(value_type, TensorType) or value_type.shape is None:
        return None
    for dim in value_type.shape:
        if not isinstance(dim, int):
            return None
    return value_type.shape  # type: ignore[return-value]


def is_ranked(value_type: ValueType) -> bool:
    tensor = innermost(value_type)
    return bool(tensor.dtype) and tensor.shape is not None


def refine(known: ValueType, other: ValueType) -> ValueType:
    """Fill the gaps in one description of a value from another. The first wins any conflict."""
    if known == other or other == UNKNOWN:
        return known
    if known == UNKNOWN:
        return other
    if contradicts(known, other):
        return known
    if isinstance(known, Wrapper) and isinstance(other, Wrapper):
        return known._replace(element=refine(known.element, other.element))
    if not (isinstance(known, TensorType) and isinstance(other, TensorType)):
        return known
    shape = other.shape if known.shape is None else known.shape
    if known.shape is not None and other.shape is not None:
        pairs = zip(known.shape, other.shape, strict=True)
        shape = tuple(b if a is None or isinstance(b, int) else a for a, b in pairs)
    return TensorType(known.dtype or other.dtype, shape)


def join(first: ValueType, second: ValueType) -> ValueType:
    """Return what is true of a value that may have either type."""
    if first == second:
        return first
    if isinstance(first, Wrapper) and isinstance(second, Wrapper) and first.kind == second.kind:
        if first.empty or second.empty:
            return second if first.empty else first
        return Wrapper(first.kind, join(first.element, second.element))
    # Loops and branches may yield a plain value where an optional one is expected.
    for outer, inner in ((first, second), (second, first)):
        if isinstance(outer, Wrapper) and outer.kind == "optional" and inner != UNKNOWN:
            return Wrapper("optional", join(outer.element, inner))
    if not (isinstance(first, TensorType) and isinstance(second, TensorType)):
        return with_shape(second if first == UNKNOWN else first, None)
    shape = None
    if (
        first.shape is not None
        and second.shape is not None
        and len(first.shape) == len(second.shape)
    ):
        pairs = zip(first.shape, second.shape, strict=True)
        shape = tuple(a if a == b else None for a, b in pairs)
    return TensorType(first.dtype or second.dtype, shape)


def contradicts(first: ValueType, second: ValueType) -> bool:
    """Tell whether no value can have both types."""
    if first == UNKNOWN or second == UNKNOWN:
        return False
    if isinstance(first, Wrapper) and isinstance(second, Wrapper):
        return first.kind != second.kind or contradicts(first.element, second.element)
    if not (isinstance(first, TensorType) and isinstance(second, TensorType)):
        return first != second
    if first.dtype and second.dtype and first.dtype != second.dtype:
        return True
    if first.shape is None or second.shape is None:
        return False
    return len(first.shape) != len(second.shape) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(first.shape, second.shape, strict=True)
    )


def describe(value_type: ValueType) -> str:
    """Return a type as users know it, such as float[batch,3]."""
    if isinstance(value_type, Wrapper):
        return f"{value_type.kind}<{describe(value_type.element)}>"
    if isinstance(value_type, Unspellable):
        return value_type.kind
    name = dtype_name(value_type.dtype) if value_type.dtype else "unknown"
    if value_type.shape is None:
        return f"{name}[*]"
    labels = map(label_of, value_type.shape)
    return f"{name}[{','.join('?' if label is None else str(label) for label in labels)}]"
