"""RotaryEmbedding. heads.py names the layouts and sizes."""

from __future__ import annotations

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import ANY_VALUE, decomposition
from onnx_importer._ops.microsoft.heads import merge_heads, split_heads
from onnx_importer._proto.schemas import MICROSOFT


# The CPU kernel ignores the scale.
@decomposition(
    "RotaryEmbedding", domain=MICROSOFT, neutral={"is_packed_batching": [0], "scale": ANY_VALUE}
)
def rotary_embedding(
    b: Builder,
    x: Tensor,  # merged or split
    position_ids: Tensor,  # [batch, length], or only the first position
    cos_cache: Tensor,  # [positions, half of the features that turn]
    sin_cache: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    x.require_rank(3, 4)
    split = x
    if x.rank == 3:
        split = split_heads(x, num_heads or x.size(2) // max(2 * cos_cache.size(1), 1))
    if position_ids.rank < 2:
        position_ids = (b.arange(split.extent(2)) + position_ids).unsqueeze(0)
    if rotary_embedding_dim and rotary_embedding_dim != 2 * cos_cache.size(1):
        # The kernel steps through a wider table as if its rows were just long enough.
        half, flat = rotary_embedding_dim // 2, [t.reshape([-1]) for t in (cos_cache, sin_cache)]
        rows = cos_cache.extent(0)
        cos_cache, sin_cache = (t.slice(0, 0, rows * half).reshape([rows, half]) for t in flat)
    rotated = rotate(b, split, position_ids, cos_cache, sin_cache, bool(interleaved))
    return merge_heads(rotated) if x.rank == 3 else rotated


def rotate(
    b: Builder, x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool
) -> Tensor:
    """Turn pairs of the first features of a split x, by the angles of each token's position.

    A pair is two neighbours if they are interleaved, and else one feature from each half.
    """
    half = cosines.size(1)
    cos, sin = (table.take(positions, 0).unsqueeze(1) for table in (cosines, sines))
    if is_interleaved:
        first, second = x.slice(3, 0, 2 * half, 2), x.slice(3, 1, 2 * half, 2)
    else:
        first, second = x.slice(3, 0, half), x.slice(3, half, 2 * half)
    parts = [first * cos - second * sin, first * sin + second * cos]
    if is_interleaved:
        pairs = b.concat([part.unsqueeze(4) for part in parts], 4)
        parts = [pairs.reshape([*x.extents()[:3], 2 * half])]
    return b.concat([*parts, x.slice(3, 2 * half)] if 2 * half < x.size(3) else parts, 3)
