"""Tensors that are known to have no element."""

from __future__ import annotations

from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._ops import empty
from onnx_importer._targets.limit import Effect, Limit, operators

LIMITS = (
    Limit(
        id="sum-of-nothing",
        on=operators(f"MatMul MatMulInteger {' '.join(REDUCTIONS)}"),
        effect=Effect.FAILS,
        why="an operand cannot be empty",
        when=lambda n: empty.is_empty(n.x),
        fixes=[empty.over_nothing],
    ),
)
