"""ONNX Runtime's activations, fusions and old operators, in plain ONNX."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx import NodeProto

from onnx_importer._legalize.rule import NO_LOWERING, Rewrite, Rule, miscomputes, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value
from onnx_importer._proto.schemas import MICROSOFT

# ONNX Runtime's operators that the standard later took over unchanged, and in which opset.
_ADOPTED_BY_STANDARD = {
    "DequantizeLinear": 21,
    "GatherND": 13,
    "Gelu": 20,
    "GridSample": 16,
    "LayerNormalization": 17,
    "QuantizeLinear": 21,
    "ThresholdedRelu": 10,
    "Trilu": 14,
}
# The attributes that a fused activation's parameters stand for.
_ACTIVATIONS = {
    "HardSigmoid": ("alpha", "beta"),
    "LeakyRelu": ("alpha",),
    "Elu": ("alpha",),
    "Selu": ("alpha", "gamma"),
    "ThresholdedRelu": ("alpha",),
    **dict.fromkeys(("Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"), ()),
}


def contrib(names: str) -> Callable[[Rewrite], Rule]:
    return rejects(names, NO_LOWERING, domain=MICROSOFT)


def gelu(x: Value) -> Value:
    return x * 0.5 * ((x * math.sqrt(0.5)).apply("Erf") + 1)


def plus(value: Value, bias: Value) -> Value:
    return value + bias if bias else value


@contrib("Gelu BiasGelu")
def _gelu(n: Site) -> Value:
    return gelu(plus(n.x, n.input(1)))


@contrib(" ".join(_ADOPTED_BY_STANDARD))
def _use_standard(n: Site) -> list[Value]:
    opset = _ADOPTED_BY_STANDARD[n.op_type]
    n.require_opset(opset)
    node = NodeProto()
    node.CopyFrom(n.node)
    node.domain = ""
    node.output[:] = [name and n.fresh(n.op_type) for name in node.output]
    n.add(node, opset)
    return [n.value(name) for name in node.output]


@contrib("FastGelu")
def _fast_gelu(n: Site) -> Value:
    x = plus(n.x, n.input(1))
    return x * 0.5 * ((x * (x * x * 0.044715 + 1) * math.sqrt(2 / math.pi)).apply("Tanh") + 1)


@contrib("QuickGelu")
def _quick_gelu(n: Site) -> Value:
    return n.x * (n.x * n.number("alpha", 1.702)).apply("Sigmoid")


@contrib("BiasSplitGelu")
def _bias_split_gelu(n: Site) -> Value:
    x, half = n.x + n.input(1), n.x.size(-1) // 2
    return x.slice(-1, 0, half) * gelu(x.slice(-1, half))


@contrib("BiasAdd")
def _bias_add(n: Site) -> Value:
    return n.x + n.input(1) + n.input(2)


@contrib("FusedConv")
def _fused_conv(n: Site) -> Value:
    plain = n.op("Conv", *n.operands(3), **n.attrs("activation", "activation_params"))
    x, parameters = plus(plain, n.input(3)), n.attr("activation_params", [])
    if n.attr("activation") == "Clip":
        return x.apply("Clip", *parameters)
    return _activate(n, x, dict(zip(_activation_attributes(n), parameters, strict=False)))


@contrib("FusedGemm")
def _fused_gemm(n: Site) -> Value:
    own = {name: n.attr(name) for name in ("alpha", "beta", "transA", "transB")}
    parameters = {name: n.attr(f"activation_{name}") for name in _activation_attributes(n)}
    return _activate(n, n.op("Gemm", *n.inputs, **own), parameters)


def _activation_attributes(n: Site) -> tuple[str, ...]:
    if n.attr("activation", "Relu") not in _ACTIVATIONS:
        raise CannotRewriteError
    return _ACTIVATIONS[n.attr("activation", "Relu")]


def _activate(n: Site, x: Value, attributes: dict[str, float]) -> Value:
    return x.apply(n.attr("activation"), **attributes) if n.attr("activation") else x


def _fused_matmul(n: Site) -> Value:
    def arranged(value: Value, side: str) -> Value:
        if n.attr(f"transBatch{side}", 0):
            value = value.move_axis(0, -2)
        return value.move_axis(-1, -2) if n.attr(f"trans{side}", 0) and value.rank > 1 else value

    product = arranged(n.x, "A") @ arranged(n.input(1), "B")
    return product if n.number("alpha", 1.0) == 1 else product * n.attr("alpha")


_transpose_matmul = contrib("TransposeMatMul")(_fused_matmul)
_scaled_matmul = miscomputes(
    "FusedMatMul",
    "ignore FusedMatMul's alpha and batch transposes",
    lambda n: n.number("alpha", 1.0) != 1 or n.attr("transBatchA", 0) or n.attr("transBatchB", 0),
    domain=MICROSOFT,
)(_fused_matmul)


@contrib("ExpandDims")
def _expand_dims(n: Site) -> Value:
    return n.x.unsqueeze(*n.input(1).ints())


@contrib("MemcpyFromHost MemcpyToHost")
def _copy(n: Site) -> Value:
    return n.x


@contrib("Affine")
def _affine(n: Site) -> Value:
    return n.x * n.number("alpha", 1.0) + n.number("beta", 0.0)


@contrib("Scale")
def _scale(n: Site) -> Value:
    return n.x * n.number("scale", 1.0)


@contrib("ScaledTanh")
def _scaled_tanh(n: Site) -> Value:
    return (n.x * n.number("beta", 1.0)).apply("Tanh") * n.number("alpha", 1.0)


@contrib("ParametricSoftplus")
def _parametric_softplus(n: Site) -> Value:
    return (n.x * n.number("beta", 1.0)).apply("Softplus") * n.number("alpha", 1.0)


@contrib("ImageScaler")
def _image_scaler(n: Site) -> Value:
    return n.x * n.number("scale", 1.0) + n.x.like(n.attr("bias", [0.0])).along(1, n.x.rank)


@contrib("Crop")
def _crop(n: Site) -> Value:
    left, top, right, bottom = n.attr("border")
    height, width = n.attr("scale") or (n.x.extent(2) - top - bottom, n.x.extent(3) - left - right)
    return n.x.slice(2, top, height + top).slice(3, left, width + left)


@contrib("DynamicSlice")
def _dynamic_slice(n: Site) -> Value:
    return n.op("Slice", *n.inputs)
