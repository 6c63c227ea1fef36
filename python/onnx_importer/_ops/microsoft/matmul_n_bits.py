"""MatMulNBits, whose weights are quantized in blocks and packed into bytes."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Builder, InvalidNodeError, Tensor
from onnx_importer._ops.decomposition import ANY_VALUE, decomposition, unsupported
from onnx_importer._proto.schemas import MICROSOFT


# accuracy_level allows a kernel to be less exact, and does not require it.
@decomposition(
    "MatMulNBits", domain=MICROSOFT, neutral={"accuracy_level": ANY_VALUE, "weight_prepacked": [0]}
)
def unpack_weights(
    b: Builder,
    x: Tensor,  # [..., K]
    packed: Tensor,  # [N, blocks, block_size * bits / 8]
    scales: Tensor,  # N * blocks
    zero_points: Tensor | None,  # likewise, and packed if they are bytes
    g_idx: Tensor | None,  # [K], the block of each column if they are not in order
    bias: Tensor | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
) -> Tensor:
    if bits not in (2, 4, 8):
        raise unsupported(b.node, f"{bits} bits")
    if min(K, N, block_size) < 1:
        raise InvalidNodeError("K, N and block_size must be positive")
    blocks = -(-K // block_size)
    codes = _unpack(b, packed.reshape([N, -1]), bits).reshape([N, blocks, block_size])
    if zero_points is None:
        centre = codes.like(2 ** (bits - 1))
    elif zero_points.dtype == T.UINT8:
        centre = _unpack(b, zero_points.reshape([N, -1]), bits).slice(1, 0, blocks).unsqueeze(2)
    else:
        centre = zero_points.cast(T.FLOAT).reshape([N, blocks, 1])
    scales = scales.reshape([N, blocks, 1])

    def as_rows(blocked: Tensor) -> Tensor:
        rows = blocked.reshape([N, blocks * block_size])
        return rows if blocks * block_size == K else rows.slice(1, 0, K)

    if g_idx is None:
        rows = as_rows((codes - centre).cast(x.dtype) * scales)
    else:
        groups = g_idx.slice(0, 0, K)
        centre = centre.squeeze(2).take(groups, 1) if centre.rank else centre
        rows = (as_rows(codes) - centre).cast(x.dtype) * scales.squeeze(2).take(groups, 1)
    return (x @ rows.transpose([1, 0])).plus(bias)


def _unpack(b: Builder, packed: Tensor, bits: int) -> Tensor:
    """Return the fields in each byte of a matrix, lowest first, as floats."""
    rest, fields = packed.cast(T.FLOAT), []
    for _ in range(8 // bits - 1):
        high = (rest * 0.5**bits).apply("Floor")
        fields.append(rest - high * 2**bits)
        rest = high
    rows, columns = packed.sizes
    joined = b.concat([field.unsqueeze(2) for field in (*fields, rest)], 2)
    return joined.reshape([rows, columns * 8 // bits])
