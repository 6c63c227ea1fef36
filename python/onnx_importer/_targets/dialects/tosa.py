"""What goes wrong on the way to TOSA alone, or gives TOSA that its specification does not allow."""

from __future__ import annotations

from dataclasses import replace

from onnx import TensorProto as T

from onnx_importer._builder import Operation, Tensor
from onnx_importer._graph.types import innermost
from onnx_importer._ops import arithmetic, cast, elementary, precision, reduction, words
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._targets.shared.element_types import CAST_TO_WIDE_UNSIGNED, UNSIGNED
from onnx_importer._tensors.dtypes import DTYPES

_NARROW = (T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16)
_PASSING_ON = ("Add", "Clip", "Identity", "Max", "Min", "Sub", "Where")
_MOST_USERS = 4  # that are followed, which bounds the search


def _widens_unsigned(n: Operation) -> bool:
    source, result = DTYPES[n.x.dtype], DTYPES[n.y.dtype]
    return source.code in UNSIGNED and (result.is_float or result.bits > source.bits)


def _is_far_from_int64(n: Operation) -> bool:
    pair = (n.x.dtype, n.y.dtype)
    return T.INT64 in pair and any(DTYPES[x].is_float or x in _NARROW[1:] for x in pair)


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


def _has_dynamic_image(n: Operation) -> bool:
    """It asks for each size, so that a warning can name the sizes to fix."""
    return not all(n.x.size(axis) >= 0 for axis in range(2, n.x.rank))


LIMITS = (
    Limit(
        id="tosa-functions",
        on=operators("Acos Acosh Asin Atanh Cosh Sinh"),
        effect=Effect.FAILS,
        why="this function is lacking",
        fixes=[elementary.by_formula],
    ),
    Limit(
        id="tosa-unsigned-cast",
        on=operators("Cast CastLike"),
        effect=Effect.WRONG_NUMBERS,
        why="unsigned values are taken as signed",
        when=_widens_unsigned,
        fixes=[words.widen_unsigned],
    ),
    replace(
        CAST_TO_WIDE_UNSIGNED,
        id="tosa-wide-unsigned",
        why="nothing can make a uint16, uint32 or uint64",
        fixes=[cast.same_type],
    ),
    Limit(
        id="tosa-int64-cast",
        on=operators("Cast CastLike"),
        effect=Effect.FAILS,
        why="int64 converts only to and from int32",
        when=_is_far_from_int64,
        fixes=[words.cast_in_parts],
    ),
    Limit(
        id="tosa-int64-gather",
        on=operators("Gather GatherElements GatherND"),
        effect=Effect.FAILS,
        why="int64 cannot be gathered",
        when=lambda n: n.x.dtype == T.INT64 and not n.y.is_known,
        fixes=[words.gather_in_halves],
    ),
    Limit(
        id="tosa-int64-sum",
        on=operators("Add Mod Neg Sub"),
        effect=Effect.WRONG_NUMBERS,
        why="int64 is added in 32 bits",
        when=lambda n: n.x.dtype == T.INT64 and not n.y.is_known,
        fixes=[words.sum_by_reduction],
    ),
    Limit(
        id="tosa-narrow-integers",
        on=operators(
            """Abs Add Clip Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul ReduceMax
            ReduceMin Sub"""
        ),
        effect=Effect.FAILS,
        why="arithmetic needs 32 bits",
        when=lambda n: n.x.dtype in _NARROW,
        fixes=[precision.in_signed],
    ),
    Limit(
        id="tosa-shift",
        on=operators("BitShift"),
        effect=Effect.FAILS,
        why="unsigned shifts are lacking",
        fixes=[words.shift_by_powers],
    ),
    Limit(
        id="tosa-infinite-extreme",
        on=operators("ReduceMax ReduceMin"),
        effect=Effect.WRONG_NUMBERS,
        why="the search starts from a finite number",
        when=lambda n: DTYPES[n.x.dtype].is_float,
        fixes=[reduction.keeping_infinity],
        is_corrected_around=True,
    ),
    Limit(
        id="tosa-infinite-divisor",
        on=operators("Mod"),
        effect=Effect.WRONG_NUMBERS,
        why="an infinite divisor gives NaN",
        when=lambda n: DTYPES[n.x.dtype].is_float and not n.attr("fmod", 0),
        fixes=[arithmetic.remainder_of_infinity],
        is_corrected_around=True,
    ),
    Limit(
        id="tosa-rounded-quotient",
        on=operators("Div"),
        effect=Effect.WRONG_NUMBERS,
        why="it multiplies by the reciprocal, so a whole quotient or a tie may round the other way",
        when=lambda n: n.x.dtype == T.FLOAT and not n.y.is_known and _is_rounded_soon(n.y),
        fixes=[arithmetic.refined_quotient],
        is_corrected_around=True,
    ),
    Limit(
        id="tosa-prelu",
        on=operators("PRelu"),
        effect=Effect.FAILS,
        why="the lowering makes a double",
        fixes=[arithmetic.parametric_relu],
    ),
)

LAST = (
    Limit(
        id="tosa-dynamic-image",
        on=operators("AveragePool Conv ConvTranspose MaxPool"),
        effect=Effect.FAILS,
        why="an image must have static sizes",
        when=_has_dynamic_image,
    ),
    Limit(
        id="tosa-doubles",
        on=lambda operator, _: operator[1] != "Constant",
        effect=Effect.FAILS,
        why="TOSA has no doubles",
        when=lambda n: any(innermost(x.type).dtype == T.DOUBLE for x in (*n.operands, *n.results)),
    ),
)
