"""Convolutions and matrix products with fused activations and transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import decomposition, unsupported
from onnx_importer._proto.schemas import MICROSOFT

# The attributes that a fused activation's parameters stand for.
_ACTIVATIONS = {
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "Selu": ("alpha", "gamma"),
    "ThresholdedRelu": ("alpha",),
    **dict.fromkeys(("", "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
}


@decomposition("FusedConv", domain=MICROSOFT)
def fused_conv(
    b: Builder,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    z: Tensor | None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **attributes: Any,
) -> Tensor:
    total = b.op("Conv", x, w, bias, **attributes).plus(z)
    if activation == "Clip":
        return total.apply("Clip", *activation_params)
    parameters = zip(_parameter_names(b, activation), activation_params, strict=False)
    return total.apply(activation, **dict(parameters)) if activation else total


@decomposition("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    b: Builder,
    *operands: Tensor | None,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Tensor:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: given[name] for name in _parameter_names(b, activation)}
    total = b.op("Gemm", *operands, **attributes)
    return total.apply(activation, **parameters) if activation else total


def _parameter_names(b: Builder, activation: str) -> tuple[str, ...]:
    if activation not in _ACTIVATIONS:
        raise unsupported(b.node, f"the activation {activation}")
    return _ACTIVATIONS[activation]


@decomposition("FusedMatMul TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    b: Builder,
    left: Tensor,
    right: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, moves_batch: int, transposes: int) -> Tensor:
        x = x.move_axis(0, -2) if moves_batch else x
        return x.move_axis(-1, -2) if transposes and x.rank > 1 else x

    result = arranged(left, transBatchA, transA) @ arranged(right, transBatchB, transB)
    return result if alpha == 1 else result * alpha
