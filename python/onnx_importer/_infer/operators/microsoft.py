"""The contrib operators that onnx-shape-inference gets wrong or lacks, and those of every language
model, which need not wait a second for it to load."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorProto

from onnx_importer._infer.operators.broadcasting import matrix_product
from onnx_importer._infer.operators.operands import Operands, Transfer
from onnx_importer._infer.operators.windows import convolution, window_counts
from onnx_importer._ir.types import Shape, TensorType, ValueType, innermost


def _group_query_attention(x: Operands) -> list[ValueType]:
    """Whether the cache grows depends on a value, so its new length is unknown."""
    dtype, shape = innermost(x.type(0))
    batch, length, hidden = shape if shape and len(shape) == 3 else (None,) * 3
    heads, shared = x.attr("num_heads") or 1, x.attr("kv_num_heads") or 1
    packed = heads if x.has(1) else heads + 2 * shared
    width = hidden // packed if isinstance(hidden, int) else None
    output = TensorType(dtype, (batch, length, None if width is None else width * heads))
    cache = TensorType(dtype, (batch, shared, None if x.has(3) else length, width))
    if x.has(3) and x.dtype(3) != dtype:  # a quantized cache may be packed
        cache = TensorType(x.dtype(3), (batch, shared, None, None))
    if x.attr("sliding_window_cache"):
        cache = innermost(x.type(3))
    return [output, cache, cache, TensorType(dtype, (batch, heads, length, None))]


def _packed_product(x: Operands) -> list[ValueType]:
    (dtype, shape), width = innermost(x.type(0)), int(x.attr("N" if x.attr("transB", 1) else "K"))
    return [TensorType(dtype, (*shape[:-1], width) if shape else None)]


def _gather_block_quantized(x: Operands) -> list[ValueType]:
    *outer, last = x.shape(0)
    shape = (*outer, last * (8 // x.attr("bits", 4) if x.dtype(0) == TensorProto.UINT8 else 1))
    axis = x.attr("gather_axis", 0) % len(shape)
    return [TensorType(x.dtype(2), (*shape[:axis], *x.shape(1), *shape[axis + 1 :]))]


def _quantized_attention(x: Operands) -> list[ValueType]:
    (batch, length, _), hidden, heads = x.shape(0), x.shape(1)[1] // 3, x.attr("num_heads")
    total = x.shape(8)[3] + length if x.has(8) else length
    shapes = (batch, length, hidden), (2, batch, heads, total, hidden // heads)
    return [TensorType(x.dtype(2), shape) for shape in shapes]


def _quantized_embedding(x: Operands) -> list[ValueType]:
    embedded = TensorType(TensorProto.FLOAT, (*x.shape(0), x.shape(2)[1]))
    return [embedded, TensorType(TensorProto.INT32, x.shape(0)[:1])]


def _quantized_lstm(x: Operands) -> list[ValueType]:
    (steps, batch, _), (directions, hidden, _) = x.shape(0), x.shape(2)
    state = TensorType(x.dtype(0), (directions, batch, hidden))
    return [TensorType(x.dtype(0), (steps, directions, batch, hidden)), state, state]


def _linear_attention(x: Operands) -> list[ValueType]:
    (batch, length, queries), values = x.shape(0), x.shape(2)[2]
    heads, shared = x.attr("q_num_heads"), x.attr("kv_num_heads")
    state = (batch, shared, queries // heads, values // shared)
    output = (batch, length, max(heads, shared) * (values // shared))
    return [TensorType(x.dtype(0), output), TensorType(x.dtype(3) or x.dtype(0), state)]


def _gated_delta_net(x: Operands) -> list[ValueType]:
    output = x.shape(2) if x.has(2) else (*x.shape(0)[:-1], *x.shape(6)[1:3])
    state = x.shape(6) if x.has(6) else (None, *output[-2:], x.shape(0)[-1])
    return [TensorType(x.dtype(0), output), TensorType(TensorProto.FLOAT, state)]


def _causal_conv(x: Operands) -> list[ValueType]:
    state = list(x.shape(0))
    state[1 if x.attr("channels_last") else 2] = (x.shape(1)[2] - 1) * x.attr("dilation", 1)
    return [x.type(0), x.type(3) if x.has(3) else TensorType(x.dtype(0), tuple(state))]


def _quantized_conv(x: Operands) -> list[ValueType]:
    (batch, *rest), (filters, _, *kernel) = x.shape(0), x.shape(3)
    if x.attr("channels_last"):
        return [TensorType(x.dtype(7), (batch, *window_counts(x, rest[:-1], kernel), filters))]
    return [TensorType(x.dtype(7), convolution(x, weights=3))]


def _unfold(x: Operands) -> list[ValueType]:
    shape, axis, size = list(x.shape(0)), x.attr("dim", -1), int(x.attr("size"))
    shape[axis] = (shape[axis] - size) // int(x.attr("step", 1)) + 1
    return [TensorType(x.dtype(0), (*shape, size))]


def _unique(x: Operands) -> list[ValueType]:
    indices = TensorType(TensorProto.INT64, x.shape(0))
    return [TensorType(x.dtype(0), (None,)), indices, indices._replace(shape=(None,))]


def _shaped(shape_of: Callable[[Operands], Shape], dtype: int = 0) -> Transfer:
    return lambda x: [TensorType(dtype or x.dtype(0), shape_of(x))]


def _integer_product(x: Operands) -> list[ValueType]:
    """The third operand of either is a scale, which has the result's type."""
    is_ranked = all(innermost(x.type(index)).shape is not None for index in (0, 1))
    return [TensorType(x.dtype(2), matrix_product(x.shape(0), x.shape(1)) if is_ranked else None)]


