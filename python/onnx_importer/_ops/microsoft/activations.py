"""Activations, with the biases that are fused into them."""

from __future__ import annotations

import math

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import decomposition
from onnx_importer._proto.schemas import MICROSOFT


def _gelu(x: Tensor) -> Tensor:
    return x * 0.5 * ((x * math.sqrt(0.5)).apply("Erf") + 1)


def tanh_gelu(x: Tensor) -> Tensor:
    return x * 0.5 * ((x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi)).apply("Tanh") + 1)


@decomposition("Gelu BiasGelu", domain=MICROSOFT)
def gelu(b: Builder, x: Tensor, bias: Tensor | None) -> Tensor:
    return _gelu(x.plus(bias))


@decomposition("FastGelu", domain=MICROSOFT)
def fast_gelu(b: Builder, x: Tensor, bias: Tensor | None) -> Tensor:
    return tanh_gelu(x.plus(bias))


@decomposition("QuickGelu", domain=MICROSOFT)
def quick_gelu(b: Builder, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * (x * alpha).apply("Sigmoid")


@decomposition("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(b: Builder, x: Tensor, bias: Tensor) -> Tensor:
    total, half = x + bias, x.size(-1) // 2
    return total.slice(-1, 0, half) * _gelu(total.slice(-1, half))


@decomposition("BiasAdd", domain=MICROSOFT)
def bias_add(b: Builder, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


@decomposition("GatedAdd", domain=MICROSOFT, lacks=["gate_weight"])
def gated_add(b: Builder, x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
    return x + y * gate


@decomposition("ScaledSiLU", domain=MICROSOFT)
def scaled_silu(b: Builder, x: Tensor, scale: Tensor | None, *, alpha: float = 1.0) -> Tensor:
    scaled = (x.widened() * (alpha if scale is None else scale.widened().scalar())).cast(x.dtype)
    return scaled * scaled.apply("Sigmoid")
