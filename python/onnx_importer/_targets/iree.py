"""IREE's own limits. The witness of each is right through torch-mlir's linalg pipeline."""

from __future__ import annotations

from onnx_importer._ops.microsoft import block_quantized
from onnx_importer._proto.schemas import MICROSOFT
from onnx_importer._targets.limit import Effect, Limit, operators

LIMITS = (
    Limit(
        id="matmul-n-bits-groups",
        on=operators("MatMulNBits", MICROSOFT),
        effect=Effect.FAILS,
        why="g_idx is lacking",
        when=lambda n: n.has(4),
        fixes=[block_quantized.matmul_n_bits],
    ),
)
