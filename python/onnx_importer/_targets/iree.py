"""IREE's own limits. The witness of each is right through torch-mlir's linalg pipeline.

`tools/bench --only forms` measures the slow ones.
"""

from __future__ import annotations

import math

from onnx import TensorProto as T

from onnx_importer._builder import Operation
from onnx_importer._ops import blocked_matmul, conv_product, linear_algebra, reshape
from onnx_importer._ops.formulas.quantization import exact_runs
from onnx_importer._ops.formulas.rows import LARGE_MATRIX_ELEMENTS
from onnx_importer._ops.microsoft import block_quantized, quantized
from onnx_importer._proto.schemas import MICROSOFT
from onnx_importer._targets.limit import Effect, Limit, operators

# The places of the two matrices, and of their zero points.
_INTEGER_PRODUCTS = {
    "MatMulInteger": (0, 1, 2, 3),
    "MatMulIntegerToFloat": (0, 1, 4, 5),
    "QLinearMatMul": (0, 3, 2, 5),
}

# A Conv with fewer multiplications for each image takes under a millisecond in any form.
_LEAST_CONV_WORK = 1 << 20
# The most elements that the windows of one image may hold, and those of one channel. A Conv that
# IREE vectorizes gains only while its windows stay in the CPU's cache.
_MOST_COLUMNS, _MOST_TAPS, _MOST_TAPS_IF_VECTORIZED = 1 << 24, 1 << 20, 1 << 16


def _is_exact_in_floats(n: Operation) -> bool:
    left, right, *zero_points = _INTEGER_PRODUCTS[n.op_type]
    return bool(exact_runs(n.operand(left), n.operand(right), *map(n.optional, zero_points)))


def _often_has_one_row(n: Operation) -> bool:
    """Only in a decoder is the branch worth its compile time."""
    if not n.is_in_decoder or n.is_repeated or n.x.dtype != T.FLOAT:
        return False
    weights, transpose = n.operand(1), n.operand(1).made_by("Transpose")
    if (weights if transpose is None else transpose.x).is_computed or not weights.is_static:
        return False
    if weights.rank != 2 or math.prod(weights.sizes) < LARGE_MATRIX_ELEMENTS:
        return False
    # The static sizes of the rows are all 1, and some size is dynamic.
    return {size if isinstance(size, int) else None for size in n.x.shape[:-1]} - {1} == {None}


def _is_faster_as_product(n: Operation) -> bool:
    """With a dynamic plane, nothing would bound the memory that the windows take."""
    weights = n.operand(1).source
    if n.attr("group", 1) != 1 or not weights.is_literal or weights.dtype != T.FLOAT:
        return False
    if not all(isinstance(size, int) for size in (*n.x.shape[1:], *n.y.shape[1:])):
        return False
    filters, channels, *kernel = weights.sizes
    taps = math.prod([*kernel, *map(n.y.size, range(2, n.y.rank))])
    if filters * channels * taps < _LEAST_CONV_WORK:
        return False
    if conv_product.is_pointwise(n):
        return True
    is_vectorized = n.y.size(-1) % 4 == 0 and max(n.attr("strides", ()), default=1) == 1
    most = _MOST_TAPS_IF_VECTORIZED if is_vectorized else _MOST_TAPS
    return taps <= most and channels * taps <= _MOST_COLUMNS


LIMITS = (
    Limit(
        id="size-deduced-as-one",
        on=operators("Concat Conv"),
        effect=Effect.FAILS,
        why="a dynamic size that has to be 1 here becomes 0 in a Conv of the same tensor",
        when=lambda n: any(n.operand(i).is_computed for i, _ in reshape.sizes_that_must_be_one(n)),
        fixes=[reshape.with_static_ones],
    ),
    Limit(
        id="matmul-n-bits-groups",
        on=operators("MatMulNBits", MICROSOFT),
        effect=Effect.FAILS,
        why="g_idx is lacking",
        when=lambda n: n.has(4),
        fixes=[block_quantized.matmul_n_bits],
    ),
    Limit(
        id="matmul-n-bits-unpacking",
        on=operators("MatMulNBits", MICROSOFT),
        effect=Effect.SLOW,
        why="the weights are unpacked one by one, at every call",
        fixes=[block_quantized.matmul_n_bits_by_rows, block_quantized.matmul_n_bits],
    ),
    Limit(
        id="matmul-blocked-weights",
        on=operators("MatMul"),
        effect=Effect.SLOW,
        why="4-bit weights are unpacked one by one, at every call",
        when=lambda n: blocked_matmul.blocked_weights(n) is not None,
        fixes=[blocked_matmul.keep_packed],
        absorbs=operators("DequantizeLinear"),
    ),
    Limit(
        id="matmul-one-row",
        on=operators("MatMul"),
        effect=Effect.SLOW,
        why="a product with a dynamic number of rows is tiled for many, and a decoder has one",
        when=_often_has_one_row,
        fixes=[linear_algebra.one_row_apart],
        is_corrected_around=True,
    ),
    Limit(
        id="conv-direct",
        on=operators("Conv"),
        effect=Effect.SLOW,
        why="it is slower than a matrix product, and far slower with a stride or an odd width",
        when=_is_faster_as_product,
        fixes=[conv_product.as_product],
    ),
    Limit(
        id="integer-product-width",
        on=operators("MatMulInteger QLinearMatMul") | operators("MatMulIntegerToFloat", MICROSOFT),
        effect=Effect.SLOW,
        why="8-bit products are summed in 64 bits",
        when=_is_exact_in_floats,
        fixes=[
            linear_algebra.centred_product,
            linear_algebra.quantized_product,
            quantized.matmul_integer_to_float,
        ],
    ),
)
