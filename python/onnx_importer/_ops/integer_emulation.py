"""Integers of any width and sign, in terms of narrower or simpler operations."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.forms import form
from onnx_importer._rewrite.rules import Results, decomposition, workaround

_TOP_BIT = -(2**63)
# Those whose results depend only on the order of the elements.
_ORDERING = """ArgMax ArgMin Clip Greater GreaterOrEqual Less LessOrEqual Max Min ReduceMax
    ReduceMin TopK""".split()  # noqa: SIM905
# Those that move elements, or whose results wrap round to the same bits.
_WRAPPING = """Add BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CumSum Equal Gemm MatMul Mul
    ReduceProd ReduceSum ReduceSumSquare ScatterElements ScatterND Sub Where""".split()  # noqa: SIM905

_SAME_BITS: dict[int, int] = {T.UINT8: T.INT8, T.UINT16: T.INT16, T.UINT32: T.INT32}
# Three parts of 24 bits cover an int64, and a float holds each exactly.
_PLACES = (1 << 48, 1 << 24, 1)


def _widens_unsigned(n: NodeView) -> bool:
    source, result = DTYPES[n.x.dtype], DTYPES[n.y.dtype]
    return source.code in _SAME_BITS and (result.is_float or result.bits > source.bits)


@decomposition(op.Cast, op.CastLike, when=_widens_unsigned)
def cast_through_signed(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    signed = b.reinterpreted(x, _SAME_BITS[x.dtype])
    wide = signed.cast(T.INT64 if x.dtype == T.UINT32 else T.INT32)
    return _finish(b, (wide < 0).where(wide + (1 << DTYPES[x.dtype].bits), wide), attributes)


def _is_far_from_int64(n: NodeView) -> bool:
    pair = (n.x.dtype, n.y.dtype)
    return (
        T.INT64 in pair
        and any(DTYPES[x].is_float or DTYPES[x].bits in (8, 16) for x in pair)
        and T.BOOL not in pair
    )


@decomposition(op.Cast, op.CastLike, when=_is_far_from_int64)
def cast_in_parts(b: Builder, x: Tensor, *target_type: Tensor, **attributes: Any) -> Tensor:
    """To or from int64. Every step rounds toward zero, as the Cast does."""
    dtype = b.node.y.dtype
    if DTYPES[x.dtype].is_integer and DTYPES[dtype].is_integer:
        return x.cast(T.INT32).cast(dtype)
    if x.known is not None and x.dtype == T.INT64 and dtype == T.FLOAT:
        return b.const(x.known, dtype)
    rest, terms = x if x.dtype == T.INT64 else x.promoted(), []
    for place in _PLACES:
        part = (rest / place).cast(T.INT32)
        rest -= part.cast(rest.dtype) * place
        terms.append(part.cast(dtype if dtype in (T.INT64, T.DOUBLE) else T.FLOAT) * place)
    return _finish(b, sum(terms[1:], terms[0]), attributes)


def _finish(b: Builder, x: Tensor, attributes: dict[str, Any]) -> Tensor:
    dtype = b.node.y.dtype
    return x if x.dtype == dtype else b.op("Cast", x, **{**attributes, "to": dtype})


@decomposition(op.Gather, op.GatherElements, op.GatherND, when=lambda n: n.x.dtype == T.INT64)
def gather_in_halves(b: Builder, data: Tensor, indices: Tensor, **attributes: Any) -> Tensor:
    low = data.cast(T.INT32)
    high = ((data - low.cast(T.INT64)) / (1 << 32)).cast(T.INT32)
    picked: list[Tensor] = [b.same_op(half, indices)[0].cast(T.INT64) for half in (high, low)]
    return picked[0] * (1 << 32) + picked[1]


@decomposition(op.Add, op.Sub, op.Neg, when=lambda n: n.x.dtype == T.INT64)
def int64_sum_by_reduction(b: Builder, x: Tensor, *others: Tensor) -> Tensor:
    """Products and reductions keep all 64 bits."""
    if not others:
        return x * -1
    y = others[0] * -1 if b.node.op_type == "Sub" else others[0]
    if x.shape != y.shape:  # this broadcasts without a shape as an operand
        x, y = x.apply("BitwiseOr", y * 0), y.apply("BitwiseOr", x * 0)
    return b.concat([x.unsqueeze(0), y.unsqueeze(0)], 0).reduce("Sum", [0], keep=False)


def _may_shift_too_far(n: NodeView) -> bool:
    amounts = n.operand(1).known
    return amounts is None or bool(((amounts < 0) | (amounts >= DTYPES[n.x.dtype].bits)).any())


@workaround(
    op.BitShift,
    when=_may_shift_too_far,
    seen_in=EVERY_BACKEND,
    wrong="a shift by the type's width or more is undefined",
)
def shift_past_width(b: Builder, x: Tensor, amount: Tensor, **attributes: Any) -> Tensor:
    """An amount past the width shifts every bit out."""
    places = amount.cast(T.INT64)
    is_within = (places > -1) & (places < DTYPES[x.dtype].bits)
    shifted: Tensor = b.same_op(x, is_within.where(amount, 0))[0]
    if DTYPES[x.dtype].name.startswith("int") and attributes["direction"] == "RIGHT":
        return is_within.where(shifted, (x < 0).where(-1, x.like(0)))
    return is_within.where(shifted, 0)


@decomposition(op.BitShift)
def shift_by_powers(b: Builder, x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    """An amount that is negative or past the width shifts every bit out."""
    bits = DTYPES[x.dtype].bits
    if bits > 32:
        raise DeclinedError("no wider type holds its powers of two")
    wide, places = x.cast(T.INT64), amount.cast(T.INT64)
    places = (places < 0).where(bits, places.apply("Min", bits))
    power = b.const([1 << place for place in range(bits + 1)]).take(places, 0)
    if direction == "LEFT":
        return (wide * power).cast(x.dtype)
    return ((wide < 0).where(wide - power + 1, wide) / power).cast(x.dtype)


@decomposition(
    *_ORDERING,
    *_WRAPPING,
    op.Div,
    op.Mod,
    op.Sign,
    when=lambda n: n.operands[-1].dtype == T.UINT64 or n.x.dtype == T.UINT64,
)
def uint64_as_int64(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    """No wider type holds a uint64."""
    op_type = b.node.op_type
    if op_type in ("Div", "Mod"):
        dividend, divisor = (x.cast(T.INT64) for x in b.node.operands)
        quotient = _unsigned_quotient(dividend, divisor)
        return (quotient if op_type == "Div" else dividend - quotient * divisor).cast(T.UINT64)
    if op_type == "Sign":
        return b.node.x.cast(T.BOOL).cast(T.UINT64)
    # Moving the range down by 2**63 keeps the order.
    is_ordered = op_type in _ORDERING or attributes.get("reduction") in ("max", "min")

    def moved(x: Tensor) -> Tensor:
        return x + _TOP_BIT if is_ordered else x

    signed = (x if x is None or x.dtype != T.UINT64 else moved(x.cast(T.INT64)) for x in operands)
    return [
        moved(new).cast(T.UINT64) if old is not None and old.dtype == T.UINT64 else new
        for new, old in zip(b.same_op(*signed), b.node.outputs, strict=True)
    ]


def _unsigned_quotient(dividend: Tensor, divisor: Tensor) -> Tensor:
    """Divide uint64 that are held in int64. Halving first gives a result at most 1 short."""
    is_large = dividend < 0
    half = is_large.where(dividend + _TOP_BIT, dividend) / 2 + is_large.cast(T.INT64) * 2**62
    nearly = (divisor < 0).where(0, half / (divisor < 0).where(1, divisor) * 2)
    is_short = ~(dividend - nearly * divisor + _TOP_BIT < divisor + _TOP_BIT)
    return nearly + is_short.cast(T.INT64)


FORMS = [form(op.BitShift, direction=["LEFT", "RIGHT"])]
RULES = [
    cast_through_signed,
    cast_in_parts,
    gather_in_halves,
    int64_sum_by_reduction,
    shift_past_width,
    shift_by_powers,
    uint64_as_int64,
]
