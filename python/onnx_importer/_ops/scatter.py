"""ScatterElements, ScatterND and TensorScatter, and NonZero, whose lowering scatters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND, IREE
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, needs_opset, workaround

_SCATTERS = (op.ScatterElements, op.ScatterND)
_MOST_FOLLOWED = 64
_MOST_ON_STACK = 2048  # elements, of 32 KiB


@decomposition(op.ScatterElements)
def scatter_elements_as_scatter_nd(
    b: Builder, data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = ""
) -> Tensor:
    extents = indices.extents()
    coordinates = [
        indices.cast(T.INT64)
        if i == data.axis(axis)
        else b.arange(extent).along(i, data.rank).expand(extents)
        for i, extent in enumerate(extents)
    ]
    points = b.concat([coordinate.reshape([-1, 1]) for coordinate in coordinates], 1)
    return b.op("ScatterND", data, points, updates.reshape([-1]), reduction=reduction or None)


@decomposition(op.ScatterND, when=lambda n: n.attr("reduction") == "mean")
def scatter_mean_by_counting(
    b: Builder, data: Tensor, indices: Tensor, updates: Tensor, **attributes: Any
) -> Tensor:
    def scatter_add(target: Tensor, values: Tensor) -> Tensor:
        result: Tensor = b.same_op(target, indices, values, reduction="add")[0]
        return result

    sums = scatter_add(data, updates)
    counts = scatter_add(*(b.full(item.extents(), 1, data.dtype) for item in (data, updates)))
    if DTYPES[data.dtype].is_float:
        return sums / counts
    return (sums - sums.apply("Mod", counts)) / counts


@decomposition(op.TensorScatter)
def tensor_scatter_as_gather(
    b: Builder,
    past_cache: Tensor,
    update: Tensor,
    write_indices: Tensor | None,
    *,
    axis: int,
    mode: str,
) -> Tensor:
    axis, length = past_cache.axis(axis), past_cache.extent(axis)
    source = b.arange(length).along(axis, past_cache.rank)
    if write_indices is not None:
        source -= write_indices.along(0, past_cache.rank)
    if mode == "circular":
        source = source.apply("Mod", length)
    inside = source.clamp(0, update.extent(axis) - 1)
    picked = b.op("GatherElements", update, inside.expand(past_cache.extents()), axis=axis)
    return source.equals(inside).where(picked, past_cache)


def _may_share_data(n: NodeView) -> bool:
    is_filled = n.x.producer("ConstantOfShape", "Expand") is not None
    is_shared = not n.x.is_static and (len(n.x.users) > 1 or is_filled)
    return is_shared or _is_read_again(n) or _is_read_into_concat(n)


def _is_read_into_concat(n: NodeView) -> bool:
    """For a node that works in place. IREE runs a kernel as late as the Concat that it feeds.

    So another reader of the operand may come after the node, which has changed it by then.
    """
    x = n.x.before("Cast", *VIEWS)
    pending, seen = [x], {n.node}
    while x.is_computed and pending and len(seen) < _MOST_FOLLOWED:
        for user in (u for u in pending.pop().users if u is not None and u.node not in seen):
            if user.op_type in ("Concat", "Pad"):
                return True
            seen.add(user.node)
            pending += user.results if user.op_type not in ("Shape", "Size") else ()
    return x.is_computed and bool(pending)


def _is_read_again(n: NodeView) -> bool:
    """All but a Loop's state may be one buffer for every iteration."""
    return n.is_nested and n.x.before(*VIEWS).source.value not in n.node.graph.inputs


@workaround(
    *_SCATTERS,
    when=_may_share_data,
    seen_in=EVERY_BACKEND,
    wrong="it writes into a buffer that another scatter, iteration or reader still needs",
)
def scatter_shared_data(
    b: Builder, data: Tensor, indices: Tensor, updates: Tensor, **attributes: Any
) -> Results:
    """The copy depends on all the operands."""
    never, total = _never_true(indices, updates)
    return b.same_op(never.where(total.cast(data.dtype), data), indices, updates)


def _is_padded_next(n: NodeView) -> bool:
    def pads(user: NodeView) -> bool:
        is_windowed = any(user.attr("pads", ())) or user.attr("auto_pad", "").startswith("SAME")
        return user.op_type == "Pad" or is_windowed

    is_small = n.y.is_static and math.prod(n.y.sizes) <= _MOST_ON_STACK
    return not is_small and any(map(pads, filter(None, n.y.users)))


@workaround(
    *_SCATTERS,
    when=_is_padded_next,
    seen_in=IREE,
    fails="a scatter that is fused with a padding works on the stack",
)
def scatter_before_padding(b: Builder, *operands: Tensor, **attributes: Any) -> Tensor:
    result: Tensor = b.same_op(*operands)[0]
    return result.gathered()


@workaround(
    op.NonZero,
    when=lambda n: not n.x.is_static,
    seen_in=EVERY_BACKEND,
    wrong="two searches in tensors of one dynamic size share a buffer",
)
def non_zero_shared_data(b: Builder, x: Tensor) -> Results:
    """The lowering scatters into zeros of the operand's size, which so depends on its values."""
    axis = next(i for i, size in enumerate(x.shape) if not isinstance(size, int))
    never, _ = _never_true(x.slice(axis, 0, 1))  # a GPU cannot sum the whole with its producer
    return b.same_op(x.slice(axis, 0, b.as_tensor(x.extent(axis)) - never.cast(T.INT64)))


@workaround(
    op.NonZero,
    when=lambda n: n.x.is_known and not n.x.may_be_parameter,
    seen_in=IREE,
    fails="the search in a constant never ends",
)
def non_zero_of_constant(b: Builder, x: Tensor) -> Tensor:
    return b.const(np.nonzero(np.atleast_1d(x.array())))


def _never_true(*tensors: Tensor) -> tuple[Tensor, Tensor]:
    """Return a test of the tensors' sum that fails but is not folded, and that sum."""
    first, *others = (
        x.cast(T.FLOAT).reduce("Sum", range(x.rank), keep=False).vouched() for x in tensors
    )
    total = sum(others, first)
    return total < total, total


_OLD_FORM = needs_opset(
    "scatter-old-form", op.Scatter, 11, wrong="a negative index is written out of bounds"
)
FORMS = [
    form(*_SCATTERS, axis=ANY, promote=True),
    form(*_SCATTERS, name="scatter-sum", axis=ANY, reduction=["add", "mul"], promote=True),
    form(op.ScatterND, name="scatter-extrema", reduction=["max", "min"], promote=True),
    form(op.ScatterElements, name="scatter-elements-extrema", axis=ANY, reduction=["max", "min"]),
    form(*_SCATTERS, name="scatter-mean", axis=ANY, reduction=["mean"]),
    form(op.NonZero, promote=True),
]
RULES = [
    _OLD_FORM,
    scatter_elements_as_scatter_nd,
    scatter_mean_by_counting,
    tensor_scatter_as_gather,
    scatter_shared_data,
    scatter_before_padding,
    non_zero_shared_data,
    non_zero_of_constant,
]
