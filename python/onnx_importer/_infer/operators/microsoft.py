"""The contrib operators that onnx-shape-inference gets wrong, and those of every language model,
which need not wait a second for it to load."""

from __future__ import annotations

from onnx import TensorProto

from onnx_importer._graph.types import Shape, TensorType, ValueType, innermost
from onnx_importer._infer.operators.broadcasting import matrix_product
from onnx_importer._infer.operators.operands import Operands, Transfer
from onnx_importer._infer.operators.windows import window_counts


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
    return [output, cache, cache]


def _matmul_n_bits(x: Operands) -> list[ValueType]:
    dtype, shape = innermost(x.type(0))
    return [TensorType(dtype, (*shape[:-1], int(x.attr("N"))) if shape else None)]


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
    is_last = x.attr("channels_last", 0)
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
    axes = {axis % len(shape) for axis in x.attr("axes", range(len(shape)))}
    keeps = x.attr("keepdims", 1)
    dims = (
        1 if axis in axes else dim for axis, dim in enumerate(shape) if keeps or axis not in axes
    )
    return [TensorType(dtype, tuple(dims))]


_LIKE_THEIR_DATA = ("BiasGelu", "FastGelu", "Gelu", "QuickGelu", "RotaryEmbedding")
TABLE: dict[str, Transfer] = {
    **dict.fromkeys(_LIKE_THEIR_DATA, lambda x: [x.type(0)]),
    # onnx-shape-inference ignores their transposes, so they stay untyped.
    **dict.fromkeys(("GemmFloat8", "QOrderedMatMul"), lambda _: []),
    **dict.fromkeys(("DynamicQuantizeMatMul", "MatMulIntegerToFloat"), _integer_product),
    "GroupQueryAttention": _group_query_attention,
    "MatMulNBits": _matmul_n_bits,
    "QGemm": _quantized_gemm,
    "QLinearAveragePool": _quantized_pool,
    "QLinearGlobalAveragePool": _quantized_pool,
    "QLinearReduceMean": _quantized_mean,
    "SkipLayerNormalization": _skip_normalization,
    "SkipSimplifiedLayerNormalization": _skip_normalization,
}
