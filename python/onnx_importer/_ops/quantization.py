"""QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnx import TensorProto as T

from onnx_importer._builder import Builder, DeclinedError, Tensor
from onnx_importer._ops.decomposition import ANY_VALUE, Results, decomposition
from onnx_importer._ops.formulas.quantization import dequantize, quantize
from onnx_importer._tensors.dtypes import DTYPES

_BOTH = "QuantizeLinear DequantizeLinear"
# The result's type says the same.
_OUTPUT_DTYPE = {"output_dtype": ANY_VALUE}


class _Layout(NamedTuple):
    """The attributes that say which elements share a scale and a zero point."""

    axis: int = 1
    block_size: int = 0


@decomposition("DequantizeLinear", neutral=_OUTPUT_DTYPE)
def dequantize_by_arithmetic(
    b: Builder, x: Tensor, x_scale: Tensor, x_zero_point: Tensor | None, *, layout: _Layout
) -> Tensor:
    zero = None if x_zero_point is None else _spread(b, x_zero_point, x, layout, T.FLOAT)
    return dequantize(x, _spread(b, x_scale, x, layout, T.FLOAT), zero).cast(b.node.y.dtype)


@decomposition("QuantizeLinear", neutral=_OUTPUT_DTYPE)
def quantize_by_arithmetic(
    b: Builder,
    x: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor | None,
    *,
    layout: _Layout,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    target = DTYPES[b.node.y.dtype]
    if target.bits < 8:
        raise DeclinedError(f"no other operator gives {target.name}")
    precision = precision or y_scale.dtype
    precision = precision if precision in (T.FLOAT16, T.BFLOAT16) else T.FLOAT
    real, scale = x.cast(precision), _spread(b, y_scale, x, layout, precision)
    zero = None if y_zero_point is None else _spread(b, y_zero_point, x, layout, T.FLOAT)
    if target.is_integer:
        return quantize(real, scale, zero, target.code)
    return b.op("Cast", (real / scale).cast(T.FLOAT).plus(zero), to=target.code, saturate=saturate)


def _spread(b: Builder, parameter: Tensor, x: Tensor, layout: _Layout, dtype: int) -> Tensor:
    """Return a scale or zero point as that type, shaped to broadcast against the data."""
    parameter = parameter.cast(dtype)
    if parameter.is_single:
        return parameter.scalar()
    axis, block = x.axis(layout.axis), layout.block_size
    if not block:
        return parameter.along(axis, x.rank)
    sizes = parameter.extents()
    repeated = parameter.unsqueeze(axis + 1).expand([*sizes[: axis + 1], block, *sizes[axis + 1 :]])
    sizes[axis] = sizes[axis] * block
    joined = repeated.reshape(sizes)
    return joined if joined.shape[axis] == x.shape[axis] else joined.slice(axis, 0, x.extent(axis))


@decomposition(_BOTH)
def with_zero_point(b: Builder, x: Tensor, scale: Tensor, **attributes: Any) -> Results:
    quantized = b.node.y if b.node.op_type == "QuantizeLinear" else x
    return b.again(x, scale, b.full(scale.extents(), 0, quantized.dtype))


@decomposition(_BOTH)
def with_positive_axis(
    b: Builder, x: Tensor, *parameters: Tensor | None, axis: int, **attributes: Any
) -> Results:
    return b.again(x, *parameters, axis=x.axis(axis))


@decomposition("DynamicQuantizeLinear")
def quantize_to_own_range(b: Builder, x: Tensor) -> Results:
    """As in ONNX Runtime, data that is all zeros gets a scale of 1."""
    low = x.reduce("Min", range(x.rank), keep=False).apply("Min", 0)
    high = x.reduce("Max", range(x.rank), keep=False).apply("Max", 0)
    scale = high.equals(low).where(1, (high - low) / 255)
    zero = (-low / scale).clamp(0, 255).apply("Round")
    return [quantize(x, scale, zero, T.UINT8), scale, zero.cast(T.INT32).cast(T.UINT8)]
