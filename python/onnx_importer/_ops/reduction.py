"""Reductions, cumulative sums and products, and losses."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import IREE, TOSA
from onnx_importer._infer.operators.broadcasting import ELEMENTWISE
from onnx_importer._infer.vectors import product as size_product
from onnx_importer._ir.operands import REDUCTIONS
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import TensorType
from onnx_importer._ops.formulas.axes import has_run_time_axes, named_axes, without_axes
from onnx_importer._ops.long_sums import AXES, HALF_SUM, LONG_SUM, MOST_TERMS, reduced_axes
from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import (
    END,
    Builder,
    Extent,
    NodeView,
    Tensor,
    is_number,
    op,
    product,
)
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, workaround
from onnx_importer._rewrite.view import is_float, is_integer

_SIGNED_RANGES: dict[int, tuple[int, int]] = {
    T.BOOL: (0, 1),
    T.INT8: (-128, 127),
    T.INT16: (-32768, 32767),
}

_MAX_UNROLLED = 32
_MOST_INT32 = 2**31 - 1
_WARP = 32


def _total(b: Builder, terms: Tensor, keep: bool) -> Tensor:
    """The sum is short if the node's own is known to be."""
    total = terms.reduce("Sum", reduced_axes(b.node), keep)
    return total.vouched() if b.node.y.value.is_vouched and total is not terms else total


@decomposition(op.ReduceLogSumExp, neutral=AXES)
def log_sum_exp_shifted(b: Builder, data: Tensor, axes: Tensor | None, *, keepdims: int) -> Tensor:
    x, chosen = data.promoted(), reduced_axes(b.node)
    top = x.reduce("Max", chosen)
    top = (top.apply("Abs") < math.inf).where(top, 0)
    result = _total(b, (x - top).apply("Exp"), keep=True).apply("Log") + top
    return (result if keepdims else result.squeeze(*chosen)).cast(data.dtype)


@decomposition(op.ReduceMean, when=is_integer, neutral=AXES)
def mean_as_sum(b: Builder, data: Tensor, axes: Tensor | None, *, keepdims: int) -> Tensor:
    chosen = reduced_axes(b.node)
    count = b.as_tensor(product([data.extent(axis) for axis in chosen]))
    wide = data if data.dtype == T.UINT64 else data.cast(T.INT64)
    total = wide.reduce("Sum", chosen, keep=bool(keepdims))
    return (total / count.apply("Max", 1).cast(wide.dtype)).cast(data.dtype)


@decomposition(op.ReduceL1, op.ReduceL2, op.ReduceLogSum, op.ReduceSumSquare, neutral=AXES)
def reduce_as_sum(b: Builder, data: Tensor, axes: Tensor | None, *, keepdims: int) -> Tensor:
    last = {"ReduceL2": "Sqrt", "ReduceLogSum": "Log"}.get(kind := b.node.op_type)
    x = data.promoted() if last or is_float(b.node) else data
    terms = x if last == "Log" else x.apply("Abs") if kind == "ReduceL1" else x * x
    total = _total(b, terms, keep=bool(keepdims))
    return (total.apply(last) if last else total).cast(data.dtype)


@decomposition(op.ReduceProd, neutral=AXES)
def reduce_prod_by_rows(b: Builder, data: Tensor, axes: Tensor | None, *, keepdims: int) -> Tensor:
    chosen = reduced_axes(b.node)
    kept = [axis for axis in range(data.rank) if axis not in chosen]
    counts = [product([data.extent(axis) for axis in group]) for group in (chosen, kept)]
    rows = (
        (data.promoted() if is_float(b.node) else data).transpose([*chosen, *kept]).reshape(counts)
    )
    if isinstance(count := counts[0], int) and 0 < count <= _MAX_UNROLLED:
        result = reduce(operator.mul, (rows.take(index, 0) for index in range(count)))
    else:
        ones = b.full(counts[1:], 1, rows.dtype)
        state = TensorType(rows.dtype, rows.shape[1:])
        (result,) = counted_loop(b, count, [ones], [state], lambda i, s: [s[0] * rows.take(i, 0)])
    sizes = enumerate(data.extents())
    shape = [1 if i in chosen else n for i, n in sizes if keepdims or i in kept]
    return result.reshape(shape).cast(data.dtype)


def _is_exclusive(n: NodeView) -> bool:
    return bool(n.attr("exclusive", 0))


@decomposition(op.CumSum, when=_is_exclusive)
def cum_sum_of_shifted(
    b: Builder, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int
) -> Tensor:
    """An exclusive sum is the inclusive one of the elements before. Subtracting would cancel."""
    along = x.axis(axis.as_int())
    source = b.arange(x.extent(along)) + (1 if reverse else -1)
    inside = source.clamp(0, x.extent(along) - 1)
    shifted = source.equals(inside).along(along, x.rank).where(x.take(inside, along), 0)
    result: Tensor = b.same_op(shifted, axis, exclusive=None)[0]
    return result


