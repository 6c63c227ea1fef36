"""Attention and MultiHeadAttention. heads.py names the layouts and sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Extent, InvalidNodeError, Tensor
from onnx_importer._ops.decomposition import ANY_VALUE, Results, decomposition, unsupported
from onnx_importer._ops.microsoft.heads import merge_heads, scaled_scores, split_heads
from onnx_importer._proto.schemas import MICROSOFT


class _Scoring(NamedTuple):
    mask_filter_value: float = -10000.0  # is added to the score of a masked key
    scale: float = 0.0
    unidirectional: int = 0


# Without do_rotary, rotary_embedding_dim means nothing.
@decomposition(
    "Attention",
    domain=MICROSOFT,
    neutral={"do_rotary": [0], "past_present_share_buffer": [0], "rotary_embedding_dim": ANY_VALUE},
    lacks=["past_sequence_length"],
)
def attention(
    b: Builder,
    x: Tensor,  # [batch, length, features]
    weights: Tensor,  # [features, the merged query, key and value side by side]
    bias: Tensor | None,
    mask_index: Tensor | None,
    past: Tensor | None,  # the split keys and values, stacked
    attention_bias: Tensor | None,
    *,
    num_heads: int,
    scoring: _Scoring,
    qkv_hidden_sizes: Sequence[int] = (),
) -> Results:
    if len(qkv_hidden_sizes) not in (0, 3):
        raise InvalidNodeError("qkv_hidden_sizes must have three entries")
    packed = (x @ weights).plus(bias)
    q_size, k_size, v_size = qkv_hidden_sizes or [weights.size(1) // 3] * 3
    query, key, value = (
        split_heads(packed.slice(2, start, start + size), num_heads)
        for start, size in ((0, q_size), (q_size, k_size), (q_size + k_size, v_size))
    )
    start = 0 if past is None else past.extent(3)
    if past is not None:
        key, value = b.concat([past.take(0, 0), key], 2), b.concat([past.take(1, 0), value], 2)
    output = _attend(b, query, key, value, mask_index, attention_bias, scoring, start)
    if b.node.result(1) is None:
        return output
    return [output, b.concat([key.unsqueeze(0), value.unsqueeze(0)], 0)]


@decomposition(
    "MultiHeadAttention", domain=MICROSOFT, lacks=["past_sequence_length", "cache_indirection"]
)
def multi_head_attention(
    b: Builder,
    query: Tensor,  # merged
    key: Tensor | None,  # merged, or split with its bias applied
    value: Tensor | None,  # likewise
    bias: Tensor | None,  # of the query, key and value, end to end
    key_padding_mask: Tensor | None,
    attention_bias: Tensor | None,
    past_key: Tensor | None,  # split
    past_value: Tensor | None,
    *,
    num_heads: int,
    scoring: _Scoring,
) -> Results:
    if query.rank != 3 or key is None or value is None:
        raise unsupported(b.node, "packed operands")
    hidden = query.size(2)

    def as_split(x: Tensor, start: int) -> Tensor:
        if x.rank == 4:
            return x
        own_bias = None if bias is None else bias.slice(0, start, start + x.size(2))
        return split_heads(x.plus(own_bias), num_heads)

    query, key, value = as_split(query, 0), as_split(key, hidden), as_split(value, 2 * hidden)
    start = 0 if past_key is None else past_key.extent(2)
    if past_key is not None and past_value is not None:
        key, value = b.concat([past_key, key], 2), b.concat([past_value, value], 2)
    return [
        _attend(b, query, key, value, key_padding_mask, attention_bias, scoring, start),
        key,
        value,
    ]


def _attend(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    scoring: _Scoring,
    start: Extent,
) -> Tensor:
    """Take split operands, and return the merged result. `start` is the first query's position."""
    scores = scaled_scores(query, key, scoring.scale).plus(bias).cast(T.FLOAT)
    if mask is not None:
        penalty = b.const(scoring.mask_filter_value, T.FLOAT)
        scores += _visible_keys(b, mask, query, key).where(0, penalty)
    if scoring.unidirectional:
        rows = b.arange(query.extent(2)).unsqueeze(1)
        is_future = b.arange(key.extent(2)) > rows + start
        if key.shape[2] != query.shape[2]:  # the kernel hides nothing from the last query
            is_future &= rows < query.extent(2) - 1
        scores = is_future.where(-math.inf, scores)
    return merge_heads(scores.apply("Softmax", axis=3).cast(value.dtype) @ value)


def _visible_keys(b: Builder, mask: Tensor, query: Tensor, key: Tensor) -> Tensor:
    """Return a mask of any form as one that broadcasts against the scores."""
    if mask.rank == 2:  # [batch, total]
        return (mask > 0).unsqueeze(1, 2)
    if mask.rank == 3:  # [batch, length, total]
        return (mask > 0).unsqueeze(1)
    if mask.rank != 1:
        raise unsupported(b.node, f"a mask of rank {mask.rank}")
    # A vector has the end of each sample's keys, and then perhaps the start of each.
    batch, positions, bounds = query.extent(0), b.arange(key.extent(2)), mask.cast(T.INT64)
    before_end = positions < bounds.slice(0, 0, batch).unsqueeze(1, 2, 3)
    if mask.shape[0] == query.shape[0]:
        return before_end
    if mask.size(0) != 2 * query.size(0):
        raise unsupported(b.node, f"a mask of {mask.size(0)} bounds")
    return before_end & ~(positions < bounds.slice(0, batch).unsqueeze(1, 2, 3))
