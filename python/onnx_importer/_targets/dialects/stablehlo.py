"""What goes wrong on the way to StableHLO alone."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._ops import arithmetic, generators, precision
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._targets.shared.element_types import UNSIGNED

LIMITS = (
    Limit(
        id="stablehlo-hardmax",
        on=operators("Hardmax"),
        effect=Effect.FAILS,
        why="the lowering mixes two types of integer",
        fixes=[generators.mark_largest],
    ),
    Limit(
        id="stablehlo-remainder-sign",
        on=operators("Mod"),
        effect=Effect.WRONG_NUMBERS,
        why="the remainder has the dividend's sign",
        when=lambda n: not n.attr("fmod", 0) and n.x.dtype not in UNSIGNED,
        fixes=[arithmetic.with_sign_of_divisor],
        is_corrected_around=True,
    ),
    Limit(
        id="stablehlo-boolean-extreme",
        on=operators("ReduceMax ReduceMin"),
        effect=Effect.WRONG_NUMBERS,
        why="true is taken as -1",
        when=lambda n: n.x.dtype == T.BOOL,
        fixes=[precision.in_signed],
    ),
)
