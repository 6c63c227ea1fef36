"""GroupQueryAttention, in which several query heads share each head of keys and values.

heads.py names the layouts and sizes, and kv_cache.py says where the tokens are.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.formulas.statistics import normalized
from onnx_importer._ops.microsoft import kv_cache
from onnx_importer._ops.microsoft.heads import merge_heads, scaled_scores, split_heads
from onnx_importer._ops.microsoft.kv_cache import Cached, Coding, Span
from onnx_importer._ops.microsoft.rotary_embedding import rotate
from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, ms
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition

_MASKED_SCORE = -1e30  # finite, so that a row of padding gives no NaN


class _Scoring(NamedTuple):
    causal: int = 1
    local_window_size: int = -1
    scale: float = 0.0
    smooth_softmax: int = 0  # 1 is a sink of 0 for every head
    softcap: float = 0.0


class _Norms(NamedTuple):
    qk_norm_epsilon: float = 1e-6
    q_norm_epsilon: float = 0.0
    k_norm_epsilon: float = 0.0


# The shapes of the scales say the same as the types of quantization.
@decomposition(
    ms.GroupQueryAttention,
    neutral={"k_quant_type": ANY, "v_quant_type": ANY},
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
    attention_bias: Tensor | None,  # [batch or 1, heads or 1, length, positions]
    head_sink: Tensor | None,  # [heads], the score of a further key whose value is 0
    k_scale: Tensor | None,
    v_scale: Tensor | None,
    q_norm_weight: Tensor | None,
    k_norm_weight: Tensor | None,
    query_seqlens: Tensor | None,  # [batch], the new tokens that are not padding
    *,
    num_heads: int,
    kv_num_heads: int,
    scoring: _Scoring,
    norms: _Norms,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    sliding_window_cache: int = 0,
    kv_cache_bit_width: int = 0,
    qk_output: int = 0,  # 1 for the scores, and 2 for their softmax
) -> Results:
    query, key, value = _split_operands(query, key, value, num_heads, kv_num_heads)
    query = _normalize(query, q_norm_weight, norms.q_norm_epsilon or norms.qk_norm_epsilon)
    key = _normalize(key, k_norm_weight, norms.k_norm_epsilon or norms.qk_norm_epsilon)
    batch, length = query.extent(0), query.extent(2)
    longest = total_sequence_length.cast(T.INT64).scalar()
    totals = seqlens_k.cast(T.INT64).reshape([batch, 1]) + 1
    counts = length if query_seqlens is None else query_seqlens.cast(T.INT64).reshape([batch, 1])
    # A first prompt starts at position 0, however much of it is padding.
    span = Span((totals - counts).apply("Max", 0), totals)
    places = span.starts + b.arange(length)  # [batch, length], of the new tokens

    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise InvalidNodeError("do_rotary needs cos_cache and sin_cache")
        turns = places if position_ids is None else position_ids
        if position_ids is not None and query_seqlens is None:
            # In a first prompt, the kernel counts on from the first one.
            turns = longest.equals(length).where(turns.take(0, 0).take(0, 0) + places, turns)
        cos, sin = cos_cache.take(turns, 0), sin_cache.take(turns, 0)
        query = rotate(b, query, cos, sin, bool(rotary_interleaved))
        key = key if key.shape[2] == 0 else rotate(b, key, cos, sin, bool(rotary_interleaved))

    def cached(past: Tensor | None, new: Tensor, scale: Tensor | None) -> Cached:
        coding = Coding(scale, kv_cache_bit_width or 8)
        if scale is not None and past is not None and past.dtype not in (T.INT8, T.UINT8):
            raise unsupported(b.node, "a cache of float8")
        if past is None or new.shape[2] == 0:  # or another layer has filled the cache
            whole = coding.encode(new) if past is None else past
            found = Cached(whole, whole, b.arange(whole.extent(2)).unsqueeze(0))
        elif sliding_window_cache:
            window = scoring.local_window_size
            found = kv_cache.append_in_window(b, past, coding.encode(new), span, window)
        else:
            room = (past if past_key is None else past_key).extent(2)  # the same for both caches
            found = kv_cache.append(b, past, coding.encode(new), span, room, longest)
        return found._replace(attended=coding.decode(found.attended, new.dtype))

    keys, values = cached(past_key, key, k_scale), cached(past_value, value, v_scale)
    scores = _scores(query, keys.attended, scoring)
    if attention_bias is not None:
        scores += _bias_by_slot(b, attention_bias, keys.positions).cast(T.FLOAT)
    is_hidden = _hidden_keys(places, keys.positions, totals, scoring)
    sink = scores.like([0]) if head_sink is None and scoring.smooth_softmax == 1 else head_sink
    weights = _softmax(is_hidden.where(_MASKED_SCORE, scores), sink).cast(query.dtype)
    results = [_mix(weights, values.attended), keys.present, values.present]
    if qk_output:
        shown = weights if qk_output == 2 else is_hidden.where(0, scores).cast(query.dtype)
        results.append(shown.slice(3, 0, longest))
    return results


def _split_operands(
    query: Tensor, key: Tensor | None, value: Tensor | None, heads: int, kv_heads: int
) -> tuple[Tensor, Tensor, Tensor]:
    if kv_heads < 1 or heads % kv_heads:
        raise InvalidNodeError("num_heads must be a multiple of kv_num_heads")
    if key is not None and value is not None:
        return split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)
    packed, keys_end = split_heads(query, heads + 2 * kv_heads), heads + kv_heads
    return packed.slice(1, 0, heads), packed.slice(1, heads, keys_end), packed.slice(1, keys_end)


def _normalize(x: Tensor, weight: Tensor | None, epsilon: float) -> Tensor:
    return x if weight is None else normalized(x, [-1], epsilon, centres=False).value * weight


def _as_rows(x: Tensor, kv_heads: int) -> Tensor:
    """The query heads that share keys become further rows, so that no key is repeated."""
    batch, _, length, last = x.extents()
    return x.reshape([batch, kv_heads, length * (x.size(1) // kv_heads), last])


def _scores(query: Tensor, key: Tensor, scoring: _Scoring) -> Tensor:
    """Return [batch, heads, length, slots]."""
    # With a single batch axis, the product reads the keys where they are, and not from a copy.
    groups = query.extent(0) * key.size(1)
    rows, keys = (
        x.reshape([groups, *x.extents()[2:]]) for x in (_as_rows(query, key.size(1)), key)
    )
    scores = scaled_scores(rows, keys, scoring.scale)
    if scoring.softcap:
        scores = (scores / scoring.softcap).apply("Tanh") * scoring.softcap
    return scores.reshape([*query.extents()[:3], key.extent(2)])


def _bias_by_slot(b: Builder, bias: Tensor, positions: Tensor) -> Tensor:
    columns = positions.apply("Min", bias.extent(3) - 1)
    if positions.shape[0] == 1:
        return bias.take(columns.squeeze(0), 3)
    outer = [positions.extent(0), bias.extent(1), bias.extent(2)]
    indices = columns.unsqueeze(1, 2).expand([*outer, positions.extent(1)])
    return b.op("GatherElements", bias.expand([*outer, bias.extent(3)]), indices, axis=3)


def _hidden_keys(places: Tensor, positions: Tensor, totals: Tensor, scoring: _Scoring) -> Tensor:
    """Return [batch, 1, length, slots]: the padding, the future, and what has left the window."""
    age = places.unsqueeze(1, 3) - positions.unsqueeze(1, 2)
    is_hidden = ~(positions < totals).unsqueeze(1, 2)
    if scoring.causal:
        is_hidden |= age < 0
    window = scoring.local_window_size
    return is_hidden | (age > window - 1) if window >= 0 else is_hidden


def _softmax(scores: Tensor, head_sink: Tensor | None) -> Tensor:
    """For the one row of a step of generation, IREE's own Softmax takes several times as long."""
    sink = None if head_sink is None else head_sink.cast(T.FLOAT).along(1, 4)
    top = scores.reduce("Max", [3])
    top = top if sink is None else top.apply("Max", sink)
    powers = (scores - top).apply("Exp")
    total = (
        powers.reduce("Sum", [3])
        .vouched()
        .plus(None if sink is None else (sink - top).apply("Exp"))
    )
    return powers * (1 / total)


def _mix(weights: Tensor, value: Tensor) -> Tensor:
    mixed = (_as_rows(weights, value.size(1)) @ value).vouched()
    return merge_heads(mixed.reshape([*weights.extents()[:3], value.extent(3)]))


_OTHERS = """num_heads kv_num_heads do_rotary rotary_interleaved sliding_window_cache qk_output
    kv_cache_bit_width k_quant_type v_quant_type"""
_ANY: dict[str, Any] = dict.fromkeys((*_OTHERS.split(), *_Scoring._fields, *_Norms._fields), ANY)
FORMS = [form(ms.GroupQueryAttention, name="group-query-attention-cache", **_ANY)]
