"""GroupQueryAttention, in which several query heads share each head of keys and values.

heads.py names the layouts and sizes. The cache has `slots` places for each sample:

    | its past | its new tokens | zeros |
    0          start            start + length
"""

from __future__ import annotations

from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Extent, InvalidNodeError, Tensor
from onnx_importer._ops.decomposition import ANY_VALUE, Results, decomposition
from onnx_importer._ops.microsoft.heads import merge_heads, scaled_scores, split_heads
from onnx_importer._ops.microsoft.rotary_embedding import rotate
from onnx_importer._proto.schemas import MICROSOFT

_MASKED_SCORE = -1e30  # finite, so that a row of padding gives no NaN


class _Scoring(NamedTuple):
    local_window_size: int = -1
    scale: float = 0.0
    softcap: float = 0.0


@decomposition(
    "GroupQueryAttention",
    domain=MICROSOFT,
    neutral={
        "causal": [1],
        "smooth_softmax": [-1, 0],
        **{name: [0] for name in ("kv_cache_bit_width", "qk_output", "sliding_window_cache")},
        **{name: ["NONE"] for name in ("k_quant_type", "v_quant_type")},
        # These mean nothing without the weights of the norms.
        **dict.fromkeys(("k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon"), ANY_VALUE),
    },
    lacks=[
        *("attention_bias", "head_sink", "k_scale", "v_scale"),
        *("q_norm_weight", "k_norm_weight", "query_seqlens"),
    ],
)
def group_query_attention(
    b: Builder,
    query: Tensor,  # merged, and followed by the key and the value if those are omitted
    key: Tensor | None,  # merged
    value: Tensor | None,
    past_key: Tensor | None,  # split
    past_value: Tensor | None,
    seqlens_k: Tensor,  # [batch], the last position of each sample
    total_sequence_length: Tensor,  # that of the longest sample
    cos_cache: Tensor | None,
    sin_cache: Tensor | None,
    position_ids: Tensor | None,  # [batch, length]
    *,
    num_heads: int,
    kv_num_heads: int,
    scoring: _Scoring,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
) -> Results:
    query, key, value = _split_operands(query, key, value, num_heads, kv_num_heads)
    batch, length = query.extent(0), query.extent(2)
    longest = total_sequence_length.cast(T.INT64).scalar()
    totals = seqlens_k.cast(T.INT64).reshape([batch, 1]) + 1
    # A first prompt starts at position 0, however much of it is padding.
    starts = longest.equals(length).where(0, totals - length)
    places = starts + b.arange(length)  # [batch, length], of the new tokens in the cache

    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise InvalidNodeError("do_rotary needs cos_cache and sin_cache")
        positions = places
        if position_ids is not None:  # in a first prompt, the kernel counts on from the first one
            first = position_ids.take(0, 0).take(0, 0)
            positions = longest.equals(length).where(first + places, position_ids)
        query = rotate(b, query, positions, cos_cache, sin_cache, bool(rotary_interleaved))
        if key.shape[2] != 0:
            key = rotate(b, key, positions, cos_cache, sin_cache, bool(rotary_interleaved))

    slots = length
    if past_key is not None and past_value is not None and key.shape[2] == 0:
        # Another layer has filled the cache, which this one shares.
        key, value, slots = past_key, past_value, past_key.extent(2)
    elif past_key is not None and past_value is not None:
        # The past is either a buffer with room to spare, or just as long as it needs to be.
        # As the size of a tensor, it is known to be the same wherever it is used.
        slots = b.arange(longest.apply("Max", past_key.extent(2))).extent(0)
        key = _updated_cache(b, past_key, key, starts, slots)
        value = _updated_cache(b, past_value, value, starts, slots)

    is_hidden = _hidden_keys(b, places, totals, slots, scoring.local_window_size)
    return [merge_heads(_attend(query, key, value, is_hidden, slots, scoring)), key, value]


def _split_operands(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int
) -> tuple[Tensor, Tensor, Tensor]:
    if kv_heads < 1 or heads % kv_heads:
        raise InvalidNodeError("num_heads must be a multiple of kv_num_heads")
    if key is not None and value is not None:
        return split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)
    packed, keys_end = split_heads(query, heads + 2 * kv_heads), heads + kv_heads
    return packed.slice(1, 0, heads), packed.slice(1, heads, keys_end), packed.slice(1, keys_end)


def _updated_cache(b: Builder, past: Tensor, new: Tensor, starts: Tensor, slots: Extent) -> Tensor:
    """Fill each slot from the past and the new tokens, which are first joined end to end."""
    batch, heads, length, width = new.extents()
    slot, past_length = b.arange(slots), past.extent(2)
    source = (slot < starts).where(slot, slot - starts + past_length)
    indices = source.clamp(0, past_length + length - 1).unsqueeze(1, 3)
    joined = b.concat([past, new], 2)
    picked = b.op("GatherElements", joined, indices.expand([batch, heads, slots, width]), axis=2)
    return (slot < starts + length).unsqueeze(1, 3).where(picked, 0)


def _hidden_keys(b: Builder, places: Tensor, totals: Tensor, slots: Extent, window: int) -> Tensor:
    """Return [batch, 1, length, slots]: the future, the padding, and what has left the window."""
    age = places.unsqueeze(1, 3) - b.arange(slots)
    is_hidden = (age < 0) | ~(b.arange(slots) < totals.unsqueeze(1, 2))
    return is_hidden | (age > window - 1) if window >= 0 else is_hidden


def _attend(
    query: Tensor, key: Tensor, value: Tensor, is_hidden: Tensor, slots: Extent, scoring: _Scoring
) -> Tensor:
    """The query heads that share keys become further rows, so that no key is repeated."""
    batch, heads, length, width = query.extents()
    kv_heads = key.size(1)
    rows = length * (query.size(1) // kv_heads)
    grouped = query.reshape([batch, kv_heads, rows, width])
    scores = scaled_scores(grouped, key, scoring.scale).cast(T.FLOAT)
    if scoring.softcap:
        scores = (scores / scoring.softcap).apply("Tanh") * scoring.softcap
    scores = is_hidden.where(_MASKED_SCORE, scores.reshape([batch, heads, length, slots]))
    weights = scores.apply("Softmax", axis=3).cast(value.dtype)
    mixed = weights.reshape([batch, kv_heads, rows, slots]) @ value
    return mixed.reshape([batch, heads, length, width])
