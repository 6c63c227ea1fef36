"""Tensors that are known to have no element."""

from __future__ import annotations

from onnx_importer._builder import Operation
from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._ops import empty, linear_algebra
from onnx_importer._targets.limit import Effect, Limit, operators


def _meets_nothing(n: Operation) -> bool:
    if n.op_type == "Gather":
        return empty.is_empty(n.y) and n.operand(1).rank > 1
    if n.op_type == "Slice":
        return empty.is_empty(n.y) and n.y.is_static
    factors = n.operands[: 2 if "MatMul" in n.op_type or n.op_type == "Gemm" else 1]
    return any(map(empty.is_empty, (*factors, n.y)))


LIMITS = (
    Limit(
        id="sum-of-nothing",
        on=operators(f"Gather Gemm MatMul MatMulInteger Slice {' '.join(REDUCTIONS)}"),
        effect=Effect.FAILS,
        why="an operand cannot be empty",
        when=_meets_nothing,
        fixes=[linear_algebra.bias_apart, empty.over_nothing],
    ),
)
