"""What goes wrong on the way to StableHLO alone."""

from __future__ import annotations

from onnx_importer._ops import generators
from onnx_importer._targets.limit import Effect, Limit, operators

LIMITS = (
    Limit(
        id="stablehlo-hardmax",
        on=operators("Hardmax"),
        effect=Effect.FAILS,
        why="the lowering mixes two types of integer",
        fixes=[generators.mark_largest],
    ),
)
