"""Ranges, identity matrices and windows."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Operation
from onnx_importer._ops import functions, generators
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._targets.shared.element_types import UNSIGNED


def _has_doubtful_count(n: Operation) -> bool:
    if n.x.dtype not in (T.FLOAT, T.DOUBLE) or n.y.is_known:
        return False
    start, limit, delta = n.operands
    counts_up_to_size = start.is_known and delta.is_known and limit.value.producer is not None
    return n.x.dtype == T.DOUBLE or not counts_up_to_size


LIMITS = (
    Limit(
        id="range-of-floats",
        on=operators("Range"),
        effect=Effect.FAILS,
        why="the count cannot be negative, or come from doubles",
        when=_has_doubtful_count,
        fixes=[generators.by_counting],
    ),
    Limit(
        id="eye-like-forms",
        on=operators("EyeLike"),
        effect=Effect.FAILS,
        why="the sizes must be static, and the type signed",
        when=lambda n: not n.x.is_static or n.y.dtype in UNSIGNED,
        fixes=[generators.by_comparison],
    ),
    Limit(
        id="window-of-doubles",
        on=operators("BlackmanWindow HammingWindow HannWindow"),
        effect=Effect.FAILS,
        why="there is no cosine for doubles",
        when=lambda n: n.y.dtype == T.DOUBLE,
        fixes=[functions.function_body],
    ),
)
