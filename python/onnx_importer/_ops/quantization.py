"""QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

from __future__ import annotations

from typing import Any, NamedTuple

from onnx import TensorProto as T

from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ops.formulas.quantization import BYTE_RANGES, dequantize, quantize
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, Parts, form
from onnx_importer._rewrite.rules import Results, decomposition

# The result's type says the same.
_OUTPUT_DTYPE = {"output_dtype": ANY}


class _Layout(NamedTuple):
    """The attributes that say which elements share a scale and a zero point."""

    axis: int = 1
    block_size: int = 0


@decomposition(op.DequantizeLinear, neutral=_OUTPUT_DTYPE)
def dequantize_by_arithmetic(
    b: Builder, x: Tensor, x_scale: Tensor, x_zero_point: Tensor | None, *, layout: _Layout
) -> Tensor:
    zero = _zero_point(b, x_zero_point, x, layout)
    return dequantize(x, _spread(b, x_scale, x, layout, T.FLOAT), zero).cast(b.node.y.dtype)


@decomposition(op.QuantizeLinear, neutral=_OUTPUT_DTYPE)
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
    precision = precision if precision in (T.FLOAT16, T.BFLOAT16) else T.FLOAT
    real, scale = x.cast(precision), _spread(b, y_scale, x, layout, precision)
    zero = _zero_point(b, y_zero_point, x, layout)
    if target.is_integer:
        return quantize(real, scale, zero, target.code)
    return b.op("Cast", (real / scale).cast(T.FLOAT).plus(zero), to=target.code, saturate=saturate)


def _zero_point(b: Builder, zero: Tensor | None, x: Tensor, layout: _Layout) -> Tensor | None:
    """That of a float8 is 0. IREE cannot evaluate constants that follow from a shared one."""
    if zero is None:
        return None
    is_idle = DTYPES[zero.dtype].is_float and zero.is_known and not zero.array().any()
    return None if is_idle and not zero.may_be_parameter else _spread(b, zero, x, layout, T.FLOAT)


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


def _is_plain(n: NodeView) -> bool:
    """Tell whether it goes between floats and bytes, with a scale for the tensor or for an axis."""
    dtypes = {x.dtype for x in (*n.operands, n.y)}
    is_whole = not n.attr("block_size", 0) and n.operand(1).rank <= 1
    return is_whole and dtypes <= {T.FLOAT, *BYTE_RANGES} and n.attr("precision", 0) in (0, T.FLOAT)


def _has_negative_axis(n: NodeView) -> bool:
    return n.attr("axis", 1) < 0 and not n.operand(1).is_single


@decomposition(op.DynamicQuantizeLinear)
def dynamic_quantize_by_arithmetic(b: Builder, x: Tensor) -> Results:
    """As in ONNX Runtime, data that is all zeros gets a scale of 1."""
    low = x.reduce("Min", range(x.rank), keep=False).apply("Min", 0)
    high = x.reduce("Max", range(x.rank), keep=False).apply("Max", 0)
    scale = high.equals(low).where(1, (high - low) / 255)
    zero = (-low / scale).clamp(0, 255).apply("Round")
    return [quantize(x, scale, zero, T.UINT8), scale, zero.cast(T.INT32).cast(T.UINT8)]


def _has_high_zero_points(n: NodeView) -> bool:
    if n.x.dtype != T.UINT8 or not n.has(2) or n.operand(1).is_single:
        return False
    return (zeros := n.operand(2).known) is None or bool((zeros > 127).any())


_PARTS: Parts = {
    "quantize-omitted-zero-point": lambda n: not n.has(2),
    "quantize-negative-axis": _has_negative_axis,
}
_QUANTIZE_PARTS: Parts = {
    "quantize-forms": lambda n: not _is_plain(n),
    "quantize-along-axis": lambda n: not n.operand(1).is_single,
}
_DEQUANTIZE_PARTS: Parts = {
    "dequantize-forms": lambda n: not _is_plain(n),
    "dequantize-unsigned-axis": _has_high_zero_points,
}
_LAYOUTS: dict[str, Any] = {"axis": ANY, "block_size": ANY, **_OUTPUT_DTYPE}


FORMS = [
    form(
        op.QuantizeLinear, precision=ANY, saturate=ANY, apart=_QUANTIZE_PARTS | _PARTS, **_LAYOUTS
    ),
    form(op.DequantizeLinear, apart=_DEQUANTIZE_PARTS | _PARTS, **_LAYOUTS),
    form(op.DynamicQuantizeLinear, name="dynamic-quantize-zeros"),
]
RULES = [
    dequantize_by_arithmetic,
    quantize_by_arithmetic,
    dynamic_quantize_by_arithmetic,
]
