"""ONNX Runtime's own operators, other than attention."""

from __future__ import annotations

from typing import Any

import numpy as np

from devtools.search.draft import BYTES, Draft, Name, Size, T
from devtools.search.recipes.book import recipe
from devtools.search.recipes.products import matrix_shapes
from devtools.search.recipes.windows import convolution_shapes, geometry
from onnx_importer._ir.proto.schemas import MICROSOFT


def _real(d: Draft) -> int:
    return d.dtype(among=(T.FLOAT, T.FLOAT16))


@recipe("BiasGelu FastGelu Gelu QuickGelu", MICROSOFT, 0.5)
def activation(d: Draft) -> list[Name]:
    shape, dtype = d.shape(), _real(d)
    has_bias = d.op_type == "BiasGelu" or (d.op_type == "FastGelu" and d.chance())
    alpha = d.maybe(1.2) if d.op_type == "QuickGelu" else None
    return d.node(
        d.tensor(shape, dtype), d.weight(shape[-1:], dtype) if has_bias else None, alpha=alpha
    )


@recipe("BiasAdd BiasSplitGelu", MICROSOFT, 0.2)
def diffusion_fusion(d: Draft) -> list[Name]:
    shape = [d.size(), d.size(), 320 if d.op_type == "BiasAdd" else 2560]
    skip = d.tensor(shape, T.FLOAT) if d.op_type == "BiasAdd" else None
    return d.node(d.tensor(shape, T.FLOAT, "mild"), d.weight(shape[-1:], T.FLOAT), skip)


@recipe("Affine Crop DynamicSlice ImageScaler ParametricSoftplus Scale ScaledTanh", weight=0.15)
def experimental(d: Draft) -> list[Name]:
    d.opset = 9
    x = d.tensor([d.size(), 2, d.size(3, 5), d.size(3, 5)], T.FLOAT, "mild")
    if d.op_type == "DynamicSlice":
        return d.node(x, [1], [3], d.const([2]))
    special: dict[str, dict[str, Any]] = {
        "Crop": {"border": [1, 0, 1, 1]},
        "ImageScaler": {"scale": 0.5, "bias": [1.0, 2.0]},
        "Scale": {"scale": 0.5},
    }
    return d.node(x, **special.get(d.op_type, {"alpha": 0.7, "beta": 1.3}))


@recipe("ExpandDims", MICROSOFT, 0.2)
def expand_dims(d: Draft) -> list[Name]:
    return d.node(d.tensor(d.shape(), T.FLOAT), d.const(d.between(-1, 1), T.INT32))


@recipe("FusedConv", MICROSOFT)
def fused_conv(d: Draft) -> list[Name]:
    data, filters, named = convolution_shapes(d)
    name, parameters = d.pick(("Relu", None), ("LeakyRelu", [0.1]), ("Clip", [-1.0, 1.0]))
    operands = (
        d.tensor(data, T.FLOAT, "mild"),
        d.weight(filters, T.FLOAT),
        d.weight(filters[:1], T.FLOAT),
    )
    return d.node(*operands, activation=name, activation_params=parameters, **named)


@recipe("FusedGemm", MICROSOFT, 0.4)
def fused_gemm(d: Draft) -> list[Name]:
    operands = (
        d.tensor([d.size(), 3], T.FLOAT, "mild"),
        d.weight([2, 3], T.FLOAT),
        d.weight([2], T.FLOAT),
    )
    return d.node(*operands, transB=1, alpha=d.maybe(0.5), activation=d.pick("Relu", "Tanh"))


@recipe("FusedMatMul", MICROSOFT, 1.5)
@recipe("TransposeMatMul", MICROSOFT, 0.3)
def fused_matmul(d: Draft) -> list[Name]:
    shapes = matrix_shapes(d)
    # Beside a vector, ONNX Runtime reads a transposed matrix as if it were not.
    flips = [int(min(map(len, shapes)) > 1 and d.chance()) for shape in shapes]
    operands = [
        d.tensor([*shape[:-2], *shape[-2:][:: 1 - 2 * flip]], T.FLOAT, "mild")
        for shape, flip in zip(shapes, flips, strict=True)
    ]
    return d.node(*operands, transA=flips[0], transB=flips[1], alpha=d.maybe(0.5, 0.3))


