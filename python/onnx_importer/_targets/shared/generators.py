"""Ranges, identity matrices and windows."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Operation, Tensor
from onnx_importer._graph import sizes
from onnx_importer._graph.types import Dim
from onnx_importer._ops import functions, generators
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._targets.shared.element_types import UNSIGNED
from onnx_importer._tensors.dtypes import DTYPES


def _has_doubtful_count(n: Operation) -> bool:
    """The lowering's count is ONNX Runtime's where no step of it rounds."""
    if n.x.dtype not in (T.FLOAT, T.DOUBLE):
        return False
    start, limit, delta = (operand.known for operand in n.operands)
    if start is None or delta is None or start % 1 or delta % 1:
        return True
    if limit is not None:
        return bool(limit % 1) or n.y.shape == (0,)
    cast = n.operand(1).made_by("Cast")
    size = None if cast is None else _entry(cast.x, n)
    counts_up_to_size = size is not None and sizes.at_least(size, 0) and start == 0 < delta
    return n.x.dtype == T.DOUBLE or not counts_up_to_size


def _entry(x: Tensor, n: Operation) -> Dim:
    return (n.builder.contents.vector(x.value) or (None,))[0]


def _may_run_backwards(n: Operation) -> bool:
    if not DTYPES[n.x.dtype].is_integer or n.y.value.is_vouched:
        return False
    start, limit, delta = (_entry(operand, n) for operand in n.operands)
    if start is None or limit is None or not isinstance(delta, int):
        return True
    return not (sizes.at_least(limit, start) if delta > 0 else sizes.at_least(start, limit))


LIMITS = (
    Limit(
        id="range-of-floats",
        on=operators("Range"),
        effect=Effect.FAILS,
        why="the count is rounded otherwise, and cannot be negative or come from doubles",
        when=_has_doubtful_count,
        fixes=[generators.by_counting],
    ),
    Limit(
        id="range-backwards",
        on=operators("Range"),
        effect=Effect.FAILS,
        why="a negative count overruns the result's buffer",
        when=_may_run_backwards,
        fixes=[generators.without_negative_count],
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
        id="mel-matrix-dynamic",
        on=operators("MelWeightMatrix"),
        effect=Effect.FAILS,
        why="the result's sizes must be static",
        when=lambda n: not n.y.is_static,
        fixes=[generators.mel_triangles],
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
