"""Operators on 8-bit tensors."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._ops.formulas.quantization import dequantize, integer_product, quantize
from onnx_importer._rewrite import Builder, NodeView, Tensor, ms
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition


@decomposition(ms.MatMulIntegerToFloat)
def matmul_integer_to_float(
    b: Builder,
    left: Tensor,
    right: Tensor,
    left_scale: Tensor,
    right_scale: Tensor,
    left_zero_point: Tensor | None,
    right_zero_point: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    sums = integer_product(b, left, right, left_zero_point, right_zero_point).cast(T.FLOAT)
    scale = left_scale.cast(T.FLOAT) * right_scale.cast(T.FLOAT)
    return (sums * scale).cast(left_scale.dtype).plus(bias)


@decomposition(ms.DynamicQuantizeMatMul)
def dynamic_quantize_matmul(
    b: Builder,
    real: Tensor,
    right: Tensor,
    right_scale: Tensor,
    right_zero_point: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    left, left_scale, left_zero_point = b.ops(3, "DynamicQuantizeLinear", real)
    sums = integer_product(b, left, right, left_zero_point, right_zero_point).cast(T.FLOAT)
    return (sums * (left_scale * right_scale)).plus(bias)


@decomposition(ms.QGemm)
def quantized_gemm(
    b: Builder,
    left: Tensor,
    left_scale: Tensor,
    left_zero_point: Tensor | None,
    right: Tensor,
    right_scale: Tensor,
    right_zero_point: Tensor | None,
    bias: Tensor | None,
    y_scale: Tensor | None,
    y_zero_point: Tensor | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left = left.transpose([1, 0]) if transA else left
    right = right.transpose([1, 0]) if transB else right
    sums = integer_product(b, left, right, left_zero_point, right_zero_point).plus(bias)
    real = sums.cast(T.FLOAT) * (left_scale * right_scale * alpha)
    if y_scale is None or y_zero_point is None:
        return real
    return quantize(real, y_scale, y_zero_point, y_zero_point.dtype)


@decomposition(ms.QLinearSoftmax)
def quantized_softmax(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None,
    *,
    axis: int = -1,
    opset: int = 13,
) -> Tensor:
    real = dequantize(x, x_scale, x_zero_point)
    if opset < 13:
        result = real.apply("Flatten", axis=axis).apply("Softmax", axis=1).reshape(x.extents())
    else:
        result = real.apply("Softmax", axis=axis)
    return quantize(result, y_scale, y_zero_point, x.dtype)


@decomposition(ms.QLinearWhere)
def quantized_where(
    b: Builder,
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor | None,
    z_scale: Tensor,
    z_zero_point: Tensor | None,
) -> Tensor:
    real_x, real_y = dequantize(x, x_scale, x_zero_point), dequantize(y, y_scale, y_zero_point)
    return quantize(condition.where(real_x, real_y), z_scale, z_zero_point, x.dtype)


@decomposition(ms.QLinearAdd, ms.QLinearMul)
def quantized_binary(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor | None,
    z_scale: Tensor,
    z_zero_point: Tensor | None,
) -> Tensor:
    real_x, real_y = dequantize(x, x_scale, x_zero_point), dequantize(y, y_scale, y_zero_point)
    result = real_x.apply(b.node.op_type.removeprefix("QLinear"), real_y)
    return quantize(result, z_scale, z_zero_point, x.dtype)


@decomposition(
    ms.QLinearAveragePool,
    ms.QLinearGlobalAveragePool,
    ms.QLinearLeakyRelu,
    ms.QLinearReduceMean,
    ms.QLinearSigmoid,
)
def quantized_unary(
    b: Builder,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor | None,
    y_scale: Tensor,
    y_zero_point: Tensor | None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Tensor:
    """Dequantize, apply the standard operator of that name, and quantize."""
    real, op_type = dequantize(x, x_scale, x_zero_point), b.node.op_type.removeprefix("QLinear")
    if channels_last:
        result = real.move_axis(-1, 1).apply(op_type, **attributes).move_axis(1, -1)
    else:
        result = real.apply(op_type, **attributes)
    return quantize(result, y_scale, y_zero_point, x.dtype)


@decomposition(ms.QLinearConv)
def channels_last_quantized_conv(
    b: Builder, x: Tensor, *operands: Tensor | None, channels_last: int = 0, **attributes: Any
) -> Tensor:
    result = b.op(
        "QLinearConv", x.move_axis(-1, 1) if channels_last else x, *operands, **attributes
    )
    return result.move_axis(1, -1) if channels_last else result


@decomposition(ms.NhwcMaxPool)
def channels_last_max_pool(b: Builder, x: Tensor, **attributes: Any) -> Tensor:
    return x.move_axis(-1, 1).apply("MaxPool", **attributes).move_axis(1, -1)


def _has_zero_points(n: NodeView) -> bool:
    return all(map(n.has, range(8 if n.op_type in ("QLinearAdd", "QLinearMul") else 5)))


FORMS = [
    form(ms.QLinearAdd, ms.QLinearMul, ms.QLinearSigmoid, where=_has_zero_points),
    form(ms.QLinearGlobalAveragePool, channels_last=[None, 0], where=_has_zero_points),
    form(ms.QLinearConcat, axis=ANY),
]