@recipe("SkipLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
def skip_norm(d: Draft) -> list[Name]:
    shape, dtype, kind = [*d.shape(1, 2), d.size(2, 8)], _real(d), d.pick("mild", (-1e-3, 1e-3))
    operands = [d.tensor(shape, dtype, kind), d.tensor(shape, dtype, kind)]
    count = d.between(1, 3 if d.op_type == "SkipLayerNormalization" else 2)
    operands += [d.weight(shape[-1:], dtype) for _ in range(count)]
    results = d.node(*operands, epsilon=d.maybe(1e-5), results=d.pick(1, 4))
    return results[::3]


@recipe("SimplifiedLayerNormalization")
def simplified_norm(d: Draft) -> list[Name]:
    shape, dtype, d.opset = [*d.shape(1, 2), d.size(2, 8)], _real(d), 17
    x, axis = d.tensor(shape, dtype, d.pick("any", (-1e-3, 1e-3))), d.pick(-1, -1, 1)
    return d.node(x, d.weight(shape[axis:], dtype), axis=axis, epsilon=d.maybe(1e-6))


@recipe("EmbedLayerNormalization", MICROSOFT, 0.5)
def embed_norm(d: Draft) -> list[Name]:
    shape, has_segments = d.shape(2, 2), d.chance()
    ids = [
        d.tensor(shape, T.INT32, (0, 6)),
        d.tensor(shape, T.INT32, (0, 2)) if has_segments else None,
    ]
    tables = [d.weight([6, 4], T.FLOAT), d.weight([6, 4], T.FLOAT)]
    segments = d.weight([2, 4], T.FLOAT) if has_segments else None
    mask = d.tensor(shape, T.INT32, (0, 2)) if d.chance() else None
    return d.node(*ids, *tables, segments, *(d.weight([4], T.FLOAT) for _ in "gb"), mask, results=2)


@recipe("GroupNorm", MICROSOFT, 0.3)
def group_norm(d: Draft) -> list[Name]:
    x = d.tensor([d.size(), d.size(2, 4), d.size(), 4], T.FLOAT, "mild")
    return d.node(x, *(d.weight([4], T.FLOAT) for _ in "gb"), groups=2, activation=d.between(0, 1))


def _scale_and_zero(d: Draft, dtype: int, low: float = 0.02) -> list[Name]:
    return [d.weight([], T.FLOAT, (low, 2 * low)), d.weight([], dtype)]


def _quantized(d: Draft, shape: list[Size], dtype: int) -> list[Name]:
    d.rounds = True
    return [d.tensor(shape, dtype), *_scale_and_zero(d, dtype)]


@recipe("QLinearAdd QLinearMul", MICROSOFT)
def quantized_binary(d: Draft) -> list[Name]:
    shape, dtype = d.shape(), d.dtype(among=BYTES)
    operands = _quantized(d, shape, dtype) + _quantized(d, d.broadcastable(shape), dtype)
    return d.node(*operands, *_scale_and_zero(d, dtype, 0.05))


@recipe("QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QLinearReduceMean", MICROSOFT, 0.5)
def quantized_unary(d: Draft) -> list[Name]:
    dtype = d.dtype(among=BYTES)
    options: dict[str, dict[str, Any]] = {
        "QLinearLeakyRelu": {"alpha": d.maybe(0.2)},
        "QLinearSoftmax": {"axis": -1, "opset": 13},
        "QLinearReduceMean": {"axes": [1], "keepdims": d.between(0, 1)},
    }
    operands = _quantized(d, d.shape(2), dtype)
    y = _scale_and_zero(d, dtype, 0.005)
    if d.op_type == "QLinearSoftmax":  # the only output range that its kernel is made for
        y = [d.const(1 / 256, T.FLOAT), d.const(-128 * (dtype == T.INT8), dtype)]
    return d.node(*operands, *y, **options.get(d.op_type, {}))


@recipe("QLinearAveragePool QLinearGlobalAveragePool", MICROSOFT, 0.7)
def quantized_pool(d: Draft) -> list[Name]:
    (spatial, kernel, named), dtype, is_last = (
        geometry(d, False),
        d.dtype(among=BYTES),
        d.between(0, 1),
    )
    named = {} if "Global" in d.op_type else named | {"kernel_shape": kernel}
    shape = [d.size(), *spatial, d.size()] if is_last else [d.size(), d.size(), *spatial]
    return d.node(
        *_quantized(d, shape, dtype), *_scale_and_zero(d, dtype), channels_last=is_last, **named
    )


@recipe("QLinearConcat", MICROSOFT, 0.5)
def quantized_concat(d: Draft) -> list[Name]:
    shape, dtype = d.shape(), d.dtype(among=BYTES)
    parts = _quantized(d, shape, dtype) + _quantized(d, shape, dtype)
    return d.node(*_scale_and_zero(d, dtype), *parts, axis=d.axis(len(shape)))


@recipe("QLinearWhere", MICROSOFT, 0.3)
def quantized_where(d: Draft) -> list[Name]:
    shape, dtype, d.rounds = d.shape(), d.dtype(among=BYTES), True
    is_constant = float(d.chance())  # ONNX Runtime can crash if only some are

    def scale_and_zero() -> list[Name]:
        scale = d.tensor([], T.FLOAT, (0.02, 0.04), is_constant)
        return [scale, d.tensor([], dtype, "mild", is_constant)]

    sides = [name for _ in range(2) for name in (d.tensor(shape, dtype), *scale_and_zero())]
    return d.node(d.tensor(shape, T.BOOL), *sides, *scale_and_zero())


@recipe("QGemm", MICROSOFT, 0.7)
def quantized_gemm(d: Draft) -> list[Name]:
    left, right = (
        _quantized(d, [d.size(), Size(4)], T.UINT8),
        [d.factor([3, 4], T.INT8), *_scale_and_zero(d, T.INT8)],
    )
    y = _scale_and_zero(d, T.UINT8, 0.1) if d.chance() else []
    return d.node(*left, *right, d.weight([3], T.INT32), *y, transB=1, alpha=d.maybe(0.5))


@recipe("DynamicQuantizeMatMul MatMulIntegerToFloat", MICROSOFT, 0.7)
def integer_product(d: Draft) -> list[Name]:
    shape, dtype, columns = [*d.shape(1, 2), Size(4)], d.dtype(among=BYTES), d.pick([], [3])
    right, scale = d.factor([4, 3], dtype), d.weight(columns, T.FLOAT, (0.01, 0.02))
    zero, bias = d.weight(columns, dtype), d.weight([3], T.FLOAT) if d.chance() else None
    if d.op_type == "DynamicQuantizeMatMul":
        return d.node(d.tensor(shape, T.FLOAT, "mild"), right, scale, zero, bias)
    left_scale, left_zero = _scale_and_zero(d, T.UINT8)
    return d.node(d.tensor(shape, T.UINT8), right, left_scale, scale, left_zero, zero, bias)


@recipe("MatMulNBits", MICROSOFT, 1.5)
def matmul_n_bits(d: Draft) -> list[Name]:
    depth, width, bits, dtype = d.pick(16, 24, 48), d.between(1, 4), d.pick(4, 4, 8, 2), _real(d)
    blocks = -(-depth // 16)
    operands: list[Name | None] = [d.tensor([*d.shape(1, 2), depth], dtype, "mild")]
    operands += [
        d.weight([width, blocks, 2 * bits], T.UINT8),
        d.weight([width * blocks], dtype, (0.01, 0.1)),
    ]
    groups = d.weight([depth], T.INT32, (0, blocks)) if bits == 4 and d.chance(0.3) else None
    if groups is None and d.chance():
        operands += [d.weight([width * -(-blocks * bits // 8)], T.UINT8), None]
    else:
        operands += [d.weight([width * blocks], dtype, (1, 3)) if d.chance(0.3) else None, groups]
    bias = d.weight([width], dtype) if d.chance(0.3) else None
    return d.node(*operands, bias, K=depth, N=width, bits=bits, block_size=16)


@recipe("NhwcMaxPool", MICROSOFT, 0.3)
def channels_last_pool(d: Draft) -> list[Name]:
    spatial, kernel, named = geometry(d, False)
    x = d.tensor([d.size(), *spatial, d.size()], d.dtype(among=BYTES))
    return d.node(x, kernel_shape=kernel, **named)


@recipe("QLinearConv", MICROSOFT, 0.4)
def channels_last_conv(d: Draft) -> list[Name]:
    (batch, channels, *spatial), filters, named = convolution_shapes(d)
    x = _quantized(d, [batch, *spatial, channels], T.UINT8)
    w = d.weight(filters, T.UINT8), *_scale_and_zero(d, T.UINT8)
    return d.node(*x, *w, *_scale_and_zero(d, T.UINT8, 0.2), channels_last=1, **named)


@recipe("CDist Inverse MatMulInteger16 Pad Range UnfoldTensor Unique", MICROSOFT, 0.2)
def tensor_operator(d: Draft) -> list[Name]:
    rows, columns = d.size(2, 4), d.size(2, 4)
    x = d.tensor([rows, columns], T.FLOAT, "mild")
    match d.op_type:
        case "CDist":
            other = d.weight([d.size(), columns], T.FLOAT)
            return d.node(x, other, metric=d.pick("euclidean", "sqeuclidean"))
        case "Inverse":
            shifted = 3 * np.eye(rows.value)[::-1] + d.numbers.random((rows.value, rows.value))
            return d.node(d.tensor([*d.shape(0, 1), rows, rows], T.FLOAT, shifted))
        case "MatMulInteger16":
            return d.node(*(d.tensor(s, T.INT16, "mild") for s in ([rows, columns], [columns, 2])))
        case "Pad":
            return d.node(x, [[1, 0, 0, 1]], mode=d.pick("constant", "reflect", "edge"))
        case "Range":
            return d.node(d.given([1]), d.given(7, constant=0.5), d.maybe(2))
        case "UnfoldTensor":
            return d.node(x, dim=d.between(-2, 1), size=2, step=d.between(1, 2))
    return d.node(d.tensor([d.size()], T.FLOAT, "tied"), results=3)


@recipe("CropAndResize", MICROSOFT, 0.4)
def crop_and_resize(d: Draft) -> list[Name]:
    batch, regions = d.size(1, 2), d.size(1, 3)
    return d.node(
        d.tensor([batch, *d.shape(3, 3)], T.FLOAT, "mild"),
        d.tensor([regions, 4], T.FLOAT, (-0.1, 1.1)),
        d.tensor([regions], T.INT32, (0, batch.value)),
        d.given([d.between(1, 3), d.between(1, 3)], T.INT32),
        mode=d.pick("bilinear", "nearest"),
        extrapolation_value=d.maybe(2.0),
    )
