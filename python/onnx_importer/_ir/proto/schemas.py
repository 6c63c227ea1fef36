"""Looks up onnx's operator schemas."""

from __future__ import annotations

from functools import cache

from onnx import defs

MICROSOFT = "com.microsoft"
ML = "ai.onnx.ml"


@cache
def find_schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    if not 0 < opset < 1 << 31 or not defs.has(op_type, opset, domain):
        return None
    return defs.get_schema(op_type, opset, domain)
