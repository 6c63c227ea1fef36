"""Operators that prepare features."""

from __future__ import annotations

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import decomposition


@decomposition("Binarizer", domain="ai.onnx.ml")
def binarizer(b: Builder, x: Tensor, *, threshold: float) -> Tensor:
    return (x.widened() > threshold).cast(x.dtype)
