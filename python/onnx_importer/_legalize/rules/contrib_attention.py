"""ONNX Runtime's attention operators, in plain ONNX."""

from __future__ import annotations

import math

from onnx import TensorProto as T

from onnx_importer._legalize.rules.contrib_basic import contrib, plus
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value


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
