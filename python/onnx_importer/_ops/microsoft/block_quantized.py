"""Products with, and lookups in, weights that are quantized in blocks and packed into bytes."""

from __future__ import annotations

from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.formulas.packed_product import PackedMatrix, is_large_matrix, packed_product
from onnx_importer._ops.formulas.packing import WIDTHS, first_of, merge_last, unpack
from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, ms
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import decomposition
from onnx_importer._rewrite.view import always

# The two 4-bit floats of bitsandbytes. NF4's are quantiles of the normal distribution.
_FP4 = [sign * size / 12 for sign in (1, -1) for size in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    *(-1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0),
]
_IGNORED_ZERO_POINTS = (
    "packed zero points are ignored beside g_idx, as by ONNX Runtime's CPU kernel and against its "
    "schema; store them as floats to have them used"
)
# accuracy_level allows a kernel to be less exact, and does not require it.
_NEUTRAL = {"accuracy_level": ANY, "weight_prepacked": [0]}


class _Sizes(NamedTuple):
    K: int
    N: int
    block_size: int
    bits: int = 4


@decomposition(ms.MatMulNBits, neutral=_NEUTRAL)
def matmul_n_bits(
    b: Builder,
    x: Tensor,  # [..., K]
    packed: Tensor,  # [N, blocks, block_size * bits / 8]
    scales: Tensor,  # N * blocks
    zero_points: Tensor | None,  # likewise, and packed if they are bytes
    g_idx: Tensor | None,  # [K], the block of each column if they are not in order
    bias: Tensor | None,
    *,
    sizes: _Sizes,
) -> Tensor:
    if g_idx is not None and zero_points is not None and zero_points.dtype == T.UINT8:
        b.warnings.append(("zero-points-ignored", _IGNORED_ZERO_POINTS))
        zero_points = None
    matrix = _matrix(b, packed, scales, zero_points, sizes)
    if g_idx is None:
        if _gains_from_words(b, packed, matrix):
            *outer, length = matrix.codes.sizes
            matrix = matrix._replace(codes=b.packed_words(packed, [*outer, length // 2]))
        return packed_product(b, _of_depth(x, sizes.K), matrix).plus(bias)
    groups = g_idx.slice(0, 0, sizes.K)
    codes = first_of(merge_last(unpack(matrix.codes, sizes.bits)), sizes.K)
    steps = codes - (matrix.centre.take(groups, 1) if matrix.centre.rank else matrix.centre)
    return (x @ (steps.cast(x.dtype) * matrix.scales.take(groups, 1)).transpose([1, 0])).plus(bias)


def _gains_from_words(b: Builder, packed: Tensor, matrix: PackedMatrix) -> bool:
    """IREE sums a block's words one by one, so two bytes to a word halve that.

    A table that is also gathered from would be in the binary twice, unless it is a parameter.
    """
    is_shared = any(user is None or user.op_type != "MatMulNBits" for user in packed.users)
    if not packed.is_literal or (is_shared and not packed.may_be_parameter):
        return False
    is_large = is_large_matrix(b, matrix.codes.size(0) * matrix.inputs)
    return is_large and matrix.bits > 2 and matrix.codes.size(2) % 2 == 0


def _of_depth(x: Tensor, depth: int) -> Tensor:
    return x if x.shape[x.axis(-1)] == depth else x.reshape([*x.extents()[:-1], depth])


def _matrix(
    b: Builder, packed: Tensor, scales: Tensor, zero_points: Tensor | None, sizes: _Sizes
) -> PackedMatrix:
    depth, width, block_size, bits = sizes
    if bits not in WIDTHS:
        raise unsupported(b.node, f"{bits} bits")
    if min(depth, width, block_size) < 1:
        raise InvalidNodeError("K, N and block_size must be positive")
    blocks = -(-depth // block_size)
    if zero_points is None:
        centre = b.const(2 ** (bits - 1), T.FLOAT)
    elif zero_points.dtype == T.UINT8:
        centre = first_of(unpack(zero_points.reshape([width, -1]), bits), blocks)
    else:
        centre = zero_points.cast(T.FLOAT).reshape([width, blocks])
    codes = _of_shape(packed, (width, blocks, block_size * bits // 8))
    return PackedMatrix(codes, bits, _of_shape(scales, (width, blocks)), centre)


def _of_shape(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    return x if x.is_static and x.shape == shape else x.reshape(shape)


@decomposition(ms.MatMulBnb4, neutral={"training_mode": ANY})
def matmul_bnb4(
    b: Builder,
    x: Tensor,
    packed: Tensor,  # all of [N, K] as one vector, so a block may span rows
    absmax: Tensor,  # [blocks]
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
) -> Tensor:
    if min(K, N, block_size) < 1 or quant_type not in (0, 1):
        raise InvalidNodeError("K, N and block_size must be positive, and quant_type 0 or 1")
    codes = first_of(unpack(packed.reshape([-1]), 4, highest_first=True), N * K).cast(T.INT64)
    scales = absmax.reshape([-1]).take(b.arange(N * K) // block_size, 0)
    rows = (x.like(_NF4 if quant_type else _FP4).take(codes, 0) * scales).reshape([N, K])
    return x @ (rows.transpose([1, 0]) if transB else rows)


@decomposition(ms.GatherBlockQuantized)
def gather_block_quantized(
    b: Builder,
    data: Tensor,  # packed along the last axis if it is uint8
    indices: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    *,
    bits: int = 4,
    block_size: int = 128,  # 0 for the whole axis
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """Only what is picked gets dequantized."""
    is_packed = data.dtype == T.UINT8
    if is_packed and bits not in WIDTHS:
        raise unsupported(b.node, f"{bits} bits")
    axis, blocked = data.axis(gather_axis), data.axis(quantize_axis)
    count, wanted = data.size(axis), indices.cast(T.INT64)
    wanted = (wanted < 0).where(wanted + count, wanted)
    rows = wanted.clamp(0, count - 1)
    # Where the blocked axis is in the result.
    moved = blocked if blocked < axis else blocked + indices.rank - 1

    def picked(table: Tensor, at: Tensor) -> Tensor:
        if table.dtype == T.UINT8:
            return unpack(table.take(at, axis), bits)
        at = at.apply("Min", table.size(axis) - 1)
        is_4_bit = table.dtype in (T.INT4, T.UINT4) and table.is_literal
        if not is_4_bit or axis == table.rank - 1 or table.size(-1) % 2:
            return table.cast(T.FLOAT).take(at, axis)
        # A GPU gathers only whole bytes.
        pairs = b.packed_bytes(table, [*table.sizes[:-1], table.size(-1) // 2])
        fields = unpack(pairs.take(at, axis), 4)
        return fields if table.dtype == T.UINT4 else (fields > 7).where(fields - 16, fields)

    codes = picked(data, rows)

    def for_each_code(table: Tensor) -> Tensor:
        if blocked == axis:
            return picked(table, rows // (block_size or count))
        length = codes.size(moved)
        return picked(table, rows).take(b.arange(length) // (block_size or length), moved)

    if zero_points is not None:
        codes -= for_each_code(zero_points)
    elif is_packed:
        codes -= 2 ** (bits - 1)
    is_inside = rows.equals(wanted).unsqueeze(*range(axis + 1 - data.rank, 0))
    return is_inside.where(codes * for_each_code(scales), 0).cast(scales.dtype)


matmul_n_bits_by_row_count = matmul_n_bits.tuned(
    "matmul-n-bits-by-row-count", always, "the weights are unpacked one by one, at every call"
)
