"""Elementwise operators of several operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND, IREE, STABLEHLO, TOSA
from onnx_importer._ir import sizes
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ops.concat import SCALARIZED
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, by_result, form
from onnx_importer._rewrite.rules import Results, decomposition, workaround
from onnx_importer._rewrite.view import is_float, is_integer

_PASSING_ON = ("Add", "Clip", "Identity", "Max", "Min", "Sub", "Where")
_MOST_USERS = 4  # that are followed, which bounds the search

_WITH_ITSELF = {
    **dict.fromkeys(("Div", "Equal", "GreaterOrEqual", "LessOrEqual"), 1),
    **dict.fromkeys(("BitwiseXor", "Greater", "Less", "Mod", "Sub", "Xor"), 0),
}
_ABSORBING = {"And": 0, "BitwiseAnd": 0, "Mul": 0, "Or": 1}

_MAX_SIZES, _MAX_STEPS = 64, 200

# The bits in a digit of long division, and the most digits in a quotient.
_DIGITS: dict[int, tuple[int, int]] = {T.DOUBLE: (26, 4), T.FLOAT: (11, 6)}


@decomposition(
    op.Sum,
    op.Mean,
    op.Max,
    op.Min,
    when=lambda n: len(n.inputs) != 2 or n.op_type in ("Sum", "Mean"),
)
def variadic_as_pairs(b: Builder, *operands: Tensor) -> Tensor:
    op_type = b.node.op_type if b.node.op_type in ("Max", "Min") else "Add"
    result = reduce(lambda left, right: left.apply(op_type, right), operands)
    return result / len(operands) if b.node.op_type == "Mean" else result


def _may_lose_nan(n: NodeView) -> bool:
    if len(n.inputs) != 2 or not is_float(n):
        return False
    known = n.x.known
    return known is None or bool(np.isnan(known.astype(float)).any())


@workaround(
    op.Max,
    op.Min,
    when=_may_lose_nan,
    seen_in=EVERY_BACKEND,
    wrong="a NaN in the first operand is lost",
)
def extremum_of_nan(b: Builder, first: Tensor, second: Tensor) -> Tensor:
    if (known := second.known) is not None and not np.isnan(known.astype(float)).any():
        return second.apply(b.node.op_type, first)
    is_beyond = second > first if b.node.op_type == "Max" else second < first
    return (is_beyond | second.apply("IsNaN")).where(second, first)


@workaround(op.Clip, when=is_float, seen_in=EVERY_BACKEND, wrong="a NaN is lost")
def clip_of_nan(b: Builder, x: Tensor, *bounds: Tensor | None, **old_bounds: Any) -> Tensor:
    return x.apply("IsNaN").where(x, b.same_op(x, *bounds)[0])


@decomposition(op.PRelu)
def prelu_as_where(b: Builder, x: Tensor, slope: Tensor) -> Tensor:
    return (x < 0).where(x * slope, x)


def _is_fmod(n: NodeView) -> bool:
    return bool(n.attr("fmod", 0))


@decomposition(op.Mod, when=_is_fmod)
def fmod_of_magnitudes(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """The remainder with the dividend's sign. Between magnitudes, both kinds are the same."""
    if not DTYPES[x.dtype].is_float:
        return x - x / divisor * divisor
    wide, modulus = x.promoted(), divisor.promoted().apply("Abs")
    magnitude = wide.apply("Abs").apply("Mod", modulus)
    return (wide < 0).where(-magnitude, magnitude).cast(x.dtype)


def _divides_negative_sizes(n: NodeView) -> bool:
    """Arithmetic on sizes is moved to scalars, whose division follows other rules."""
    if n.x.dtype not in (T.INT64, T.INT32) or n.attr("fmod", 0) or n.y.rank > 1:
        return False
    if not n.y.is_static or math.prod(n.y.sizes) > _MAX_SIZES or n.y.is_known:
        return False
    vectors = (n.builder.contents.vector(operand.value) or (None,) for operand in n.operands)
    doubtful = [e for v in vectors for e in v if e is None or not sizes.at_least(e, 0)]
    # A rewrite knows more than inference does, and divides with `//` only what is not negative.
    return bool(doubtful) and not n.y.value.is_vouched and are_sizes(n.operands)


