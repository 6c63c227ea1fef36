"""Tensors that are known to have no element."""

from __future__ import annotations

from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._ops import empty, linear_algebra
from onnx_importer._targets.limit import Effect, Limit, operators

LIMITS = (
    Limit(
        id="sum-of-nothing",
        on=operators(f"Gemm MatMul MatMulInteger {' '.join(REDUCTIONS)}"),
        effect=Effect.FAILS,
        why="an operand cannot be empty",
        when=lambda n: empty.is_empty(n.x) or empty.is_empty(n.y),
        fixes=[linear_algebra.bias_apart, empty.over_nothing],
    ),
)
