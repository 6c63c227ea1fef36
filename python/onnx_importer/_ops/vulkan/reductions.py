"""Keeps the kernel of a reduction apart from the nodes that it cannot take in."""

from __future__ import annotations

from typing import Any

from onnx_importer._backends.targets import VULKAN
from onnx_importer._ops.long_sums import summed_axes
from onnx_importer._ops.normalization import batch_norm_by_formula, mean_variance_norm
from onnx_importer._ops.reduction import arg_by_two_reductions, log_sum_exp_shifted, reduce_as_sum
from onnx_importer._ops.softmax import softmax_by_reductions
from onnx_importer._ops.vulkan.fusion import POINTWISE, may_be_fused_with, stored
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.rules import Results, workaround

_REDUCING = ("Arg", "Reduce")
_PLAIN_REDUCTIONS = ("L1", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")


def _is_reduced(x: Tensor, steps: int = 3) -> bool:
    return any(
        user.op_type.startswith(_REDUCING)
        or (steps and user.op_type in (*POINTWISE, "Identity") and _is_reduced(user.y, steps - 1))
        for user in filter(None, x.users)
    )


def _is_shared_with_reduction(n: NodeView) -> bool:
    readers = [user for user in n.y.users if user is None or user.op_type != "Shape"]
    return n.y.rank > 0 and not n.y.is_static and len(readers) > 1 and _is_reduced(n.y)


@workaround(
    *POINTWISE,
    when=_is_shared_with_reduction,
    seen_in=VULKAN,
    fails="a reduction keeps an operand that has other users in shared memory",
)
def vulkan_shared_operand(b: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    return stored(b.same_op(*operands)[0])


def _reduces(n: NodeView) -> bool:
    return n.op_type.startswith(_REDUCING) or n.op_type.endswith(("Normalization", "Softmax"))


@workaround(
    op.Transpose,
    when=lambda n: may_be_fused_with(n, n.x, _reduces),
    seen_in=VULKAN,
    wrong="a reduction's kernel mixes up the axes of a result that it transposes",
)
def vulkan_transposed_rows(b: Builder, x: Tensor, **attributes: Any) -> Results:
    return b.same_op(stored(x))


def _has_columns(n: NodeView) -> bool:
    """Tell whether an axis is left behind a reduced one."""
    axes = summed_axes(n)
    later = range(min(axes, default=n.x.rank), n.x.rank)
    return any(n.x.shape[i] != 1 for i in later if i not in axes)


def _is_fused_on(y: Tensor) -> bool:
    return any(user and user.op_type != "Shape" for user in y.users)


_MIXES_AXES = "a kernel that reduces columns mixes up the axes where it broadcasts them again"


@workaround(
    *(getattr(op, f"Reduce{kind}") for kind in _PLAIN_REDUCTIONS),
    when=lambda n: _has_columns(n) and _is_fused_on(n.y),
    seen_in=VULKAN,
    wrong=_MIXES_AXES,
)
def vulkan_reduced_columns(b: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    return stored(b.same_op(*operands)[0])


_BY_REDUCTIONS = {
    "ArgMax": arg_by_two_reductions,
    "ArgMin": arg_by_two_reductions,
    "BatchNormalization": batch_norm_by_formula,
    "LogSoftmax": softmax_by_reductions,
    "MeanVarianceNormalization": mean_variance_norm,
    "ReduceL2": reduce_as_sum,
    "ReduceLogSum": reduce_as_sum,
    "ReduceLogSumExp": log_sum_exp_shifted,
    "Softmax": softmax_by_reductions,
}


def _normalizes_columns(n: NodeView) -> bool:
    is_given = n.op_type == "BatchNormalization" and not n.attr("training_mode", 0)
    return not is_given and _has_columns(n)


@workaround(
    *(getattr(op, name) for name in _BY_REDUCTIONS),
    when=_normalizes_columns,
    seen_in=VULKAN,
    wrong=_MIXES_AXES,
)
def vulkan_normalized_columns(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return _BY_REDUCTIONS[b.node.op_type].apply(b)


RULES = [
    vulkan_shared_operand,
    vulkan_transposed_rows,
    vulkan_reduced_columns,
    vulkan_normalized_columns,
]
