"""Rewrites that the user asks for. They run like limits, and are never warned of."""

from __future__ import annotations

from onnx_importer._graph.operands import VALUE_OPERANDS
from onnx_importer._ops import functions, operands
from onnx_importer._targets.limit import Effect, Limit, operators

EXPAND_FUNCTIONS = Limit(
    id="expand-functions",
    # Range's body is a Loop that cannot be typed, and CastLike's is no simpler than it.
    on=lambda op, opsets: op[1] not in ("CastLike", "Range") and functions.has_body(op, opsets),
    effect=Effect.NONE,
    why="every function was to be expanded",
    fixes=[functions.function_body],
    reads_old_forms=True,
)
FOLD_SHAPES = Limit(
    id="fold-shapes",
    on=operators(" ".join(VALUE_OPERANDS)),
    effect=Effect.NONE,
    why="the fixed sizes were to become literals",
    when=lambda n: bool(operands.computed_constants(n)),
    fixes=[operands.fold_operands],
)
