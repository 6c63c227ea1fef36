"""Operators that the standard has since adopted or dropped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, ms
from onnx_importer._rewrite.rules import Results, decomposition

# Those that it took over unchanged, and in which opset.
_ADOPTED = {
    "DequantizeLinear": 21,
    "GatherND": 13,
    "GridSample": 16,
    "LayerNormalization": 17,
    "QuantizeLinear": 21,
    "ThresholdedRelu": 13,
    "Trilu": 14,
}


@decomposition(*(ms[name] for name in _ADOPTED))
def as_standard(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    b.require_opset(_ADOPTED[b.node.op_type])
    return b.ops(len(b.node.outputs), b.node.op_type, *operands, **attributes)


@decomposition(ms.DynamicSlice)
def dynamic_slice(b: Builder, *operands: Tensor | None) -> Tensor:
    return b.op("Slice", *operands)


@decomposition(ms.ExpandDims)
def expand_dims(b: Builder, x: Tensor, axis: Tensor) -> Tensor:
    return x.unsqueeze(axis.as_int())


@decomposition(ms.MemcpyFromHost, ms.MemcpyToHost)
def memcpy(b: Builder, x: Tensor) -> Tensor:
    return x


@decomposition(ms.Affine)
def affine(b: Builder, x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return x * alpha + beta


@decomposition(ms.Scale)
def scaled(b: Builder, x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@decomposition(ms.ScaledTanh)
def scaled_tanh(b: Builder, x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return (x * beta).apply("Tanh") * alpha


@decomposition(ms.ParametricSoftplus)
def parametric_softplus(b: Builder, x: Tensor, *, alpha: float = 1.0, beta: float = 1.0) -> Tensor:
    return (x * beta).apply("Softplus") * alpha


@decomposition(ms.ImageScaler)
def image_scaler(
    b: Builder, x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = (0.0,)
) -> Tensor:
    return x * scale + x.like(bias).along(1, x.rank)


@decomposition(ms.Crop)
def crop(b: Builder, x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    if len(border) != 4 or len(scale) not in (0, 2):
        raise InvalidNodeError("it needs four borders, and a scale of two entries or none")
    left, top, right, bottom = border
    height, width = scale or (x.extent(2) - top - bottom, x.extent(3) - left - right)
    return x.slice(2, top, height + top).slice(3, left, width + left)
