"""QuantizeLinear and DequantizeLinear, whose lowerings know only plain 8-bit forms."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._legalize.rule import rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value
from onnx_importer._tensors.dtypes import DTYPES

_BYTES = (T.INT8, T.UINT8)


def quantize(value: Value, scale: Value, zero: Value, dtype: int) -> Value:
    """Quantize to an integer type, with parameters that are ready to broadcast."""
    bits, is_signed = DTYPES[dtype].bits, DTYPES[dtype].name.startswith("int")
    low = -(1 << bits - 1) if is_signed else 0
    steps = (value / scale).cast(T.FLOAT).apply("Round")
    shifted = steps + zero.cast(T.FLOAT) if zero else steps
    return shifted.clamp(low, low + (1 << bits) - 1).cast(T.INT32).cast(dtype)


def dequantize(value: Value, scale: Value, zero: Value) -> Value:
    """Dequantize to float, with parameters that are ready to broadcast."""
    centred = value.cast(T.FLOAT) - zero.cast(T.FLOAT) if zero else value.cast(T.FLOAT)
    return centred * scale.cast(T.FLOAT)


def _spread(n: Site, parameter: Value, dtype: int) -> Value:
    """Return a scale or zero point as that type, shaped to broadcast against the data."""
    if not parameter:
        return parameter
    is_nibbles = DTYPES[parameter.dtype].bits == 4
    if is_nibbles and parameter.known is not None:  # IREE compiles no inline 4-bit constant
        parameter = n.const(parameter.known, dtype)
    parameter = parameter.cast(dtype)
    axis, block = n.attr("axis", 1), n.attr("block_size", 0)
    if parameter.shape in ((), (1,)):
        return parameter.reshape([]) if parameter.rank else parameter
    if not block:
        return parameter.along(axis, n.x.rank)
    axis %= n.x.rank
    sizes = parameter.extents()
    repeated = parameter.unsqueeze(axis + 1).expand([*sizes[: axis + 1], block, *sizes[axis + 1 :]])
    sizes[axis] = sizes[axis] * block
    joined = repeated.reshape(sizes)
    return joined if sizes[axis] == n.x.shape[axis] else joined.slice(axis, 0, n.x.extent(axis))


def _is_plain(n: Site, quantized: Value, real: Value) -> bool:
    scale = n.input(1)
    return (
        quantized.dtype in _BYTES
        and real.dtype == scale.dtype == T.FLOAT
        and not n.attr("block_size", 0)
        and n.attr("precision", T.FLOAT) in (0, T.FLOAT)
        and scale.rank <= 1
    )


@rejects(
    "DequantizeLinear",
    "dequantize only whole 8-bit tensors or axes to float",
    lambda n: not _is_plain(n, n.x, n.y),
)
def _dequantize_by_arithmetic(n: Site) -> Value:
    scale, zero = (_spread(n, parameter, T.FLOAT) for parameter in n.operands(3)[1:])
    return dequantize(n.x, scale, zero).cast(n.y.dtype)


@rejects(
    "QuantizeLinear",
    "quantize only floats to whole 8-bit tensors or axes",
    lambda n: not _is_plain(n, n.y, n.x),
)
def _quantize_by_arithmetic(n: Site) -> Value:
    target = DTYPES[n.y.dtype]
    if target.bits < 8:
        raise CannotRewriteError  # nothing lowers that yields a 4-bit type
    precision = n.attr("precision", 0) or n.input(1).dtype
    precision = precision if precision in (T.FLOAT16, T.BFLOAT16) else T.FLOAT
    x, scale = n.x.cast(precision), _spread(n, n.input(1), precision)
    zero = _spread(n, n.input(2), T.FLOAT)
    if target.is_integer:
        return quantize(x, scale, zero, target.code)
    steps = (x / scale).cast(T.FLOAT)
    saturate = n.attr("saturate", 1)
    return n.op("Cast", steps + zero if zero else steps, to=target.code, saturate=saturate)


@rejects("QuantizeLinear DequantizeLinear", "need a zero point", lambda n: not n.input(2))
def _add_zero_point(n: Site) -> list[Value]:
    quantized, scale = (n.y if n.op_type == "QuantizeLinear" else n.x), n.input(1)
    return n.again([n.x, scale, n.full(scale.extents(), 0, quantized.dtype)])


@rejects(
    "QuantizeLinear DequantizeLinear",
    "need a positive axis",
    lambda n: n.attr("axis", 1) < 0 and n.input(1).shape not in ((), (1,)),
)
def _positive_axis(n: Site) -> list[Value]:
    return n.again(axis=n.attr("axis") % n.x.rank)
