"""Operators that work on each element, and casts."""

from __future__ import annotations

from typing import Any

import numpy as np

from devtools.search.draft import DTYPES_OF_DATA, FLOAT8S, FLOATS, Draft, Name, Size, T
from devtools.search.recipes.book import recipe
from onnx_importer._ir.tensors.arrays import numpy_dtype
from onnx_importer._ir.tensors.dtypes import DTYPES


@recipe(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor
    Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu
    Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""",
    weight=0.7,
)
def unary(d: Draft) -> list[Name]:
    return d.node(d.tensor(d.shape(0, may_be_empty=True), d.dtype(), "wild"))


@recipe("Shrink")
def shrink(d: Draft) -> list[Name]:
    dtype = d.dtype()
    return d.node(d.tensor(d.shape(), dtype, "wild" if DTYPES[dtype].is_float else (0, 100)))


@recipe("Binarizer", "ai.onnx.ml", 0.3)
def binarizer(d: Draft) -> list[Name]:
    return d.node(d.tensor(d.shape(), T.FLOAT))


def _broadcast(d: Draft, dtypes: list[int], kinds: list[Any]) -> list[Name]:
    shape = d.shape(0, may_be_empty=True)
    return [
        d.tensor(d.broadcastable(shape), dtype, kind, constant=0.3 if index else 0)
        for index, (dtype, kind) in enumerate(zip(dtypes, kinds, strict=True))
    ]


@recipe(
    """Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or
    Sub Xor"""
)
def binary(d: Draft) -> list[Name]:
    return d.node(*_broadcast(d, [d.dtype()] * 2, ["wild"] * 2))


@recipe("Max Mean Min Sum")
def variadic(d: Draft) -> list[Name]:
    count = d.pick(1, 2, 2, 2, 3) if d.opset > 7 else 1
    return d.node(*_broadcast(d, [d.dtype()] * count, ["wild"] * count)[:: d.pick(1, -1)])


@recipe("Div Mod", weight=2)
def division(d: Draft) -> list[Name]:
    dtype = d.dtype()
    if DTYPES[dtype].is_float:
        return d.node(*_broadcast(d, [dtype] * 2, ["wild"] * 2), fmod=d.pick(1, 1, None))
    top = min(int(np.iinfo(numpy_dtype(dtype)).max), 2**63 - 1)
    divisors = d.pick((1, 9), (1, top), (1, 9) if "uint" in DTYPES[dtype].name else (-9, -1))
    # ONNX Runtime's fmod goes through double, which holds no large 64-bit integer.
    fmod = d.maybe(1, 0.3)
    kinds = [(0, 1 << 40), (1, 1 << 20)] if fmod and DTYPES[dtype].bits == 64 else ["any", divisors]
    return d.node(*_broadcast(d, [dtype] * 2, kinds), fmod=fmod)


@recipe("Pow", weight=3)
def power(d: Draft) -> list[Name]:
    base = d.dtype()
    exponent = d.dtype(1) if d.opset >= 12 and d.chance() else base
    if not DTYPES[base].is_float:
        return d.node(*_broadcast(d, [base, exponent], [(-4, 5), np.array(d.between(0, 7))]))
    if d.chance():
        return d.node(d.tensor(d.shape(), base), d.const(d.pick(2, 3, 0.5, 1), base))
    kind = d.pick("tied", "mild", np.array(d.pick(2, 3, 0.5, -1, 0)))
    return d.node(*_broadcast(d, [base, exponent], ["any", kind if exponent in FLOATS else (0, 5)]))


@recipe("BitShift")
def shift(d: Draft) -> list[Name]:
    dtype = d.dtype()
    operands = _broadcast(d, [dtype] * 2, ["any", (0, DTYPES[dtype].bits + d.pick(0, 9))])
    return d.node(*operands, direction=d.pick("LEFT", "RIGHT"))


@recipe("Where")
def where(d: Draft) -> list[Name]:
    return d.node(*_broadcast(d, [T.BOOL, *[d.dtype(1)] * 2], ["wild"] * 3))


@recipe("PRelu")
def parametric_relu(d: Draft) -> list[Name]:
    shape, dtype = d.shape(), d.dtype()
    return d.node(d.tensor(shape, dtype), d.weight(d.broadcastable(shape), dtype))


@recipe("GeGLU SwiGLU", weight=0.5)
def gated(d: Draft) -> list[Name]:
    shape, dtype = d.shape(), d.dtype()
    return d.node(d.tensor(shape, dtype, "mild"), d.tensor(shape, dtype, "mild"))


@recipe("Clip", weight=2)
def clip(d: Draft) -> list[Name]:
    dtype = d.dtype()
    bounds = d.pick((-0.5, 0.7), (0, 6), (3, 1)) if dtype in FLOATS else d.pick((2, 9), (5, 120))
    if dtype == T.UINT8:
        bounds = d.pick(bounds, (5, 220), (130, 200))
    low, high = (np.array(bound, numpy_dtype(dtype)) for bound in bounds)
    x = d.tensor(d.shape(may_be_empty=True), dtype, "wild")
    if d.opset < 11:
        return d.node(x, min=float(low), max=d.maybe(float(high)))
    return d.node(x, min=d.maybe(low, 0.7), max=d.maybe(high, 0.7))


@recipe("Cast CastLike", weight=4)
def cast(d: Draft) -> list[Name]:
    source = d.dtype(among=(*DTYPES_OF_DATA, *FLOAT8S, T.INT4, T.UINT4))
    target = d.dtype(among=(*DTYPES_OF_DATA, *FLOAT8S))
    kind: Any = "wild"
    shape: list[Any] = d.shape(0, may_be_empty=True)
    if DTYPES[source].bits == 4:  # these come as weights, in whole bytes
        x = d.tensor([18, 32], source, (-8, 8) if source == T.INT4 else (0, 16), constant=1)
        return d.node(
            x, to=target, target_type=d.const([0], target) if d.op_type != "Cast" else None
        )
    if source in FLOAT8S or target in FLOAT8S:
        kind = (0, 100)
    elif source in FLOATS and DTYPES[target].is_integer:  # undefined outside of the target's range
        limits = np.iinfo(numpy_dtype(target))
        kind = (
            max(limits.min, -6e4) * 0.9,
            min(limits.max, 6e4 if source == T.FLOAT16 else 2e19) * 0.9,
        )
    like = d.const([0], target) if d.op_type != "Cast" else None
    saturate = 0 if target in FLOAT8S else None
    return d.node(d.tensor(shape, source, kind), to=target, target_type=like, saturate=saturate)


@recipe("BitCast", weight=0.5)
def bit_cast(d: Draft) -> list[Name]:
    pair = d.pick((T.INT8, T.UINT8), (T.UINT32, T.INT32), (T.INT64, T.UINT64), (T.FLOAT, T.INT32))
    return d.node(d.tensor(d.shape(), pair[0]), to=pair[1])


@recipe("Dropout", weight=0.7)
def dropout(d: Draft) -> list[Name]:
    mode = d.maybe(np.array(False), 0.3)
    x, results = d.tensor(d.shape(), d.dtype()), d.between(1, 2 if d.opset >= 12 else 1)
    return d.node(x, ratio=d.maybe(np.array(0.25, "f")), training_mode=mode, results=results)


def _quantization(d: Draft, shape: list[Size], real: int, narrow: int) -> dict[str, Any]:
    """Return the scale and the zero point, for the whole tensor, an axis or blocks."""
    axis, block = d.axis(len(shape)), None
    layout: list[Size | int] = d.pick([], [shape[axis]]) if d.opset >= 13 else []
    if d.opset >= 21 and d.chance(0.25):
        block, layout = 2, [*shape]
        layout[axis] = d.sized(-(-shape[axis].value // 2))
    zero = d.weight(layout, narrow, (0, 100)) if narrow != T.INT32 and d.chance(0.8) else None
    operands = [d.weight(layout, real, (0.02, 0.3)), zero]
    return {"operands": operands, "axis": axis, "block_size": block}


@recipe("QuantizeLinear", weight=2)
def quantize(d: Draft) -> list[Name]:
    shape, real, d.rounds = d.shape(2), d.dtype(among=(T.FLOAT, T.FLOAT16)), True
    x, named = d.tensor(shape, real, "any"), _quantization(d, shape, real, d.dtype(2))
    return d.node(x, *named.pop("operands"), **named)


@recipe("DequantizeLinear", weight=2)
def dequantize(d: Draft) -> list[Name]:
    shape, narrow = d.shape(2), d.dtype(among=(T.UINT8, T.INT8, T.INT32, T.INT16, T.UINT16))
    x = d.tensor(shape, narrow, "mild" if narrow == T.INT32 else "any")
    named = _quantization(d, shape, d.dtype(1, (T.FLOAT, T.FLOAT16)), narrow)
    return d.node(x, *named.pop("operands"), **named)


@recipe("DynamicQuantizeLinear")
def dynamic_quantize(d: Draft) -> list[Name]:
    d.rounds = True
    return d.node(d.tensor(d.shape(), T.FLOAT, d.pick("any", (0, 0), (1, 2), (-2, -1))), results=3)
