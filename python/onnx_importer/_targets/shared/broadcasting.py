"""Operators whose operands broadcast."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Operation
from onnx_importer._graph import sizes
from onnx_importer._ops import arithmetic, broadcast, linear_algebra
from onnx_importer._targets.limit import Effect, Limit, operators


def _has_doubtful_bias(n: Operation) -> bool:
    bias = n.operand(2).shape if n.has(2) else ()
    return any(map(sizes.may_stretch, reversed(bias), reversed(n.y.shape)))


SAME_NAME = Limit(
    id="broadcast-same-name",
    on=frozenset(broadcast.RULES),
    effect=Effect.UNCHECKED,
    why="two sizes of one name may differ at run time, and then do not broadcast",
    when=lambda n: bool(broadcast.unchecked_names(n)),
    fixes=[broadcast.with_names_checked],
)
LIMITS = (
    SAME_NAME,
    Limit(
        id="expand-same-name",
        on=operators("Expand"),
        effect=Effect.UNCHECKED,
        why="two sizes of one name may differ at run time, and then do not expand",
        when=lambda n: bool(broadcast.unchecked_expansions(n)),
        fixes=[broadcast.with_expansion_checked],
    ),
    Limit(
        id="broadcast-dynamic",
        on=frozenset(broadcast.RULES),
        effect=Effect.WRONG_NUMBERS,
        why="a dynamic size that is 1 at run time does not broadcast",
        when=lambda n: any(broadcast.doubtful_axes(n)),
        fixes=[broadcast.stretch_operands],
        is_corrected_around=True,
    ),
    Limit(
        id="gemm-dynamic-bias",
        on=operators("Gemm"),
        effect=Effect.FAILS,
        why="a dynamic size of the bias that is 1 at run time does not broadcast",
        when=_has_doubtful_bias,
        fixes=[linear_algebra.bias_apart],
    ),
    Limit(
        id="expand-dynamic",
        on=operators("Expand"),
        effect=Effect.FAILS,
        why="a dynamic size cannot grow",
        when=broadcast.expansion_is_doubtful,
        fixes=[broadcast.expand_exactly],
        is_corrected_around=True,
    ),
    Limit(
        id="expand-shorter-shape",
        on=operators("Expand"),
        effect=Effect.FAILS,
        why="the shape must name every axis",
        when=lambda n: n.operand(1).size(0) < n.x.rank,
        fixes=[broadcast.expand_exactly],
    ),
    Limit(
        id="variadic-operands",
        on=operators("Sum Mean Max Min"),
        effect=Effect.FAILS,
        why="only two operands broadcast",
        when=lambda n: len(n.inputs) != 2,
        fixes=[arithmetic.pairwise],
    ),
    Limit(
        id="prelu-slope",
        on=operators("PRelu"),
        effect=Effect.FAILS,
        why="only the slope broadcasts, and only among floats of static size",
        when=lambda n: (
            not (
                n.x.is_static
                and n.operand(1).is_static
                and n.y.shape == n.x.shape
                and n.x.dtype == T.FLOAT
            )
        ),
        fixes=[arithmetic.parametric_relu],
    ),
)
