"""Linear quantization, with scales and zero points that are ready to broadcast."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Tensor
from onnx_importer._tensors.dtypes import DTYPES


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


def integer_product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Tensor:
    """Multiply 8-bit matrices exactly. A vector of zero points is per row of a, or column of b."""
    left = centred(a, None if a_zero is None else by_row(a_zero), T.INT32)
    return left @ centred(b, b_zero, T.INT32)