@decomposition(op.ArgMax, op.ArgMin)
def arg_by_two_reductions(
    b: Builder, x: Tensor, *, axis: int, keepdims: int, select_last_index: int
) -> Tensor:
    """Find the extreme value, and then its place. A NaN counts as that value."""
    x = x.cast(T.INT32) if x.dtype in (T.INT16, T.UINT16) else x
    is_best = x.equals(x.reduce(b.node.op_type.removeprefix("Arg"), [axis]))
    is_best = is_best | x.apply("IsNaN") if DTYPES[x.dtype].is_float else is_best
    # int32 holds the places along any but a huge axis: see reduction_of_widened.
    size = x.extent(axis)
    if isinstance(size, Tensor) and b.sweep.model.can_assert:
        b.assert_equal(size // (_MOST_INT32 + 1), 0, "its axis has 2^31 elements or more")
    is_huge = isinstance(size, int) and size > _MOST_INT32
    numbers = b.arange(size).cast(T.INT64 if is_huge else T.INT32).along(axis, x.rank)
    places = is_best.where(numbers, 0 if select_last_index else END if is_huge else _MOST_INT32)
    kind = "Max" if select_last_index else "Min"
    return places.reduce(kind, [axis], keep=bool(keepdims)).cast(T.INT64)


def _full_sources(x: Tensor, steps: int = 6) -> list[Tensor]:
    """Return the tensors of x's own size that a kernel reads in order to compute it."""
    node = x.producer(*ELEMENTWISE.split(), *VIEWS, "Abs", "Cast", "Neg", "Not") if steps else None
    if node is None:
        return [x]
    if node.op_type == "Cast" and DTYPES[node.x.dtype].bits < 64 and node.x.dtype != T.BOOL:
        return [node.x]
    count = size_product(x.shape)
    same = (item for item in node.operands if size_product(item.shape) == count)
    full = [node.x] if node.op_type in VIEWS else same
    return [source for item in full for source in _full_sources(item, steps - 1)]


def _reduces_widened_rows(n: NodeView) -> bool:
    if n.x.dtype != T.INT64 or not n.x.is_computed or has_run_time_axes(n):
        return False
    inner = next((axis for axis in reversed(range(n.x.rank)) if n.x.shape[axis] != 1), None)
    if inner is None or inner not in reduced_axes(n):
        return False
    if isinstance(size := n.x.shape[inner], int) and (size % _WARP or not size):
        return False
    widths = [DTYPES[source.dtype].bits for source in _full_sources(n.x)]
    return bool(widths) and max(widths) < 64


@workaround(
    op.ReduceMax,
    op.ReduceMin,
    op.ReduceSum,
    when=_reduces_widened_rows,
    seen_in=IREE,
    fails="for cuda, a kernel that reads 32 bits or fewer cannot reduce them in 64",
)
def reduction_of_widened(
    b: Builder, data: Tensor, *axes: Tensor | None, **attributes: Any
) -> Tensor:
    """A Concat gives the operand a buffer of its own. What it appends changes no result."""
    axis = max(axis for axis in range(data.rank) if data.shape[axis] != 1)
    neutral = {"ReduceMax": -END - 1, "ReduceMin": END, "ReduceSum": 0}[b.node.op_type]
    extents = [1 if place == axis else size for place, size in enumerate(data.extents())]
    longer = b.concat([data, b.full(extents, neutral, data.dtype)], axis)
    result: Tensor = b.same_op(longer, *axes)[0]
    return result


@workaround(
    op.ReduceMax,
    op.ReduceMin,
    when=is_float,
    seen_in=TOSA,
    wrong="the search starts from a finite number",
    since=18,
)
def tosa_infinite_extreme(
    b: Builder, data: Tensor, axes: Tensor | None, **attributes: Any
) -> Tensor:
    """The maximum of nothing but minus infinity is that, and likewise the minimum."""
    sign = -1 if b.node.op_type == "ReduceMax" else 1
    is_infinite = data.equals(sign * math.inf).cast(T.INT32)
    # Signed so that the same reduction gives 0 if any element is another number.
    are_all: Tensor = b.same_op(is_infinite * sign, axes)[0]
    return are_all.equals(0).where(b.same_op(data, axes)[0], sign * math.inf)


@decomposition(op.CumSum, op.CumProd, when=has_run_time_axes)
def accumulate_each_axis(b: Builder, x: Tensor, axis: Tensor, **attributes: Any) -> Results:
    """Compute the result for each axis, and pick one at run time."""
    given, chosen = axis.scalar().apply("Mod", x.rank), b.same_op(x, axis.like(0))[0]
    for option in range(1, x.rank):
        chosen = given.equals(option).where(b.same_op(x, axis.like(option))[0], chosen)
    return [chosen]


@decomposition(*REDUCTIONS, when=has_run_time_axes, since=18)
def reduce_split_axes(
    b: Builder, data: Tensor, axes: Tensor, *, keepdims: int, **attributes: Any
) -> Tensor:
    """Split each size into (1, size) if it is named, else (size, 1), and reduce the second."""
    named, shape = named_axes(b, axes, data.rank), data.apply("Shape")
    is_named = named.reduce("Sum", [1], keep=False) > 0
    if not axes.is_static and not attributes.get("noop_with_empty_axes"):
        is_named = is_named | (axes.apply("Size") < 1)
    kept = is_named.where(1, shape)
    if 0 in data.shape:  # then each element of the result, if it has any, is the neutral one
        result = b.op("Expand", b.same_op(data.like([]), [0], keepdims=0)[0], kept)
    else:
        pairs = b.concat([kept.unsqueeze(1), is_named.where(shape, 1).unsqueeze(1)], 1)
        split = b.op("Reshape", data, pairs.reshape([2 * data.rank]), allowzero=1)
        result = b.same_op(split, list(range(1, split.rank, 2)), keepdims=0)[0]
        if data.is_static and math.prod(data.sizes) <= MOST_TERMS:
            result.vouched()
    return result if keepdims else without_axes(b, result, named)


@decomposition(op.CumProd)
def cum_prod_by_doubling(
    b: Builder, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int
) -> Tensor:
    """Double the span of each product in every step."""
    along = axis.as_int()
    size = x.extent(along)

    def shifted(value: Tensor, distance: Extent) -> Tensor:
        source = b.arange(size) + (distance if reverse else -distance)
        inside = source.clamp(0, size - 1)
        return source.equals(inside).along(along, x.rank).where(value.take(inside, along), 1)

    result = shifted(x, 1) if exclusive and not is_number(size, 0) else x
    if isinstance(size, Tensor):
        distances = b.const([1 << step for step in range(62)])
        steps = (distances < size).cast(T.INT64).reduce("Sum", [0], keep=False)
        return counted_loop(
            b, steps, [result], [x.type], lambda i, s: [s[0] * shifted(s[0], distances.take(i, 0))]
        )[0]
    for step in range(math.ceil(math.log2(max(size, 1)))):
        result *= shifted(result, 1 << step)
    return result


def _may_be_promoted(n: NodeView) -> bool:
    """The extreme of nothing is the end of its type's range, which must be cast back."""
    return n.op_type not in ("ReduceMax", "ReduceMin") or n.x.dtype not in _SIGNED_RANGES


@decomposition(op.ReduceMax, op.ReduceMin, when=lambda n: not _may_be_promoted(n))
def extreme_in_int32(b: Builder, data: Tensor, axes: Tensor | None, **attributes: Any) -> Tensor:
    extreme: Tensor = b.same_op(data.cast(T.INT32), axes)[0]
    return extreme.clamp(*_SIGNED_RANGES[data.dtype]).cast(data.dtype)


_REDUCING: dict[str, Any] = {**AXES, "keepdims": ANY, "promote": _may_be_promoted}
_RUN_TIME_AXES = {"run-time-axes": has_run_time_axes}
_SUMS = (op.ReduceL1, op.ReduceL2, op.ReduceLogSum, op.ReduceMean, op.ReduceSum, op.ReduceSumSquare)
FORMS = [
    form(*_SUMS, apart=_RUN_TIME_AXES | LONG_SUM, **_REDUCING),
    form(op.ReduceMax, op.ReduceMin, op.ReduceProd, apart=_RUN_TIME_AXES, **_REDUCING),
    form(op.ReduceLogSumExp, name="log-sum-exp-overflow", **_REDUCING),
    form(op.ArgMax, op.ArgMin, axis=ANY, keepdims=ANY, select_last_index=ANY, promote=True),
    form(
        op.CumSum,
        exclusive=ANY,
        reverse=ANY,
        apart=_RUN_TIME_AXES | HALF_SUM | {"cumsum-exclusive": _is_exclusive},
        promote=True,
    ),
    form(
        op.NegativeLogLikelihoodLoss,
        op.SoftmaxCrossEntropyLoss,
        ignore_index=ANY,
        reduction=["none", "sum", "mean"],
        promote=True,
        apart=LONG_SUM
        | {
            "loss-rank": lambda n: n.x.rank != 2,
            "loss-weights": lambda n: n.has(2) and n.attr("reduction", "mean") == "mean",
        },
    ),
]
RULES = [
    reduce_split_axes,
    accumulate_each_axis,
    log_sum_exp_shifted,
    mean_as_sum,
    reduce_as_sum,
    reduce_prod_by_rows,
    cum_sum_of_shifted,
    arg_by_two_reductions,
    tosa_infinite_extreme,
    cum_prod_by_doubling,
    extreme_in_int32,
    reduction_of_widened,
]
