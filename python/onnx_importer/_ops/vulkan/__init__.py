"""Vulkan's default target, whose kernels have only 32-bit numbers and little shared memory.

IREE emulates int64 and bytes, with some gaps. As only IREE reads this target's modules, these
rules may use its barrier.
"""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import VULKAN
from onnx_importer._infer.operators.broadcasting import ELEMENTWISE
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import TensorType, innermost
from onnx_importer._ops.arithmetic import exact_remainder
from onnx_importer._ops.byte_products import matmul_integer_as_matmul, qlinear_matmul_as_integers
from onnx_importer._ops.conv import conv_by_patches, conv_integer_as_conv, qlinear_conv_as_conv
from onnx_importer._ops.elementary import function_by_formula
from onnx_importer._ops.integer_emulation import shift_by_powers
from onnx_importer._ops.long_sums import summed_axes
from onnx_importer._ops.normalization import batch_norm_by_formula, mean_variance_norm
from onnx_importer._ops.reduction import log_sum_exp_shifted, reduce_as_sum
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._ops.softmax import softmax_by_reductions
from onnx_importer._ops.vulkan import bindings, int64
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.rules import Results, workaround

_FUSED = (*ELEMENTWISE.split(), "Abs", "Cast", "DequantizeLinear", "Exp", "Neg", "Transpose")
_UNARY = """Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh Elu Erf Floor Gelu
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Not PRelu QuantizeLinear Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu"""
_SEEN_THROUGH = (*_FUSED, *_UNARY.split(), *VIEWS)
_REDUCING = ("Arg", "Reduce")
_PLAIN_REDUCTIONS = ("L1", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")


@workaround(
    op.Mod,
    when=lambda n: n.x.dtype == T.FLOAT and not n.attr("fmod", 0),
    seen_in=VULKAN,
    wrong="the remainder of a large quotient is inexact",
)
def vulkan_remainder(b: Builder, x: Tensor, divisor: Tensor, **attributes: Any) -> Tensor:
    return exact_remainder(b, x, divisor, Tensor.opaque)


@workaround(
    op.Conv,
    when=lambda n: n.attr("group", 1) > 1 and n.operand(1).shape[1] == 1,
    seen_in=VULKAN,
    wrong="a depthwise convolution is miscompiled",
)
def vulkan_depthwise_conv(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return conv_by_patches.apply(b)


def _has_other_floats(n: NodeView) -> bool:
    dtypes = (innermost(x.type).dtype for x in (*n.operands, *n.results))
    floats = (dtype for dtype in dtypes if dtype and DTYPES[dtype].is_float)
    return n.op_type != "Shape" and any(dtype not in (T.FLOAT, T.BFLOAT16) for dtype in floats)


@workaround(
    when=_has_other_floats,
    seen_in=VULKAN,
    wrong="the default target misreads narrow floats, and computes doubles as floats",
)
def vulkan_other_floats(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    raise DeclinedError("for a chip that has them, turn this rule off and name the chip to IREE")


def _is_narrow(x: Tensor) -> bool:
    return isinstance(x.type, TensorType) and DTYPES[x.dtype].bits <= 16


def _is_widened(x: Tensor, steps: int = 6) -> bool:
    node = x.producer(*_SEEN_THROUGH) if steps and not x.value.is_opaque else None
    return node is not None and any(
        _is_narrow(item) or _is_widened(item, steps - 1) for item in node.operands
    )


@workaround(
    op.Conv,
    op.Gemm,
    op.MatMul,
    when=lambda n: any(map(_is_widened, n.operands[:2])),
    seen_in=VULKAN,
    wrong="a product that widens bytes as it reads them misses the last row",
)
def vulkan_product_of_bytes(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return b.same_op(*(x if x is None or not _is_widened(x) else x.opaque() for x in operands))


@workaround(
    op.Gather,
    op.GatherElements,
    op.GatherND,
    when=lambda n: not _is_narrow(n.x) and _is_widened(n.x),
    seen_in=VULKAN,
    wrong="IREE gathers the bytes before they are widened, and misreads them",
)
def vulkan_gather_of_bytes(b: Builder, x: Tensor, indices: Tensor, **attributes: Any) -> Results:
    return b.same_op(x.opaque(), indices)


@workaround(
    op.BitShift,
    when=lambda n: _is_narrow(n.x),
    seen_in=VULKAN,
    wrong="a narrow integer is shifted as a signed word",
)
def vulkan_narrow_shift(b: Builder, x: Tensor, amount: Tensor, **attributes: Any) -> Results:
    return shift_by_powers.apply(b)


@workaround(op.Acos, seen_in=VULKAN, wrong="the device's function is coarse, and never NaN")
def vulkan_arc_cosine(b: Builder, x: Tensor) -> Results:
    return function_by_formula.apply(b)


_BY_PLAIN_PRODUCT = {
    "ConvInteger": conv_integer_as_conv,
    "MatMulInteger": matmul_integer_as_matmul,
    "QLinearConv": qlinear_conv_as_conv,
    "QLinearMatMul": qlinear_matmul_as_integers,
}


@workaround(
    *(getattr(op, name) for name in _BY_PLAIN_PRODUCT),
    seen_in=VULKAN,
    wrong="a product of bytes misses the last row",
)
def vulkan_quantized_product(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    return _BY_PLAIN_PRODUCT[b.node.op_type].apply(b)


def _is_reduced(x: Tensor, steps: int = 2) -> bool:
    return any(
        user.op_type.startswith(_REDUCING)
        or (steps and user.op_type in _FUSED and _is_reduced(user.y, steps - 1))
        for user in filter(None, x.users)
    )


def _is_shared_with_reduction(n: NodeView) -> bool:
    readers = [user for user in n.y.users if user is None or user.op_type != "Shape"]
    return n.y.rank > 0 and not n.y.is_static and len(readers) > 1 and _is_reduced(n.y)


@workaround(
    *(getattr(op, name) for name in _FUSED),
    when=_is_shared_with_reduction,
    seen_in=VULKAN,
    fails="a reduction keeps an operand that has other users in shared memory",
)
def vulkan_shared_operand(b: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    result: Tensor = b.same_op(*operands)[0]
    return result.opaque()


def _follows_reduction(x: Tensor, steps: int = 6) -> bool:
    node = x.value.producer
    if node is None or x.value.is_opaque:
        return False
    if node.op_type.startswith(_REDUCING) or node.op_type.endswith(("Normalization", "Softmax")):
        return True
    fused = x.producer(*_SEEN_THROUGH) if steps else None
    return fused is not None and any(_follows_reduction(item, steps - 1) for item in fused.operands)


@workaround(
    op.Transpose,
    when=lambda n: _follows_reduction(n.x),
    seen_in=VULKAN,
    wrong="a reduction's kernel mixes up the axes of a result that it transposes",
)
def vulkan_transposed_rows(b: Builder, x: Tensor, **attributes: Any) -> Results:
    return b.same_op(x.opaque())


def _has_columns(n: NodeView) -> bool:
    """Tell whether an axis is left behind a reduced one."""
    if not (axes := summed_axes(n)):
        return False
    return any(n.x.shape[i] != 1 for i in range(min(axes), n.x.rank) if i not in axes)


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
    result: Tensor = b.same_op(*operands)[0]
    return result.opaque()


_BY_REDUCTIONS = {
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


def _is_padded_with_divided_size(y: Tensor) -> bool:
    """The size of a strided window's result is a quotient, which the copy's kernel repeats."""
    is_padded = any(u and (u.op_type == "Pad" or any(u.attr("pads", ()))) for u in y.users)
    sizes = (size for size in y.shape if not isinstance(size, int))
    return is_padded and any(size is None or size.origin is None for size in sizes)


def _cut_axis(n: NodeView) -> int | None:
    """Return the one static axis along which a Slice or a Split cuts, if it does nothing else."""
    if n.op_type == "Split":
        axis = n.x.axis(n.attr("axis", 0))
    elif n.has(3) and all(x.is_known and x.sizes == (1,) for x in n.operands[1:]):
        axis = n.x.axis(n.operand(3).as_int())
    else:
        return None
    return axis if all(isinstance(x.shape[axis], int) for x in (n.x, *n.results)) else None


@workaround(
    op.Slice,
    op.Split,
    when=lambda n: any(map(_is_padded_with_divided_size, n.results)) and _cut_axis(n) is not None,
    seen_in=VULKAN,
    fails="the kernel that pads a part divides its sizes in int64",
)
def vulkan_padded_part(b: Builder, x: Tensor, *bounds: Tensor | None, **attributes: Any) -> Results:
    axis = _cut_axis(b.node)
    assert axis is not None
    places = b.arange(x.size(axis)).reshape([-1 if i == axis else 1 for i in range(x.rank)])
    return [x.take(part.reshape([-1]), axis) for part in b.same_op(places, *bounds)]


RULES = [
    *int64.RULES,
    vulkan_other_floats,
    vulkan_remainder,
    vulkan_depthwise_conv,
    vulkan_product_of_bytes,
    vulkan_gather_of_bytes,
    vulkan_narrow_shift,
    vulkan_arc_cosine,
    vulkan_quantized_product,
    *bindings.RULES,
    vulkan_shared_operand,
    vulkan_transposed_rows,
    vulkan_reduced_columns,
    vulkan_normalized_columns,
    vulkan_padded_part,
]