def _skip_normalization(x: Operands) -> list[ValueType]:
    shape = innermost(x.type(0)).shape
    statistic = TensorType(TensorProto.FLOAT, (*shape[:-1], 1) if shape else None)
    return [x.type(0), statistic, statistic, x.type(0)]


def _quantized_gemm(x: Operands) -> list[ValueType]:
    a, b = (innermost(x.type(index)).shape or (None, None) for index in (0, 3))
    shape = a[1 if x.attr("transA", 0) else 0], b[0 if x.attr("transB", 0) else 1]
    return [TensorType(x.dtype(8) if x.has(8) else TensorProto.FLOAT, shape)]


def _quantized_pool(x: Operands) -> list[ValueType]:
    if innermost(x.type(0)).shape is None:
        return [x.type(0)]
    batch, *rest = x.shape(0)
    is_last = x.attr("channels_last", 0) or x.node.op_type == "NhwcMaxPool"
    channels = rest.pop(-1 if is_last else 0)
    is_global = "Global" in x.node.op_type
    pooled: Shape = (
        (1,) * len(rest) if is_global else window_counts(x, rest, x.attr("kernel_shape"))
    )
    shape = (batch, *pooled, channels) if is_last else (batch, channels, *pooled)
    return [TensorType(x.dtype(0), shape)]


def _quantized_mean(x: Operands) -> list[ValueType]:
    dtype, shape = innermost(x.type(0))
    if not shape:
        return [TensorType(dtype, None)]
    axes = {axis % len(shape) for axis in x.attr("axes") or range(len(shape))}
    keeps = x.attr("keepdims", 1)
    dims = (
        1 if axis in axes else dim for axis, dim in enumerate(shape) if keeps or axis not in axes
    )
    return [TensorType(dtype, tuple(dims))]


_LIKE_THEIR_DATA = """BiasGelu FastGelu GatedAdd GatedRMSNorm Gelu Inverse MoE MRotaryEmbedding QMoE
    QuickGelu RotaryEmbedding ScaledSiLU"""
TABLE: dict[str, Transfer] = {
    **dict.fromkeys(_LIKE_THEIR_DATA.split(), lambda x: [x.type(0)]),
    # onnx-shape-inference ignores their transposes, so they stay untyped.
    **dict.fromkeys(("GemmFloat8", "QOrderedMatMul"), lambda _: []),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _integer_product),
    **dict.fromkeys(("MatMulBnb4", "MatMulNBits"), _packed_product),
    "CausalConvWithState": _causal_conv,
    "CDist": _shaped(lambda x: (x.shape(0)[0], x.shape(1)[0])),
    "CropAndResize": _shaped(lambda x: (x.shape(1)[0], x.shape(0)[1], None, None)),
    "DynamicQuantizeLSTM": _quantized_lstm,
    "GatedDeltaNet": _gated_delta_net,
    "GatherBlockQuantized": _gather_block_quantized,
    "GroupQueryAttention": _group_query_attention,
    "LinearAttention": _linear_attention,
    "LinearAttentionGate": lambda x: [x.type(0), x.type(0)],
    "MatMulInteger16": _shaped(lambda x: matrix_product(x.shape(0), x.shape(1)), TensorProto.INT32),
    "NhwcMaxPool": _quantized_pool,
    "Pad": _shaped(lambda x: (None,) * len(x.shape(0))),
    "QAttention": _quantized_attention,
    "QEmbedLayerNormalization": _quantized_embedding,
    "QGemm": _quantized_gemm,
    "QLinearConv": _quantized_conv,
    "QLinearAveragePool": _quantized_pool,
    "QLinearGlobalAveragePool": _quantized_pool,
    "QLinearReduceMean": _quantized_mean,
    "SkipLayerNormalization": _skip_normalization,
    "SkipSimplifiedLayerNormalization": _skip_normalization,
    "UnfoldTensor": _unfold,
    "Unique": _unique,
}
