"""The limits of torch-mlir's own conversion, which IREE's copy of it does not have."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Operation
from onnx_importer._ops import quantization
from onnx_importer._ops.microsoft import activations, block_quantized, normalization, quantized
from onnx_importer._proto.schemas import MICROSOFT
from onnx_importer._targets.limit import Effect, Limit, operators

_QUANTIZERS = operators("QuantizeLinear DequantizeLinear")


def _has_high_zero_points(n: Operation) -> bool:
    if n.x.dtype != T.UINT8 or not n.has(2) or n.operand(1).is_single:
        return False
    return (zeros := n.operand(2).known) is None or bool((zeros > 127).any())


LIMITS = (
    Limit(
        id="lowered-only-in-iree",
        on=operators("FastGelu MatMulIntegerToFloat MatMulNBits QuickGelu", MICROSOFT),
        effect=Effect.IREE_ONLY,
        why="torch-mlir has no lowering for {}",
        fixes=[
            activations.fast_gelu,
            activations.quick_gelu,
            block_quantized.matmul_n_bits,
            quantized.matmul_integer_to_float,
        ],
    ),
    Limit(
        id="quantize-omitted-zero-point",
        on=_QUANTIZERS,
        effect=Effect.FAILS,
        why="the zero point cannot be omitted",
        when=lambda n: not n.has(2),
        fixes=[quantization.with_zero_point],
    ),
    Limit(
        id="quantize-negative-axis",
        on=_QUANTIZERS,
        effect=Effect.FAILS,
        why="the axis cannot be negative",
        when=lambda n: n.attr("axis", 1) < 0 and not n.operand(1).is_single,
        fixes=[quantization.with_positive_axis],
    ),
    Limit(
        id="quantize-along-axis",
        on=operators("QuantizeLinear"),
        effect=Effect.FAILS,
        why="linalg takes only one scale",
        when=lambda n: not n.operand(1).is_single,
        fixes=[quantization.quantize_by_arithmetic],
    ),
    Limit(
        id="dequantize-unsigned-axis",
        on=operators("DequantizeLinear"),
        effect=Effect.WRONG_NUMBERS,
        why="linalg takes the zero points along an axis as signed",
        when=_has_high_zero_points,
        fixes=[quantization.dequantize_by_arithmetic],
    ),
    Limit(
        id="skip-rms-norm-results",
        on=operators("SkipSimplifiedLayerNormalization", MICROSOFT),
        effect=Effect.FAILS,
        why="there can be only one result",
        when=lambda n: len(n.outputs) > 1,
        fixes=[normalization.skip_rms_norm],
    ),
)
