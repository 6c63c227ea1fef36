"""Reductions and cumulative sums."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

from onnx import TensorProto as T

from onnx_importer._builder import END, Builder, Operation, Tensor, product
from onnx_importer._graph.types import TensorType
from onnx_importer._ops.decomposition import ANY_VALUE, decomposition
from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._tensors.dtypes import DTYPES

_MAX_UNROLLED = 32


def reduced_axes(node: Operation) -> list[int]:
    """Return the axes of a reduction, from its operand or from the attribute that this once was."""
    axes = node.optional(1)
    given = node.attr("axes", ()) if axes is None else axes.ints()
    is_all = not given and not node.attr("noop_with_empty_axes", 0)
    return list(range(node.x.rank)) if is_all else sorted(set(map(node.x.axis, given)))


# What `reduced_axes` reads.
AXES = {"axes": ANY_VALUE, "noop_with_empty_axes": ANY_VALUE}


@decomposition("ReduceLogSumExp", neutral=AXES)
def shifted_log_sum_exp(b: Builder, data: Tensor, axes: Tensor | None, *, keepdims: int) -> Tensor:
    x, chosen = data.widened(), reduced_axes(b.node)
    top = x.reduce("Max", chosen)
    top = (top.apply("Abs") < math.inf).where(top, 0)
    result = (x - top).apply("Exp").reduce("Sum", chosen).apply("Log") + top
    return (result if keepdims else result.squeeze(*chosen)).cast(data.dtype)


@decomposition("Softmax")
def without_temporary(b: Builder, data: Tensor, *, axis: int) -> Tensor:
    """Take the exponentials twice, so that nothing of the data's size need be kept between."""
    x = data.widened()
    top = x.reduce("Max", [axis])
    total = (x - top).apply("Exp").reduce("Sum", [axis])
    return (1 / (top - x).apply("Exp") / total).cast(data.dtype)


@decomposition("ReduceMean", neutral=AXES)
def sum_then_divide(b: Builder, data: Tensor, axes: Tensor | None, *, keepdims: int) -> Tensor:
    chosen = reduced_axes(b.node)
    count = b.as_tensor(product([data.extent(axis) for axis in chosen]))
    return data.reduce("Sum", chosen, keep=bool(keepdims)) / count.cast(data.dtype)


@decomposition("ReduceProd", neutral=AXES)
def product_of_rows(b: Builder, data: Tensor, axes: Tensor | None, *, keepdims: int) -> Tensor:
    chosen = reduced_axes(b.node)
    kept = [axis for axis in range(data.rank) if axis not in chosen]
    counts = [product([data.extent(axis) for axis in group]) for group in (chosen, kept)]
    rows = data.transpose([*chosen, *kept]).reshape(counts)
    if isinstance(count := counts[0], int) and 0 < count <= _MAX_UNROLLED:
        result = reduce(operator.mul, (rows.take(index, 0) for index in range(count)))
    else:
        ones = b.full(counts[1:], 1, data.dtype)
        state = TensorType(data.dtype, rows.shape[1:])
        (result,) = counted_loop(b, count, [ones], [state], lambda i, s: [s[0] * rows.take(i, 0)])
    sizes = enumerate(data.extents())
    return result.reshape([1 if i in chosen else n for i, n in sizes if keepdims or i in kept])


@decomposition("CumSum")
def shift_then_sum(b: Builder, x: Tensor, axis: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    """An exclusive sum is the inclusive one of the elements before. Subtracting would cancel."""
    along = x.axis(axis.as_int())
    source = b.arange(x.extent(along)) + (1 if reverse else -1)
    inside = source.clamp(0, x.extent(along) - 1)
    shifted = source.equals(inside).along(along, x.rank).where(x.take(inside, along), 0)
    result: Tensor = b.again(shifted, axis, exclusive=None)[0]
    return result


@decomposition("ArgMax ArgMin")
def by_two_reductions(
    b: Builder, x: Tensor, *, axis: int, keepdims: int, select_last_index: int
) -> Tensor:
    """Find the extreme value, and then its place. A NaN counts as that value."""
    x = x.cast(T.INT32) if x.dtype == T.INT16 else x
    is_best = x.equals(x.reduce(b.node.op_type.removeprefix("Arg"), [axis]))
    is_best = is_best | x.apply("IsNaN") if DTYPES[x.dtype].is_float else is_best
    places = is_best.where(
        b.arange(x.extent(axis)).along(axis, x.rank), 0 if select_last_index else END
    )
    return places.reduce("Max" if select_last_index else "Min", [axis], keep=bool(keepdims))


@decomposition("Multinomial", neutral={"dtype": (T.INT32, T.INT64)})
def by_gumbel_noise(
    b: Builder, logits: Tensor, *, sample_size: int, seed: float | None = None
) -> Tensor:
    scores = logits.cast(T.FLOAT).unsqueeze(1)
    spread = scores.expand([logits.extent(0), sample_size, logits.extent(1)])
    uniform = spread.apply("RandomUniformLike", seed=seed).clamp(1e-12, 1 - 1e-7)
    noisy = scores - (-uniform.apply("Log")).apply("Log")
    return noisy.apply("ArgMax", axis=2, keepdims=0).cast(b.node.y.dtype)


@decomposition("ReduceMax ReduceMin", since=18)
def keeping_infinity(b: Builder, data: Tensor, axes: Tensor | None, **attributes: Any) -> Tensor:
    """The maximum of nothing but minus infinity is that, and likewise the minimum."""
    sign = -1 if b.node.op_type == "ReduceMax" else 1
    is_infinite = data.equals(sign * math.inf).cast(T.INT32)
    # Signed so that the same reduction gives 0 if any element is another number.
    are_all: Tensor = b.again(is_infinite * sign, axes)[0]
    return are_all.equals(0).where(b.again(data, axes)[0], sign * math.inf)
