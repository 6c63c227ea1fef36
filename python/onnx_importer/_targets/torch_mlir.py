"""The limits of torch-mlir's own conversion, which IREE's copy of it does not have."""

from __future__ import annotations

from onnx_importer._ops.microsoft import activations, matmul_n_bits, quantized
from onnx_importer._proto.schemas import MICROSOFT
from onnx_importer._targets.limit import Effect, Limit, operators

LIMITS = (
    Limit(
        id="lowered-only-in-iree",
        on=operators("FastGelu MatMulIntegerToFloat MatMulNBits QuickGelu", MICROSOFT),
        effect=Effect.IREE_ONLY,
        why="torch-mlir has no lowering for {}",
        fixes=[
            activations.fast_gelu,
            activations.quick_gelu,
            matmul_n_bits.unpack_weights,
            quantized.matmul_integer_to_float,
        ],
    ),
)
