"""Linear quantization, with scales and zero points that are ready to broadcast."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._rewrite import Builder, DeclinedError, Tensor

BYTE_RANGES: dict[int, tuple[int, int]] = {T.INT8: (-128, 127), T.UINT8: (0, 255)}


def quantize(value: Tensor, scale: Tensor, zero: Tensor | None, dtype: int) -> Tensor:
    """Quantize to an integer type."""
    bits, is_signed = DTYPES[dtype].bits, DTYPES[dtype].name.startswith("int")
    low = -(1 << bits - 1) if is_signed else 0
    steps = (value / scale).cast(T.FLOAT).apply("Round")
    shifted = steps if zero is None else steps + zero.cast(T.FLOAT)
    return shifted.clamp(low, low + (1 << bits) - 1).cast(T.INT32).cast(dtype)


def dequantize(value: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """Dequantize to float."""
    return centred(value, zero, T.FLOAT) * scale.cast(T.FLOAT)


def centred(value: Tensor, zero: Tensor | None, dtype: int) -> Tensor:
    return value.cast(dtype) if zero is None else value.cast(dtype) - zero.cast(dtype)


def by_row(parameter: Tensor) -> Tensor:
    """Return a scale or zero point of a matrix product's left side, shaped to broadcast."""
    return parameter.unsqueeze(1) if parameter.rank == 1 and not parameter.is_single else parameter


def integer_product(
    b: Builder, left: Tensor, right: Tensor, left_zero: Tensor | None, right_zero: Tensor | None
) -> Tensor:
    if not {left.dtype, right.dtype} <= set(BYTE_RANGES):
        raise DeclinedError("only 8-bit integers are multiplied")
    return b.op("MatMulInteger", left, right, left_zero, right_zero)
