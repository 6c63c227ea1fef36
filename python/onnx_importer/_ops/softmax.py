"""Softmax, LogSoftmax and Hardmax."""

from __future__ import annotations

from typing import Any

from onnx_importer._backends.targets import IREE
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ops.long_sums import LONG_SUM
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, needs_opset, workaround


@decomposition(op.Softmax, when=lambda n: DTYPES[n.x.dtype].bits == 16)
def softmax_without_temporary(b: Builder, data: Tensor, *, axis: int) -> Tensor:
    """Take the exponentials twice, so that nothing of the data's size need be kept between."""
    x = data.promoted()
    top = x.reduce("Max", [axis])
    total = (x - top).apply("Exp").reduce("Sum", [axis])
    return (1 / (top - x).apply("Exp") / total).cast(data.dtype)


@decomposition(op.LogSoftmax, op.Softmax)
def softmax_by_reductions(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    shifted = x.promoted() - x.promoted().reduce("Max", [axis])
    total = shifted.apply("Exp").reduce("Sum", [axis])
    is_log = b.node.op_type == "LogSoftmax"
    return (shifted - total.apply("Log") if is_log else shifted.apply("Exp") / total).cast(x.dtype)


@decomposition(op.Hardmax)
def hardmax_by_arg_max(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    places = b.arange(x.extent(axis)).along(axis, x.rank)
    return b.op("ArgMax", x, axis=x.axis(axis)).equals(places).cast(x.dtype)


def _has_many_dynamic_rows(n: NodeView) -> bool:
    axis = n.x.axis(n.attr("axis", -1))
    return sum(not isinstance(size, int) for i, size in enumerate(n.x.shape) if i != axis) > 2


@workaround(
    op.Hardmax,
    when=_has_many_dynamic_rows,
    seen_in=IREE,
    fails="a tile of three dynamic sizes is too large for the stack",
)
def hardmax_on_stack(b: Builder, x: Tensor, **attributes: Any) -> Results:
    return hardmax_by_arg_max.apply(b)


def _spans_axes(n: NodeView) -> bool:
    return n.x.axis(n.attr("axis", 1)) != n.x.rank - 1


_OLD_FORMS = [
    needs_opset(
        "hardmax-old-form",
        op.Hardmax,
        13,
        _spans_axes,
        wrong="the axes after the first are left out",
    ),
    needs_opset(
        "log-softmax-old-form",
        op.LogSoftmax,
        13,
        lambda n: not n.x.is_static,
        fails="the form before opset 13 needs static sizes",
    ),
]
FORMS = [
    # With dynamic sizes, IREE puts the exponentials of a promoted Softmax on the stack.
    form(op.Softmax, axis=ANY, apart=LONG_SUM, promote=lambda n: n.x.is_static),
    form(op.LogSoftmax, axis=ANY, apart=LONG_SUM, promote=True),
    form(op.Hardmax, axis=ANY, promote=True),
]
RULES = [
    *_OLD_FORMS,
    softmax_without_temporary,
    softmax_by_reductions,
    hardmax_by_arg_max,
    hardmax_on_stack,
]