def are_sizes(tensors: Sequence[Tensor]) -> bool:
    pending, seen = [tensor.value for tensor in tensors], set[Value]()
    while pending and len(seen) < _MAX_STEPS:
        seen.add(value := pending.pop())
        if (node := value.producer) is None:
            if value.tensor is None and not _is_loop_index(value):
                return False
        elif not node.is_op("Shape", "Size", "Constant"):
            if not node.is_op(*SCALARIZED):
                return False
            pending += (v for v in node.inputs if v is not None and v not in seen)
    return True


def _is_loop_index(value: Value) -> bool:
    graph = next((user.graph if isinstance(user, Node) else user for user in value.uses), None)
    while graph is not None and graph.owner is not None:
        if graph.owner.is_op("Loop") and graph.inputs[:1] == [value]:
            return True
        graph = graph.owner.graph
    return False


@workaround(
    op.Div,
    op.Mod,
    when=_divides_negative_sizes,
    seen_in=EVERY_BACKEND,
    wrong="a negative size is divided with the wrong rounding",
)
def division_of_sizes(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """No quotient is negative, so it does not matter which way they are rounded."""
    if b.node.op_type == "Mod":  # this has the divisor's sign, whichever the first remainder has
        return (x.apply("Mod", divisor) + divisor).apply("Mod", divisor)

    def sign(size: Tensor) -> Tensor:
        if size.known is not None:
            return size.like(np.where(size.known < 0, -1, 1))
        beyond = 1 << (DTYPES[size.dtype].bits - 2)
        return (size + beyond) / beyond * 2 - 1

    x_sign, divisor_sign = sign(x), sign(divisor)
    if divisor.known is not None and (divisor.known > 0).all():
        return x * x_sign / divisor * x_sign
    return x * x_sign / (divisor * divisor_sign) * x_sign * divisor_sign


@workaround(
    op.Mod,
    when=lambda n: not _is_fmod(n) and not DTYPES[n.x.dtype].name.startswith("uint"),
    seen_in=STABLEHLO,
    wrong="the remainder has the dividend's sign",
)
def stablehlo_remainder_sign(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """Unlike a second remainder, this neither overflows nor rounds what is right already."""
    return _with_sign_of(divisor, b.same_op(x, divisor)[0])


@decomposition(op.Mod, when=lambda n: is_integer(n) and n.x.dtype != T.UINT64 and not _is_fmod(n))
def mod_by_quotient(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    dtype = T.INT64 if x.dtype in (T.INT64, T.UINT32) else T.INT32
    wide, modulus = x.cast(dtype), divisor.cast(dtype)
    return _with_sign_of(modulus, wide - wide / modulus * modulus).cast(x.dtype)


def _with_sign_of(divisor: Tensor, rest: Tensor) -> Tensor:
    has_other_sign = ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))
    return has_other_sign.where(rest + divisor, rest)


@decomposition(op.Mod, when=lambda n: n.x.dtype == T.DOUBLE and not _is_fmod(n))
def mod_by_long_division(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    return exact_remainder(b, x, divisor)


def exact_remainder(
    b: Builder, x: Tensor, divisor: Tensor, rounded: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    """With the divisor in two halves, each product is exact. `rounded` keeps steps from merging."""
    size, (bits, digits) = divisor.apply("Abs"), _DIGITS[x.dtype]
    is_far = (
        (x.apply("Abs") / 2.0 ** (bits * digits) > size) & (size > 0) & (x.apply("Abs") < math.inf)
    )
    if b.sweep.model.can_assert:
        far = is_far.cast(T.INT32).reduce("Sum", range(is_far.rank), keep=False).cast(T.INT64)
        b.assert_equal(far, 0, f"a quotient is over 2^{bits * digits}, too large for a remainder")
    scaled = rounded(size * ((2 << bits) + 1))
    high = rounded(scaled - rounded(scaled - size))
    rest, low = x.apply("Abs"), rounded(size - high)
    for scale in (2.0 ** (bits * place) for place in reversed(range(digits))):
        digit = (rest / size / scale).apply("Round") * scale
        rest = digit.equals(0).where(rest, rounded(rest - digit * high) - digit * low)
    rest = (rest < 0).where(rest + size, rest)
    signed = (x < 0).where(-rest, rest)
    differs = (rest > 0) & ~(x < 0).equals(divisor < 0)
    return is_far.where(math.nan, differs.where(signed + divisor, signed))


def _may_divide_spare_lanes(n: NodeView) -> bool:
    """One divisor for all lanes is safe, and so is a static length that fills whole vectors."""
    if not DTYPES[n.x.dtype].is_integer or all(size == 1 for size in n.operand(1).shape):
        return False
    return not n.y.is_static


@workaround(
    op.Div,
    op.Mod,
    when=_may_divide_spare_lanes,
    seen_in=EVERY_BACKEND,
    fails="the lanes of a vector past the divisor's end divide by 0",
)
def division_spare_lanes(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Results:
    """For integers. The lanes of a vector that lie past a tensor's end read 0, or false.

    So the divisor's stand-in must be chosen in the division's own kernel. It depends on the
    dividend and on the operator, which leaves it nothing else to be shared with.
    """
    stand_in = x.apply("Max", 1 if b.node.op_type == "Div" else 2)
    return b.same_op(x, ((divisor < 0) | (divisor > 0)).where(divisor, stand_in))


def _may_compare_one_value(n: NodeView) -> bool:
    left, right = n.operands
    is_open = is_float(n) and not n.y.value.is_vouched
    return is_open and left.shape == right.shape and not (left.is_known or right.is_known)


@workaround(
    op.Equal,
    when=_may_compare_one_value,
    seen_in=EVERY_BACKEND,
    wrong="a NaN equals itself where both operands turn out to be one value",
)
def equal_to_itself(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    return ~left.apply("IsNaN") & left.equals(right)


def _foregone_result(n: NodeView) -> int | None:
    """Return what integers or flags give whatever their values, as in x / x and x * 0."""
    if is_float(n) or not n.y.is_static or math.prod(n.y.sizes) < 2:
        return None
    if not all(x.is_static for x in n.operands) or all(x.is_known for x in n.operands):
        return None
    if n.op_type in _ABSORBING:
        absorbing = _ABSORBING[n.op_type]
        singles = (x for x in n.operands if x.is_known and x.is_single)
        return absorbing if any(x.as_int() == absorbing for x in singles) else None
    sources = [x.before(*VIEWS) for x in n.operands]
    is_aligned = all(math.prod(x.sizes) == math.prod(n.y.sizes) for x in n.operands)
    return _WITH_ITSELF[n.op_type] if sources[0].is_copy_of(sources[1]) and is_aligned else None


@workaround(
    *(getattr(op, name) for name in (*_WITH_ITSELF, *_ABSORBING)),
    when=lambda n: _foregone_result(n) is not None,
    seen_in=IREE,
    wrong="a sum whose terms turn out to be one constant counts it once",
)
def foregone_integers(b: Builder, left: Tensor, right: Tensor, **attributes: Any) -> Tensor:
    return b.full(b.node.y.sizes, _foregone_result(b.node) or 0, b.node.y.dtype)


def _chooses_between_equals(n: NodeView) -> bool:
    first, second = n.operand(1), n.operand(2)
    are_equal = first.is_copy_of(second) or (
        first.is_known and second.is_known and np.array_equal(first.array(), second.array())
    )
    return are_equal and first.shape != n.y.shape


@workaround(
    op.Where,
    when=_chooses_between_equals,
    seen_in=EVERY_BACKEND,
    fails="a choice between a value and itself is not broadcast",
)
def where_of_equals(b: Builder, condition: Tensor, first: Tensor, second: Tensor) -> Tensor:
    return first.expand(condition.extents())


def _tests_size_for_zero(n: NodeView) -> bool:
    if n.x.dtype not in (T.INT64, T.INT32) or n.y.rank > 1 or not n.y.is_static:
        return False
    entries = [e for x in n.operands for e in n.builder.contents.vector(x.value) or ()]
    return 0 in entries and any(isinstance(entry, sizes.Expression) for entry in entries)


@workaround(
    op.Equal,
    when=_tests_size_for_zero,
    seen_in=EVERY_BACKEND,
    fails="a size that is compared with 0 cannot be 0",
)
def size_equals_zero(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    return ~(left < right) & ~(left > right)


@workaround(
    op.Mod,
    when=lambda n: is_float(n) and not _is_fmod(n),
    seen_in=TOSA,
    wrong="an infinite divisor gives NaN",
)
def tosa_infinite_divisor(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    """A finite number stays as it is, unless its sign is not the divisor's."""
    usual: Tensor = b.same_op(x, divisor)[0]
    is_beyond = (x.apply("Abs") < math.inf) & divisor.apply("Abs").equals(math.inf)
    return is_beyond.where((x * divisor < 0).where(divisor, x), usual)


def _is_rounded_soon(x: Tensor, steps: int = 5) -> bool:
    """Whether an error in its last place may become one of a whole number. Unseen uses may."""
    if not steps or len(x.value.uses) > _MOST_USERS:
        return True
    return any(
        user.op_type in ("Ceil", "Floor", "Round")
        or (user.op_type == "Cast" and DTYPES[user.y.dtype].is_integer)
        or (user.op_type in _PASSING_ON and _is_rounded_soon(user.y, steps - 1))
        for user in x.users
        if user is not None
    )


@workaround(
    op.Div,
    when=lambda n: n.x.dtype == T.FLOAT and not n.y.is_known and _is_rounded_soon(n.y),
    seen_in=TOSA,
    wrong="it multiplies by the reciprocal, so a whole quotient may round the other way",
)
def tosa_rounded_quotient(b: Builder, x: Tensor, divisor: Tensor) -> Tensor:
    """One step of Newton's method mends the last place, unless an operand is infinite or 0."""
    rough = x / divisor
    step = (x - rough * divisor) / divisor
    return (step.apply("Abs") < math.inf).where(rough + step, rough)


def _has_odd_slope(n: NodeView) -> bool:
    return not (n.x.is_static and n.operand(1).is_static and n.y.shape == n.x.shape)


FORMS = [
    form(op.Add, op.Sub, op.Mul, op.Div, promote=True),
    form(op.Mod, fmod=ANY, apart={"fmod-rounding": _is_fmod}, promote=True),
    form(op.Equal, op.Greater, op.GreaterOrEqual, op.Less, op.LessOrEqual, promote=True),
    form(op.And, op.Or, op.Xor, op.BitwiseAnd, op.BitwiseOr, op.BitwiseXor, promote=True),
    form(
        op.Max,
        op.Mean,
        op.Min,
        op.Sum,
        apart={"variadic-operands": lambda n: len(n.inputs) != 2},
        promote=True,
    ),
    form(op.Clip, min=ANY, max=ANY, promote=True),
    form(op.Where, typed_by=by_result, promote=True),
    form(op.PRelu, apart={"prelu-slope": _has_odd_slope}),
]
RULES = [
    stablehlo_remainder_sign,
    tosa_infinite_divisor,
    tosa_rounded_quotient,
    variadic_as_pairs,
    extremum_of_nan,
    clip_of_nan,
    prelu_as_where,
    fmod_of_magnitudes,
    division_of_sizes,
    mod_by_long_division,
    mod_by_quotient,
    division_spare_lanes,
    equal_to_itself,
    foregone_integers,
    where_of_equals,
    size_equals_zero,
]
