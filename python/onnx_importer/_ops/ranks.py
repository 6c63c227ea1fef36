"""Ranks that follow from run-time sizes. One is chosen, and the module checks it."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnx_importer._infer.trial import users_accept
from onnx_importer._ir.types import TensorType, is_ranked
from onnx_importer._ops.formulas.axes import is_zero
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, UnknownError, op
from onnx_importer._rewrite.rules import Results, canonicalization


def _squeezed(b: Builder, data: Tensor, rank: int) -> Tensor:
    """Without axes, the result's rank says whether the dynamic sizes are 1."""
    units = [axis for axis, size in enumerate(data.shape) if size == 1]
    dynamic = [axis for axis, size in enumerate(data.shape) if not isinstance(size, int)]
    further = data.rank - len(units) - rank
    if further not in (0, len(dynamic)):
        raise UnknownError("size", "which of its dynamic sizes are 1 is known only at run time")
    why = f"its result does not have the rank {rank} that the module was made for"
    for axis in dynamic:
        b.assert_equal(is_zero(b.as_tensor(data.extent(axis) - 1)), 1 if further else 0, why)
    return data.squeeze(*units, *(dynamic if further else ()))


def _has_declared_rank(n: NodeView) -> bool:
    if n.op_type == "Squeeze" and (n.has(1) or n.attr("axes") is not None):
        return False
    return is_ranked(n.y.type) and not n.operands[-1].is_static


@canonicalization(
    op.ConstantOfShape,
    op.Expand,
    op.Reshape,
    op.Squeeze,
    when=_has_declared_rank,
    unchecked="the result's rank follows from run-time sizes, and may not be the declared one",
)
def declared_rank(b: Builder, *operands: Tensor, **attributes: Any) -> Results:
    """For a shape whose length is dynamic, and a result whose rank is declared."""
    if b.node.op_type == "Squeeze":
        return _squeezed(b, operands[0], b.node.y.rank)
    *data, shape = operands
    rank, length = b.node.y.rank, b.as_tensor(shape.extent(0))
    if b.node.op_type == "Expand":  # whose shape may be shorter than its operand's
        missing = (data[0].rank - length).apply("Max", 0)
        shape, length = b.concat([b.full([missing], 1, shape.dtype), shape], 0), length + missing
    b.assert_equal(
        length, rank, f"its result does not have the rank {rank} that the model declares"
    )
    return b.same_op(*data, shape.take(np.arange(rank), 0))


def _has_open_rank(n: NodeView) -> bool:
    lacks_axes = not n.has(1) and n.attr("axes") is None
    is_open = lacks_axes and not is_ranked(n.y.type) and is_ranked(n.x.type)
    return is_open and n.builder.sweep.model.can_assert


@canonicalization(
    op.Squeeze,
    when=_has_open_rank,
    fails="without axes, the result's rank follows from run-time sizes",
)
def squeeze_open_rank(b: Builder, data: Tensor) -> Tensor:
    """The dynamic sizes stay, unless the result's users need them gone."""
    kept = tuple(size for size in data.shape if size != 1)
    for shape in (kept, tuple(size for size in kept if isinstance(size, int))):
        if users_accept(b.sweep, b.node.node, [TensorType(data.dtype, shape)]):
            return _squeezed(b, data, len(shape))
    raise DeclinedError("the use of its result does not tell which rank is meant")


RULES = [declared_rank, squeeze_open_rank]
