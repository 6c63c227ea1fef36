"""RotaryEmbedding and MRotaryEmbedding. heads.py names the layouts and sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onnx_importer._ops.microsoft.heads import merge_heads, split_heads
from onnx_importer._rewrite import Builder, InvalidNodeError, NodeView, Tensor, ms
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition


class _Layout(NamedTuple):
    interleaved: int = 0
    num_heads: int = 0
    rotary_embedding_dim: int = 0


# The CPU kernel ignores the scale. is_packed_batching only turns one of its checks off.
@decomposition(
    ms.RotaryEmbedding,
    neutral={"is_packed_batching": ANY, "scale": ANY},
)
def rotary_embedding(
    b: Builder,
    x: Tensor,  # merged or split
    position_ids: Tensor,  # [batch, length], or only the first position
    cos_cache: Tensor,  # [positions, half of the features that turn]
    sin_cache: Tensor,
    *,
    layout: _Layout,
) -> Tensor:
    x.require_rank(3, 4)
    if position_ids.rank < 2:
        position_ids = (b.arange(x.extent(-2)) + position_ids).unsqueeze(0)
    cos, sin = (_table(cache, layout).take(position_ids, 0) for cache in (cos_cache, sin_cache))
    return _rotate_either_layout(b, x, cos, sin, layout)


@decomposition(ms.MRotaryEmbedding, neutral={"is_packed_batching": ANY})
def multimodal_rotary_embedding(
    b: Builder,
    x: Tensor,
    position_ids: Tensor,  # [3, batch, length]: the time, the row and the column
    cos_cache: Tensor,
    sin_cache: Tensor,
    *,
    layout: _Layout,
    mrope_section: Sequence[int],  # how many angles follow each of the three
    mrope_layout: int = 0,  # 1 if they take turns
    scale: float = 1.0,
) -> Tensor:
    x.require_rank(3, 4)
    half = layout.rotary_embedding_dim // 2 or cos_cache.size(1)
    if len(mrope_section) != 3 or min(mrope_section) < 0 or sum(mrope_section) != half:
        raise InvalidNodeError(f"mrope_section must be three counts that add up to {half}")
    streams = np.repeat(range(3), mrope_section)
    if mrope_layout:
        rounds, turns = np.divmod(np.arange(half), 3)
        streams = np.where(rounds < np.take(mrope_section, turns), turns, 0)
    cells = position_ids.take(streams, 0).transpose([1, 2, 0]) * cos_cache.size(1) + range(half)
    cos, sin = (cache.reshape([-1]).take(cells, 0) * scale for cache in (cos_cache, sin_cache))
    return _rotate_either_layout(b, x, cos, sin, layout)


def _table(cache: Tensor, layout: _Layout) -> Tensor:
    """The kernel steps through a wider table as if its rows were just long enough."""
    half, rows = layout.rotary_embedding_dim // 2, cache.extent(0)
    if half in (0, cache.size(1)):
        return cache
    return cache.reshape([-1]).slice(0, 0, rows * half).reshape([rows, half])


def _rotate_either_layout(
    b: Builder, x: Tensor, cos: Tensor, sin: Tensor, layout: _Layout
) -> Tensor:
    if x.rank == 4:
        return rotate(b, x, cos, sin, bool(layout.interleaved))
    split = split_heads(x, layout.num_heads or x.size(2) // max(2 * cos.size(2), 1))
    return merge_heads(rotate(b, split, cos, sin, bool(layout.interleaved)))


def rotate(b: Builder, x: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool) -> Tensor:
    """Turn pairs of the first features of a split x, by the angles [batch, length, pairs].

    A pair is two neighbours if they are interleaved, and else one feature from each half.
    """
    half, cos, sin = cosines.size(2), cosines.unsqueeze(1), sines.unsqueeze(1)
    if is_interleaved:
        first, second = x.slice(3, 0, 2 * half, 2), x.slice(3, 1, 2 * half, 2)
    else:
        first, second = x.slice(3, 0, half), x.slice(3, half, 2 * half)
    parts = [first * cos - second * sin, first * sin + second * cos]
    if is_interleaved:
        pairs = b.concat([part.unsqueeze(4) for part in parts], 4)
        parts = [pairs.reshape([*x.extents()[:3], 2 * half])]
    return b.concat([*parts, x.slice(3, 2 * half)] if 2 * half < x.size(3) else parts, 3)


def _rotates_whole_split_heads(n: NodeView) -> bool:
    if n.attr("interleaved", 0) or n.attr("rotary_embedding_dim", 0) or n.attr("scale", 1) != 1:
        return False
    return n.x.rank == 4 and n.operand(1).rank == 2 and n.x.shape[-1] == 2 * n.operand(2).size(1)


_PARTS = {"rotary-embedding-forms": lambda n: not _rotates_whole_split_heads(n)}
_ANY_LAYOUT: dict[str, Any] = dict.fromkeys((*_Layout._fields, "scale", "is_packed_batching"), ANY)
FORMS = [form(ms.RotaryEmbedding, apart=_PARTS, **_ANY_LAYOUT)]
