"""Activations, with the biases that are fused into them."""

from __future__ import annotations

import math

from onnx_importer._rewrite import Builder, Tensor, ms
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition


def _gelu(x: Tensor) -> Tensor:
    return x * 0.5 * ((x * math.sqrt(0.5)).apply("Erf") + 1)


def tanh_gelu(x: Tensor) -> Tensor:
    return x * 0.5 * ((x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi)).apply("Tanh") + 1)


@decomposition(ms.Gelu, ms.BiasGelu)
def gelu(b: Builder, x: Tensor, bias: Tensor | None) -> Tensor:
    return _gelu(x.plus(bias))


@decomposition(ms.FastGelu)
def fast_gelu(b: Builder, x: Tensor, bias: Tensor | None) -> Tensor:
    return tanh_gelu(x.plus(bias))


@decomposition(ms.QuickGelu)
def quick_gelu(b: Builder, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return x * (x * alpha).apply("Sigmoid")


@decomposition(ms.BiasSplitGelu)
def bias_split_gelu(b: Builder, x: Tensor, bias: Tensor) -> Tensor:
    total, half = x + bias, x.size(-1) // 2
    return total.slice(-1, 0, half) * _gelu(total.slice(-1, half))


@decomposition(ms.BiasAdd)
def bias_add(b: Builder, x: Tensor, bias: Tensor, skip: Tensor) -> Tensor:
    return x + bias + skip


@decomposition(ms.GatedAdd, lacks=["gate_weight"])
def gated_add(b: Builder, x: Tensor, y: Tensor, gate: Tensor) -> Tensor:
    return x + y * gate


@decomposition(ms.ScaledSiLU)
def scaled_silu(b: Builder, x: Tensor, scale: Tensor | None, *, alpha: float = 1.0) -> Tensor:
    scaled = (x.promoted() * (alpha if scale is None else scale.promoted().scalar())).cast(x.dtype)
    return scaled * scaled.apply("Sigmoid")


FORMS = [form(ms.FastGelu, ms.QuickGelu, name="lowered-only-in-iree", alpha=ANY)]
