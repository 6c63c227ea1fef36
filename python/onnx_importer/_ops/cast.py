"""Cast, CastLike and BitCast. CastLike's second operand only gives the result's type."""

from __future__ import annotations

import math
from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND, IREE, IREE_AND_LINALG
from onnx_importer._ir.operands import REDUCTIONS
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.tensors.layout import is_unreadable
from onnx_importer._ops.arithmetic import are_sizes
from onnx_importer._ops.formulas.packing import unpack
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, workaround
from onnx_importer._rewrite.view import is_float

_NARROW = (T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16)

_CASTS = (op.Cast, op.CastLike)
_UNSIGNED = (T.UINT8, T.UINT16, T.UINT32, T.UINT64)

FLOAT8_LIMITS: dict[int, float] = {
    T.FLOAT8E4M3FN: 448,
    T.FLOAT8E4M3FNUZ: 240,
    T.FLOAT8E5M2: 57344,
    T.FLOAT8E5M2FNUZ: 57344,
}


def _casts_float8_directly(n: NodeView) -> bool:
    dtypes = {n.x.dtype, n.y.dtype}
    return len(dtypes) == 2 and T.FLOAT not in dtypes and not dtypes.isdisjoint(FLOAT8_LIMITS)


@decomposition(
    *_CASTS,
    when=lambda n: _casts_float8_directly(n) or (n.x.dtype, n.y.dtype) == (T.DOUBLE, T.FLOAT16),
)
def cast_through_float(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Results:
    return b.same_op(x.cast(T.FLOAT), *target_type)


def _needs_saturation(n: NodeView) -> bool:
    return n.y.dtype in FLOAT8_LIMITS and n.attr("saturate", 1) != 0 and n.x.dtype != n.y.dtype


@decomposition(*_CASTS, when=_needs_saturation)
def cast_clamped_first(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Results:
    """Saturate to a float8 type's range by comparisons, which leave a NaN alone."""
    limit, wide = FLOAT8_LIMITS[b.node.y.dtype], x.cast(T.FLOAT)
    bounded = (wide > limit).where(limit, (wide < -limit).where(-limit, wide))
    return b.same_op(bounded, *target_type, saturate=0)


def _may_return_literal(n: NodeView) -> bool:
    """A literal that is returned is taken as signed."""
    is_folded = n.x.known is not None or n.x.producer("ConstantOfShape") is not None
    return is_folded and None in n.y.users


@decomposition(op.Cast, when=lambda n: n.y.dtype not in _UNSIGNED or not _may_return_literal(n))
def cast_as_cast_like(b: Builder, x: Tensor, *, to: int, **attributes: Any) -> Tensor:
    if to == T.STRING or DTYPES[to].bits < 8:
        raise DeclinedError(f"nothing converts to {DTYPES[to].name}")
    result = b.op("CastLike", x, b.const(0, to), **attributes)
    if not b.is_legal(result):
        raise DeclinedError("CastLike does no better")
    return result


@decomposition(*_CASTS, when=lambda n: n.y.dtype in _UNSIGNED and is_float(n))
def cast_through_int64(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    """For an unsigned result. A float past int64's range wraps round to the same bits."""
    if b.node.y.dtype == T.UINT64:
        x = x.promoted()
        x = (x < 2.0**63).where(x, x - 2.0**64)
    return x.cast(T.INT64).cast(b.node.y.dtype)


@workaround(
    *_CASTS,
    when=lambda n: n.y.dtype == T.UINT8 and is_float(n),
    seen_in=IREE_AND_LINALG,
    wrong="a float is converted to a signed byte, so one over 127 may saturate",
)
def cast_float_to_byte(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    return x.promoted().cast(T.INT32).cast(T.UINT8)


@decomposition(*_CASTS, when=lambda n: n.y.dtype in _UNSIGNED[1:] and not is_float(n))
def cast_by_byte_tables(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    """Make an unsigned integer as a sum of looked-up constants, one for each byte."""
    dtype, rest, terms = b.node.y.dtype, x.cast(T.INT64), []
    for shift in range(0, DTYPES[dtype].bits, 8):
        byte = rest.apply("Mod", 256)
        terms.append(b.const([value << shift for value in range(256)], dtype).take(byte, 0))
        rest = (rest - byte) / 256
    return sum(terms[1:], terms[0])


@decomposition(*_CASTS, when=lambda n: n.x.dtype == n.y.dtype)
def cast_to_same_type(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    return x


def _narrows_sizes(n: NodeView) -> bool:
    """Arithmetic on sizes is moved to scalars, which have one type for all integers."""
    if n.x.dtype not in (T.INT64, T.INT32) or n.y.dtype not in _NARROW or n.y.rank > 1:
        return False
    is_tested = all(user is not None and user.op_type in ("If", "Loop") for user in n.y.users)
    return n.y.is_static and not is_tested and are_sizes([n.x])


@workaround(
    *_CASTS,
    when=_narrows_sizes,
    seen_in=EVERY_BACKEND,
    wrong="a size keeps its value in a bool or a narrow integer",
)
def cast_of_sizes(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    """For sizes, in plain arithmetic. What is left for the Cast to do changes no value."""
    dtype, wide = b.node.y.dtype, x.cast(T.INT64)
    if x.known is not None:
        return b.const(x.known, dtype)
    if dtype == T.BOOL:
        return (1 - 1 // (wide * wide + 1)).cast(dtype)
    span = 1 << DTYPES[dtype].bits
    low = 0 if dtype in (T.UINT8, T.UINT16) else -span // 2
    return ((wide - low).apply("Mod", span) + low).cast(dtype)


def _counts_gathered_flags(n: NodeView) -> bool:
    if n.x.dtype != T.BOOL or not DTYPES[n.y.dtype].is_integer or n.y.is_static:
        return False
    logic = n.x.producer("And", "Not", "Or", "Xor")
    is_gathered = logic is not None and any(x.producer("Gather") for x in logic.operands)
    return is_gathered and any(user and user.op_type in REDUCTIONS for user in n.y.users)


@workaround(
    op.Cast,
    when=_counts_gathered_flags,
    seen_in=IREE,
    fails="the reduction's kernel also returns the flags, on the stack",
)
def cast_of_gathered_flags(b: Builder, x: Tensor, *, to: int, **attributes: Any) -> Tensor:
    return x.cast(T.FLOAT).cast(to)


@decomposition(op.BitCast)
def bit_cast_as_cast(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """Between integers of one width, a Cast keeps the bits."""
    keeps_bits = DTYPES[x.dtype].is_integer or x.dtype == T.BOOL
    if x.dtype != to and not (keeps_bits and DTYPES[to].is_integer):
        raise DeclinedError("BitCast is supported only between integers")
    return x.cast(to)


def _widens_nibbles(n: NodeView) -> bool:
    return DTYPES[n.x.dtype].bits == 4 and n.x.is_literal


def _has_ragged_rows(x: Tensor) -> bool:
    """Where vectors have 16 lanes, the rest of a row takes a masked load, which 4 bits lack."""
    return not x.rank or x.size(-1) % 16 != 0 or 0 in x.sizes


def _widens_few_nibbles(n: NodeView) -> bool:
    if not _widens_nibbles(n) or _has_ragged_rows(n.x):
        return False
    return is_unreadable(math.prod(n.x.sizes)) and not n.x.may_be_parameter


@decomposition(*_CASTS, when=_widens_nibbles)
def cast_from_packed_bytes(
    b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any
) -> Tensor:
    """For a 4-bit constant. A row of odd length ends inside a byte, so those go as one row."""
    if not DTYPES[x.dtype].is_integer:
        raise DeclinedError("only integers are unpacked")
    count, is_even = math.prod(x.sizes), x.rank and x.size(-1) % 2 == 0
    dims = [*x.sizes[:-1], x.size(-1) // 2] if is_even else [(count + 1) // 2]
    codes = unpack(b.packed_bytes(x, dims), 4)
    if x.dtype == T.INT4:
        codes = (codes > 7).where(codes - 16, codes)
    return (codes if is_even else codes.slice(0, 0, count).reshape(x.sizes)).cast(b.node.y.dtype)


@decomposition(*_CASTS, when=_widens_nibbles)
def cast_folded(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    if x.may_be_parameter or x.known is None:
        raise DeclinedError("the constant is too large to widen")
    return b.const(x.known, T.FLOAT).cast(b.node.y.dtype)


FORMS = [
    form(
        *_CASTS,
        to=ANY,
        saturate=ANY,
        where=lambda n: not _casts_float8_directly(n),
        typed_by=lambda n: [n.x, n.y],
        apart={
            "cast-float8-saturation": _needs_saturation,
            "cast-4-bit-rows": lambda n: _widens_nibbles(n) and _has_ragged_rows(n.x),
            "cast-4-bit-literal": _widens_few_nibbles,
            "cast-to-4-bit": lambda n: DTYPES[n.y.dtype].bits == 4,
        },
    )
]
RULES = [
    cast_to_same_type,
    cast_folded,
    cast_from_packed_bytes,
    cast_as_cast_like,
    cast_through_float,
    cast_clamped_first,
    cast_through_int64,
    cast_float_to_byte,
    cast_by_byte_tables,
    cast_of_sizes,
    cast_of_gathered_flags,
    bit_cast_as_cast,
]
