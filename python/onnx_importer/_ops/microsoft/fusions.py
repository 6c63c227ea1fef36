"""Convolutions and matrix products with fused activations and transposes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx_importer._ops.matmul import scaled_matmul
from onnx_importer._rewrite import Builder, NodeView, Tensor, ms
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition

# The attributes that a fused activation's parameters stand for.
_ACTIVATIONS = {
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "Selu": ("alpha", "gamma"),
    "ThresholdedRelu": ("alpha",),
    **dict.fromkeys(("", "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
}


@decomposition(ms.FusedConv)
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


@decomposition(ms.FusedGemm)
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
    total = b.op("Gemm", b.node.operand(0), b.node.operand(1), *operands[2:], **attributes)
    return total.apply(activation, **parameters) if activation else total


def _parameter_names(b: Builder, activation: str) -> tuple[str, ...]:
    if activation not in _ACTIVATIONS:
        raise unsupported(b.node, f"the activation {activation}")
    return _ACTIVATIONS[activation]


@decomposition(ms.FusedMatMul, ms.TransposeMatMul)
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

    return scaled_matmul(
        arranged(left, transBatchA, transA), arranged(right, transBatchB, transB), alpha
    )


def _scales_or_moves_batch(n: NodeView) -> bool:
    return bool(n.attr("alpha", 1.0) != 1 or n.attr("transBatchA", 0) or n.attr("transBatchB", 0))


_PARTS = {
    "fused-matmul-attributes": _scales_or_moves_batch,
    "fused-matmul-vector": lambda n: min(operand.rank for operand in n.operands) < 2,
}
_LAYOUT: dict[str, Any] = dict.fromkeys(("transA", "transB", "transBatchA", "transBatchB"), ANY)
FORMS = [form(ms.FusedMatMul, alpha=ANY, apart=_PARTS, **_LAYOUT)]
