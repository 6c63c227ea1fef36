"""The standard's quantized operators, other than convolutions."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Operation, Tensor
from onnx_importer._ops import linear_algebra, quantization
from onnx_importer._targets.limit import Effect, Limit, operators


def _is_plain(n: Operation, quantized: Tensor, real: Tensor) -> bool:
    scale = n.operand(1)
    return (
        quantized.dtype in (T.INT8, T.UINT8)
        and real.dtype == scale.dtype == T.FLOAT
        and not n.attr("block_size", 0)
        and n.attr("precision", T.FLOAT) in (0, T.FLOAT)
        and scale.rank <= 1
    )


def _is_batched_or_per_row(n: Operation) -> bool:
    is_per_tensor = all(n.operand(index).is_single for index in (1, 4, 6))
    return not is_per_tensor or n.x.rank != 2 or n.operand(3).rank != 2


LIMITS = (
    Limit(
        id="dequantize-forms",
        on=operators("DequantizeLinear"),
        effect=Effect.FAILS,
        why="only whole 8-bit tensors or axes are dequantized, and only to float",
        when=lambda n: not _is_plain(n, n.x, n.y),
        fixes=[quantization.dequantize_by_arithmetic],
    ),
    Limit(
        id="quantize-forms",
        on=operators("QuantizeLinear"),
        effect=Effect.FAILS,
        why="only floats are quantized, and only to whole 8-bit tensors or axes",
        when=lambda n: not _is_plain(n, n.y, n.x),
        fixes=[quantization.quantize_by_arithmetic],
    ),
    Limit(
        id="quantized-matmul-forms",
        on=operators("QLinearMatMul"),
        effect=Effect.WRONG_NUMBERS,
        why="batches and per-row scales are mishandled",
        when=_is_batched_or_per_row,
        fixes=[linear_algebra.quantized_product],
    ),
    Limit(
        id="dynamic-quantize-zeros",
        on=operators("DynamicQuantizeLinear"),
        effect=Effect.WRONG_NUMBERS,
        why="data that is all zeros gets a scale of 0",
        fixes=[quantization.quantize_to_own_range],
    ),
)
