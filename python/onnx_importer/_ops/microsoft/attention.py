"""Attention and MultiHeadAttention. heads.py names the layouts and sizes."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.microsoft.heads import merge_heads, scaled_scores, split_heads
from onnx_importer._ops.microsoft.quantized import matmul_integer_to_float
from onnx_importer._rewrite import Builder, Extent, InvalidNodeError, Tensor, ms
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import Results, decomposition

_LOWEST = -3.4028234e38


class _Scoring(NamedTuple):
    mask_filter_value: float = -10000.0  # is added to the score of a masked key
    scale: float = 0.0
    unidirectional: int = 0


# Without do_rotary, rotary_embedding_dim means nothing.
@decomposition(
    ms.Attention,
    neutral={"do_rotary": [0], "past_present_share_buffer": [0], "rotary_embedding_dim": ANY},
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
    operands = _split_packed((x @ weights).plus(bias), num_heads, qkv_hidden_sizes)
    return _attend_with_past(b, *operands, mask_index, past, attention_bias, scoring)


@decomposition(ms.QAttention, neutral={"do_rotary": [0], "past_present_share_buffer": [0]})
def quantized_attention(
    b: Builder,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask_index: Tensor | None,
    x_zero_point: Tensor | None,
    weight_zero_point: Tensor | None,
    past: Tensor | None,
    *,
    num_heads: int,
    scoring: _Scoring,
) -> Results:
    parameters = x_scale, weight_scale, x_zero_point, weight_zero_point
    operands = _split_packed(matmul_integer_to_float(b, x, weights, *parameters, bias), num_heads)
    return _attend_with_past(b, *operands, mask_index, past, None, scoring)


def _split_packed(
    packed: Tensor, heads: int, sizes: Sequence[int] = ()
) -> tuple[Tensor, Tensor, Tensor]:
    ends = accumulate(sizes or [packed.size(2) // 3] * 3, initial=0)
    query, key, value = (split_heads(packed.slice(2, *span), heads) for span in pairwise(ends))
    return query, key, value


def _attend_with_past(
    b: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    scoring: _Scoring,
) -> Results:
    start = 0 if past is None else past.extent(3)
    if past is not None:
        key, value = b.concat([past.take(0, 0), key], 2), b.concat([past.take(1, 0), value], 2)
    output = _mix(_scores(b, query, key, mask, bias, scoring, start), value)
    if b.node.result(1) is None:
        return output
    return [output, b.concat([key.unsqueeze(0), value.unsqueeze(0)], 0)]


@decomposition(ms.MultiHeadAttention, lacks=["past_sequence_length", "cache_indirection"])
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
    scores = _scores(b, query, key, key_padding_mask, attention_bias, scoring, start)
    return [_mix(scores, value), key, value, scores.cast(query.dtype)]


def _mix(scores: Tensor, value: Tensor) -> Tensor:
    weights = scores.apply("Softmax", axis=3).vouched().cast(value.dtype)
    return merge_heads((weights @ value).vouched())


def _scores(
    b: Builder,
    query: Tensor,
    key: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    scoring: _Scoring,
    start: Extent,
) -> Tensor:
    """The operands are split. `start` is the first query's position."""
    scores = scaled_scores(query, key, scoring.scale).plus(
        None if bias is None else bias.cast(T.FLOAT)
    )
    if mask is not None:
        penalty = b.const(scoring.mask_filter_value, T.FLOAT)
        scores += _visible_keys(b, mask, query, key).where(0, penalty)
    if scoring.unidirectional:
        rows = b.arange(query.extent(2)).unsqueeze(1)
        is_future = b.arange(key.extent(2)) > rows + start
        if key.shape[2] != query.shape[2]:  # the kernel hides nothing from the last query
            is_future &= rows < query.extent(2) - 1
        scores = is_future.where(_LOWEST, scores)
    return scores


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
    before_end = positions < bounds.take(b.arange(batch), 0).unsqueeze(1, 2, 3)
    if mask.shape[0] == query.shape[0]:
        return before_end
    count = b.as_tensor(mask.extent(0))
    starts = bounds.take((b.arange(batch) + batch).apply("Min", count - 1), 0)
    return before_end & ~(positions < count.equals(batch * 2).where(starts, 0).unsqueeze(1, 2, 3))
