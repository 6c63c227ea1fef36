"""What each back end gets wrong, and which decompositions get round it."""

from __future__ import annotations

from onnx_importer._targets.limit import Effect, Limit, limits_for
from onnx_importer._targets.requests import EXPAND_FUNCTIONS, FOLD_SHAPES
from onnx_importer._targets.shared.broadcasting import SAME_NAME
from onnx_importer._targets.target import (
    ALL_LIMITS,
    TARGETS,
    Target,
    find_target,
    is_always_rewritten,
)

__all__ = [
    "ALL_LIMITS",
    "EXPAND_FUNCTIONS",
    "FOLD_SHAPES",
    "SAME_NAME",
    "TARGETS",
    "Effect",
    "Limit",
    "Target",
    "find_target",
    "is_always_rewritten",
    "limits_for",
]
