"""Elementwise formulas that are wrong for some values."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto as T

from onnx_importer._builder import Operation, Tensor
from onnx_importer._graph import sizes
from onnx_importer._graph.nodes import Node, Value
from onnx_importer._ops import angles, arithmetic, cast, elementary, power, words
from onnx_importer._ops.concat import SCALARIZED
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._targets.shared.element_types import UNSIGNED
from onnx_importer._tensors.dtypes import DTYPES

_MAX_SIZES, _MAX_STEPS = 64, 200
_NARROW = (T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16)
_SMALL_ANGLE = 256  # up to which a sine is off by less than 1e-5


def _is_float(n: Operation) -> bool:
    return DTYPES[n.x.dtype].is_float


def _may_lose_nan(n: Operation) -> bool:
    if len(n.inputs) != 2 or not _is_float(n):
        return False
    known = n.x.known
    return known is None or bool(np.isnan(known.astype(float)).any())


def _is_doubtful_power(n: Operation) -> bool:
    """Squares, cubes and roots of floats are folded into other operators, and are right."""
    exponent = n.operand(1)
    is_plain = exponent.is_single and exponent.known in (0.5, 1, 2, 3)
    return not (_is_float(n) and is_plain and exponent.dtype == n.x.dtype)


def _may_shift_too_far(n: Operation) -> bool:
    amounts = n.operand(1).known
    return amounts is None or bool(((amounts < 0) | (amounts >= DTYPES[n.x.dtype].bits)).any())


def _divides_negative_sizes(n: Operation) -> bool:
    """Arithmetic on sizes is moved to scalars, whose division follows other rules."""
    if n.x.dtype not in (T.INT64, T.INT32) or n.attr("fmod", 0) or n.y.rank > 1:
        return False
    if not n.y.is_static or math.prod(n.y.sizes) > _MAX_SIZES or n.y.is_known:
        return False
    vectors = (n.builder.contents.vector(operand.value) or (None,) for operand in n.operands)
    doubtful = [e for v in vectors for e in v if e is None or not sizes.at_least(e, 0)]
    # A rewrite knows more than inference does, and divides with `//` only what is not negative.
    if n.op_type == "Div" and n.node.history and "fmod-rounding" not in n.node.history:
        return False
    return bool(doubtful) and _are_sizes(n.operands)


def _are_sizes(tensors: Sequence[Tensor]) -> bool:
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


def _narrows_sizes(n: Operation) -> bool:
    """Arithmetic on sizes is moved to scalars, which have one type for all integers."""
    if n.x.dtype not in (T.INT64, T.INT32) or n.y.dtype not in _NARROW or n.y.rank > 1:
        return False
    is_tested = all(user is not None and user.op_type in ("If", "Loop") for user in n.y.users)
    return n.y.is_static and not is_tested and _are_sizes([n.x])


def _may_divide_spare_lanes(n: Operation) -> bool:
    """One divisor for all lanes is safe, and so is a static length that fills whole vectors."""
    if not DTYPES[n.x.dtype].is_integer or all(size == 1 for size in n.operand(1).shape):
        return False
    return not n.y.is_static


def _may_compare_one_value(n: Operation) -> bool:
    left, right = n.operands
    is_open = _is_float(n) and not n.y.value.is_vouched
    return is_open and left.shape == right.shape and not (left.is_known or right.is_known)


def _may_be_large_angle(n: Operation) -> bool:
    if n.x.dtype == T.DOUBLE or n.y.value.is_vouched:
        return False
    return not angles.largest_magnitude(n.x) <= _SMALL_ANGLE


LIMITS = (
    Limit(
        id="shift-past-width",
        on=operators("BitShift"),
        effect=Effect.WRONG_NUMBERS,
        why="a shift by the type's width or more is undefined",
        when=_may_shift_too_far,
        fixes=[words.shift_within_width],
        is_corrected_around=True,
    ),
    Limit(
        id="division-of-sizes",
        on=operators("Div Mod"),
        effect=Effect.WRONG_NUMBERS,
        why="a negative size is divided with the wrong rounding",
        when=_divides_negative_sizes,
        fixes=[arithmetic.divide_magnitudes, arithmetic.remainder_twice],
        is_corrected_around=True,
    ),
    Limit(
        id="cast-of-sizes",
        on=operators("Cast CastLike"),
        effect=Effect.WRONG_NUMBERS,
        why="a size keeps its value in a bool or a narrow integer",
        when=_narrows_sizes,
        fixes=[cast.into_range_first],
        is_corrected_around=True,
    ),
    Limit(
        id="equal-to-itself",
        on=operators("Equal"),
        effect=Effect.WRONG_NUMBERS,
        why="a NaN equals itself where both operands turn out to be one value",
        when=_may_compare_one_value,
        fixes=[arithmetic.unless_nan],
    ),
    Limit(
        id="large-angle",
        on=operators("Cos Sin Tan"),
        effect=Effect.WRONG_NUMBERS,
        why="a large angle is reduced with too few digits of pi",
        when=_may_be_large_angle,
        fixes=[angles.with_turns_removed],
        is_corrected_around=True,
    ),
    Limit(
        id="extremum-of-nan",
        on=operators("Max Min"),
        effect=Effect.WRONG_NUMBERS,
        why="a NaN in the first operand is lost",
        when=_may_lose_nan,
        fixes=[arithmetic.keeping_nan],
    ),
    Limit(
        id="clip-of-nan",
        on=operators("Clip"),
        effect=Effect.WRONG_NUMBERS,
        why="a NaN is lost",
        when=_is_float,
        fixes=[arithmetic.clip_keeping_nan],
        is_corrected_around=True,
    ),
    Limit(
        id="negation-of-integers",
        on=operators("Neg"),
        effect=Effect.WRONG_NUMBERS,
        why="large integers are rounded",
        when=lambda n: n.x.dtype in (T.INT32, T.INT64),
        fixes=[arithmetic.subtract_from_zero],
    ),
    Limit(
        id="abs-of-unsigned",
        on=operators("Abs"),
        effect=Effect.WRONG_NUMBERS,
        why="unsigned values are taken as signed",
        when=lambda n: n.x.dtype in UNSIGNED,
        fixes=[arithmetic.as_it_is],
    ),
    Limit(
        id="asinh-cancels",
        on=operators("Asinh"),
        effect=Effect.WRONG_NUMBERS,
        why="the formula cancels for negative values",
        fixes=[elementary.asinh_of_magnitude],
    ),
    Limit(
        id="sign-of-nan",
        on=operators("Sign"),
        effect=Effect.WRONG_NUMBERS,
        why="a NaN is lost",
        when=_is_float,
        fixes=[arithmetic.sign_by_comparison],
    ),
    Limit(
        id="power-forms",
        on=operators("Pow"),
        effect=Effect.WRONG_NUMBERS,
        why="a negative base gives NaN, and whole results are missed",
        when=_is_doubtful_power,
        fixes=[power.power],
    ),
    Limit(
        id="fmod-rounding",
        on=operators("Mod"),
        effect=Effect.WRONG_NUMBERS,
        why="fmod rounds its quotient",
        when=lambda n: n.attr("fmod", 0) != 0,
        fixes=[arithmetic.truncated_remainder],
    ),
    Limit(
        id="remainder-of-doubles",
        on=operators("Mod"),
        effect=Effect.FAILS,
        why="there is no fmod for doubles",
        when=lambda n: n.x.dtype == T.DOUBLE and not n.attr("fmod", 0),
        fixes=[arithmetic.remainder_of_doubles],
    ),
    Limit(
        id="division-spare-lanes",
        on=operators("Div Mod"),
        effect=Effect.FAILS,
        why="the lanes of a vector past the divisor's end divide by 0",
        when=_may_divide_spare_lanes,
        fixes=[arithmetic.with_spare_lanes_safe],
        is_corrected_around=True,
    ),
)
