"""Linear quantization, with scales and zero points that are ready to broadcast."""

from __future__ import annotations

from itertools import pairwise

from onnx import TensorProto as T

from onnx_importer._builder import Tensor
from onnx_importer._tensors.dtypes import DTYPES

_RANGES: dict[int, tuple[int, int]] = {T.INT8: (-128, 127), T.UINT8: (0, 255)}
_EXACT_IN_FLOAT = 1 << 24
_MAX_RUNS = 64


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
    runs = exact_runs(a, b, a_zero, b_zero)
    dtype = T.FLOAT if runs else T.INT32
    left = centred(a, None if a_zero is None else by_row(a_zero), dtype)
    right = centred(b, b_zero, dtype)
    if len(runs) <= 1:
        return (left @ right).cast(T.INT32)
    axis = max(b.rank - 2, 0)
    sums = [(left.slice(-1, *run) @ right.slice(axis, *run)).cast(T.INT32) for run in runs]
    return sum(sums[1:], sums[0])


def exact_runs(
    a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None
) -> list[tuple[int, int]]:
    """Split the summed axis into runs whose sums a float holds exactly, or return none.

    A CPU multiplies floats several times as fast as wide integers.
    """
    depth = b.shape[max(b.rank - 2, 0)]
    if not isinstance(depth, int) or not depth or not {a.dtype, b.dtype} <= _RANGES.keys():
        return []
    count = -(-depth // (_EXACT_IN_FLOAT // (_magnitude(a, a_zero) * _magnitude(b, b_zero))))
    bounds = [depth * index // count for index in range(count + 1)] if count <= _MAX_RUNS else []
    return list(pairwise(bounds))


def _magnitude(value: Tensor, zero: Tensor | None) -> int:
    low, high = _RANGES[value.dtype]
    zeros = [0] if zero is None else zero.ints() if zero.known is not None else [low, high]
    return max(high - min(zeros, default=0), max(zeros, default=0) - low)
