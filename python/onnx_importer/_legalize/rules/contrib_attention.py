"""ONNX Runtime's attention operators, in plain ONNX."""

from __future__ import annotations

import math

from onnx import TensorProto as T

from onnx_importer._legalize.rule import miscomputes
from onnx_importer._legalize.rules.contrib_basic import contrib, plus
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Size, Value
from onnx_importer._proto.schemas import MICROSOFT


def split_heads(x: Value, heads: int) -> Value:
    """Turn [batch, length, hidden] into [batch, heads, length, hidden / heads]."""
    return x.reshape([x.extent(0), x.extent(1), heads, x.size(2) // heads]).transpose([0, 2, 1, 3])


def merge_heads(x: Value) -> Value:
    return x.transpose([0, 2, 1, 3]).reshape([x.extent(0), x.extent(2), x.size(1) * x.size(3)])


def _visible_keys(n: Site, mask: Value, query: Value, key: Value) -> Value:
    """Return a mask of any form as one that broadcasts against the scores."""
    if mask.rank == 2:
        return (mask > 0).unsqueeze(1, 2)
    if mask.rank == 3:
        return (mask > 0).unsqueeze(1)
    if mask.rank != 1:
        raise CannotRewriteError
    batch, positions = query.extent(0), n.arange(key.extent(2))
    bounds = mask.cast(T.INT64)
    visible = positions < bounds.slice(0, 0, batch).unsqueeze(1, 2, 3)
    if mask.shape[0] is not None and mask.shape[0] == query.shape[0]:
        return visible
    if mask.size(0) != 2 * query.size(0):
        raise CannotRewriteError
    return visible & ~(positions < bounds.slice(0, batch).unsqueeze(1, 2, 3))


def _attend(n: Site, query: Value, key: Value, value: Value, mask: Value, bias: Value) -> Value:
    if n.attr("do_rotary", 0) or n.attr("past_present_share_buffer", 0):
        raise CannotRewriteError
    scale = n.attr("scale", 0.0) or 1 / math.sqrt(query.size(3))
    scores = plus((query @ key.transpose([0, 1, 3, 2])) * scale, bias).cast(T.FLOAT)
    if mask:
        hidden = n.const(n.attr("mask_filter_value", -10000.0), T.FLOAT)
        scores += _visible_keys(n, mask, query, key).where(0, hidden)
    if n.attr("unidirectional", 0):
        length, total = query.extent(2), key.extent(2)
        is_future = n.arange(total) > (n.arange(length) + total - length).unsqueeze(1)
        scores = is_future.where(-math.inf, scores)
    return merge_heads(scores.apply("Softmax", axis=3).cast(value.dtype) @ value)


@contrib("Attention")
def _attention(n: Site) -> list[Value]:
    x, weights, bias, mask, past, score_bias = n.operands(6)
    packed = plus(x @ weights, bias)
    q_size, k_size, v_size = n.attr("qkv_hidden_sizes") or [weights.size(1) // 3] * 3
    query, key, value = (
        split_heads(packed.slice(2, start, start + size), n.attr("num_heads"))
        for start, size in ((0, q_size), (q_size, k_size), (q_size + k_size, v_size))
    )
    if past:
        key, value = n.concat([past.take(0, 0), key], 2), n.concat([past.take(1, 0), value], 2)
    results = [_attend(n, query, key, value, mask, score_bias)]
    if n.output(1):
        results.append(n.concat([key.unsqueeze(0), value.unsqueeze(0)], 0))
    return results


@contrib("MultiHeadAttention")
def _multi_head_attention(n: Site) -> list[Value]:
    query, key, value, bias, mask, score_bias, past_key, past_value = n.operands(8)
    if query.rank != 3 or not value or any(n.inputs[8:]) or any(n.outputs[3:]):
        raise CannotRewriteError
    heads, hidden = n.attr("num_heads"), query.size(2)

    def projected(x: Value, start: int) -> Value:
        if x.rank == 4:  # already split, with its bias applied
            return x
        return split_heads(x + bias.slice(0, start, start + x.size(2)) if bias else x, heads)

    query, key, value = projected(query, 0), projected(key, hidden), projected(value, 2 * hidden)
    if past_key:
        key, value = n.concat([past_key, key], 2), n.concat([past_value, value], 2)
    return [_attend(n, query, key, value, mask, score_bias), key, value]


def _rotate(
    n: Site, x: Value, positions: Value, cosines: Value, sines: Value, by_pairs: int
) -> Value:
    """Rotate the first features of each head. The positions are [batch, length]."""
    half = cosines.size(1)
    cos, sin = (table.take(positions, 0).unsqueeze(1) for table in (cosines, sines))
    if by_pairs:
        a, b = x.slice(3, 0, 2 * half, 2), x.slice(3, 1, 2 * half, 2)
    else:
        a, b = x.slice(3, 0, half), x.slice(3, half, 2 * half)
    halves = [a * cos - b * sin, a * sin + b * cos]
    if by_pairs:
        pairs = n.concat([part.unsqueeze(4) for part in halves], 4)
        halves = [pairs.reshape([*x.extents()[:3], 2 * half])]
    return n.concat([*halves, x.slice(3, 2 * half)] if 2 * half < x.size(3) else halves, 3)


def _is_odd_rotation(n: Site) -> bool:
    is_whole = n.x.shape[-1] == 2 * n.input(2).size(1) and not n.attr("rotary_embedding_dim", 0)
    return not (is_whole and n.x.rank == 4 and n.input(1).rank == 2) or n.attr("interleaved", 0)


@miscomputes(
    "RotaryEmbedding", "rotate only whole, split heads", _is_odd_rotation, domain=MICROSOFT
)
def _rotary_embedding(n: Site) -> Value:
    x, positions, cosines, sines = n.operands(4)
    if n.attr("is_packed_batching", 0):
        raise CannotRewriteError
    if x.rank == 3:
        x = split_heads(x, n.attr("num_heads", 0) or x.size(2) // (2 * cosines.size(1)))
    if positions.rank < 2:  # only the first position
        positions = (n.arange(x.extent(2)) + positions).unsqueeze(0)
    rotated = _rotate(n, x, positions, cosines, sines, n.attr("interleaved", 0))
    return merge_heads(rotated) if n.x.rank == 3 else rotated


_GROUP_QUERY_ATTRIBUTES = {
    *("num_heads", "kv_num_heads", "scale", "softcap", "local_window_size"),
    *("do_rotary", "rotary_interleaved", "causal"),
}


@miscomputes("GroupQueryAttention", "mishandle GroupQueryAttention's cache", domain=MICROSOFT)
def _group_query_attention(n: Site) -> list[Value]:
    query, key, value, past_key, past_value, last, total, cosines, sines, positions = n.operands(10)
    is_plain = all(
        n.attr(a) in (0, -1, "NONE")
        for a in n.attrs(*_GROUP_QUERY_ATTRIBUTES)
        if "epsilon" not in a
    )
    if any(n.inputs[10:]) or any(n.outputs[3:]) or not is_plain or not n.attr("causal", 1):
        raise CannotRewriteError
    heads, shared = n.attr("num_heads"), n.attr("kv_num_heads")
    if key:
        query, key, value = (
            split_heads(query, heads),
            split_heads(key, shared),
            split_heads(value, shared),
        )
    else:
        packed = split_heads(query, heads + 2 * shared)
        query, key = packed.slice(1, 0, heads), packed.slice(1, heads, heads + shared)
        value = packed.slice(1, heads + shared)
    batch, _, length, width = query.extents()
    longest, lengths = total.cast(T.INT64).reshape([]), last.cast(T.INT64).reshape([batch, 1]) + 1
    # A first prompt starts at position 0, however much of it is padding.
    starts = longest.equals(length).where(0, lengths - length)
    steps = starts + n.arange(length)
    if n.attr("do_rotary", 0):
        by_pairs = n.attr("rotary_interleaved", 0)
        query, key = (
            _rotate(n, x, positions or steps, cosines, sines, by_pairs) for x in (query, key)
        )
    # The cache is either a buffer with room to spare, or just as long as the past.
    slots = longest.apply("Max", past_key.extent(2)) if past_key else length
    key, value = (
        _cached(n, *pair, starts, slots) for pair in ((past_key, key), (past_value, value))
    )

    grouped = query.reshape([batch, shared, length * (heads // shared), width])
    scale = n.attr("scale", 0.0) or 1 / math.sqrt(query.size(3))
    scores = ((grouped @ key.transpose([0, 1, 3, 2])) * scale).cast(T.FLOAT)
    if cap := n.attr("softcap", 0.0):
        scores = (scores / cap).apply("Tanh") * cap
    age = steps.unsqueeze(1, 3) - n.arange(slots)
    is_hidden = (age < 0) | ~(n.arange(slots) < lengths.unsqueeze(1, 2))
    if (window := n.attr("local_window_size", -1)) >= 0:
        is_hidden |= age > window - 1
    scores = is_hidden.where(-1e30, scores.reshape([batch, heads, length, slots]))
    weights = scores.apply("Softmax", axis=3).cast(value.dtype)
    mixed = weights.reshape([batch, shared, length * (heads // shared), slots]) @ value
    return [merge_heads(mixed.reshape([batch, heads, length, width])), key, value]


def _cached(n: Site, past: Value, new: Value, starts: Value, slots: Size) -> Value:
    """Return the past of each sample, followed at once by its new entries, and then by zeros."""
    if not past:
        return new
    batch, heads, length, width = new.extents()
    places = n.arange(slots)
    source = (places < starts).where(places, places - starts + past.extent(2))
    is_used = (places < starts + length).unsqueeze(1, 3)
    indices = source.clamp(0, past.extent(2) + length - 1).unsqueeze(1, 3)
    joined = n.concat([past, new], 2)
    picked = n.op("GatherElements", joined, indices.expand([batch, heads, slots, width]), axis=2)
    return is_used.where(picked, 0)
