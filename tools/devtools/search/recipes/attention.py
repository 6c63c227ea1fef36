"""Attention and rotary embeddings, both the standard's and ONNX Runtime's."""

from __future__ import annotations

from typing import Any

import numpy as np

from devtools.search.draft import Draft, Name, Size, T
from devtools.search.recipes.book import recipe
from onnx_importer._ir.proto.schemas import MICROSOFT


def _floats(d: Draft, dtype: int, *shapes: list[Any] | None) -> list[Name | None]:
    return [None if shape is None else d.tensor(shape, dtype, "mild") for shape in shapes]


def _narrow_or_float(d: Draft) -> int:
    return d.pick(T.FLOAT, T.FLOAT, T.FLOAT16)


@recipe("Attention", weight=2)
def attention(d: Draft) -> list[Name]:
    batch, length, keys, past = d.size(1, 2), d.size(1, 3), d.size(1, 4), d.maybe(d.size(1, 3), 0.3)
    dtype, shared = _narrow_or_float(d), d.between(1, 2)
    heads, total = shared * d.between(1, 2), d.sized(keys.value + past.value) if past else keys
    named: dict[str, Any] = {"softcap": d.maybe(2.0, 0.2), "scale": d.maybe(0.3)}
    shapes: list[Any] = [[batch, heads, length, 4], *[[batch, shared, keys, 4]] * 2]
    if d.chance():
        shapes = [[batch, length, heads * 4], *[[batch, keys, shared * 4]] * 2]
        named |= {"q_num_heads": heads, "kv_num_heads": shared}
    mask = d.pick(None, [length, total], [d.pick(batch, d.sized(1)), 1, length, total])
    cache = [batch, shared, past, 4] if past else None
    return d.node(
        *_floats(d, dtype, *shapes, mask, cache, cache), results=3 if past else 1, **named
    )


@recipe("FlexAttention", "ai.onnx.preview", 0.2)
def flexible_attention(d: Draft) -> list[Name]:
    d.opset, batch, keys = 26, d.size(1, 2), d.size()
    return d.node(*_floats(d, T.FLOAT, [batch, 2, d.size(), 4], *[[batch, 2, keys, 4]] * 2))


@recipe("LinearAttention", weight=0.3)
def linear_attention(d: Draft) -> list[Name]:
    shape = [d.size(1, 2), d.size(1, 3), 4]
    named = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}
    return d.node(*_floats(d, T.FLOAT, shape, shape, shape), results=2, **named)


@recipe("RotaryEmbedding")
@recipe("RotaryEmbedding", MICROSOFT, 1.5)
def rotary_embedding(d: Draft) -> list[Name]:
    batch, length, dtype = d.size(1, 2), d.size(1, 3), _narrow_or_float(d)
    turned, is_split = d.pick(None, 4), d.chance()
    (x,) = _floats(d, dtype, [batch, 2, length, 8] if is_split else [batch, length, 16])
    half = 4 if turned is None or (d.domain and d.chance(0.3)) else 2
    tables = [d.weight([6, half], dtype) for _ in "cs"]
    positions = d.tensor([batch, length], T.INT64, (0, 6))
    named = {"num_heads": 2, "rotary_embedding_dim": turned, "interleaved": d.between(0, 1)}
    if not d.domain:
        return d.node(x, *tables, positions, **named)
    first = d.given([2], constant=0) if d.chance(0.2) else positions
    return d.node(x, first, *tables, scale=d.maybe(2.0, 0.1), **named)


def _key_mask(d: Draft, batch: Size, total: Size) -> Name | None:
    if d.chance():
        return None
    ends = d.numbers.integers(1, total.value + 1, batch.value)
    if d.chance(0.3):
        return d.tensor([d.alike(batch)], T.INT32, ends)
    if d.chance(0.2) and d.op_type != "MultiHeadAttention":
        return d.tensor([d.sized(2 * batch.value)], T.INT32, np.concatenate([ends, ends // 2]))
    return d.tensor([batch, total], T.INT32, np.arange(total.value) < ends[:, None])


@recipe("Attention", MICROSOFT, 1.5)
def fused_attention(d: Draft) -> list[Name]:
    batch, length, past = d.size(1, 2), d.size(1, 3), d.maybe(d.size(1, 3), 0.3)
    total = d.sized(length.value + past.value) if past else length
    bias = [d.pick(batch, d.sized(1)), 2, length, total] if not past and d.chance(0.3) else None
    x, cache, scores = _floats(
        d, T.FLOAT, [batch, length, 8], past and [2, batch, 2, past, 4], bias
    )
    weights = d.weight([8, 24], T.FLOAT, (-0.5, 0.5)), d.weight([24], T.FLOAT)
    named = {"num_heads": 2, "unidirectional": d.between(0, 1), "scale": d.maybe(0.3)}
    return d.node(
        x, *weights, _key_mask(d, batch, total), cache, scores, results=1 + bool(past), **named
    )


@recipe("MultiHeadAttention", MICROSOFT, 2)
def multi_head_attention(d: Draft) -> list[Name]:
    batch, length, past = d.size(1, 2), d.size(1, 3), d.maybe(d.size(1, 3), 0.3)
    keys = length if past or d.chance() else d.size(1, 4)
    total = d.sized(keys.value + past.value) if past else keys
    operands = _floats(
        d, T.FLOAT, [batch, length, 8], *[[d.alike(batch), keys, 8]] * 2, d.maybe([24])
    )
    bias = d.maybe([d.pick(batch, d.sized(1)), 2, length, total], 0.3)
    rest = _floats(d, T.FLOAT, bias, *[past and [batch, 2, past, 4]] * 2)
    named = {"num_heads": 2, "unidirectional": d.between(0, 1), "scale": d.maybe(0.3)}
    return d.node(
        *operands, _key_mask(d, batch, total), *rest, results=d.pick(3, 4) if past else 1, **named
    )


@recipe("QAttention", MICROSOFT, 0.6)
def quantized_attention(d: Draft) -> list[Name]:
    batch, length, past = d.size(1, 2), d.size(1, 3), d.maybe(d.size(1, 3), 0.3)
    total, columns = d.sized(length.value + past.value) if past else length, d.pick([], [24])
    return d.node(
        d.tensor([batch, length, 8], T.UINT8),
        d.factor([8, 24], T.INT8),
        d.weight([24], T.FLOAT),
        *(d.weight(shape, T.FLOAT, (0.005, 0.01)) for shape in ([], columns)),
        _key_mask(d, batch, total),
        d.weight([], T.UINT8) if d.chance() else None,
        d.weight(columns, T.INT8, (-9, 9)) if d.chance() else None,
        *_floats(d, T.FLOAT, past and [2, batch, 2, past, 4]),
        **{"num_heads": 2, "unidirectional": d.between(0, 1), "scale": d.maybe(0.3)},
        results=1 + bool(past),
    )


@recipe("GroupQueryAttention", MICROSOFT, 4)
def group_query_attention(d: Draft) -> list[Name]:
    past, dtype, shared = d.pick(0, d.between(1, 6)), _narrow_or_float(d), d.between(1, 2)
    length, is_chunk = d.size(1, 3), d.chance(0.1)
    batch = d.size(1, 1 if past and length.value > 1 and not is_chunk else 2)
    heads, total = shared * d.between(1, 2), past + length.value
    shapes: list[Any] = [[batch, length, count * 16] for count in (heads, shared, shared)]
    if d.chance(0.3):
        shapes = [[batch, length, (heads + 2 * shared) * 16], None, None]
    named: dict[str, Any] = {"num_heads": heads, "kv_num_heads": shared, "scale": d.maybe(0.2)}
    named |= {"softcap": d.maybe(2.0, 0.2), "smooth_softmax": d.maybe(1, 0.1)}
    named |= d.pick({}, {}, {"local_window_size": 2}, {"causal": int(is_chunk)})
    slots, bits = d.sized(past), d.pick(*[0] * 6, 4, 8)
    if "local_window_size" in named and d.chance():
        named["sliding_window_cache"], slots = 1, d.size(2, 4)
    cache = [batch, shared, slots, 8 if bits == 4 else 16]
    operands = _floats(d, dtype, *shapes)
    if bits:
        operands += [d.tensor(cache, T.UINT8 if bits == 4 else T.INT8) for _ in "kv"]
    else:
        operands += _floats(d, dtype, *[cache if slots.value or d.chance() else None] * 2)
    operands += [d.tensor([batch], T.INT32, (total - 1, total)), d.given(total, T.INT32, 0)]
    turns: list[Name | None] = [None] * 3
    if d.chance():
        named |= {"do_rotary": 1, "rotary_interleaved": d.between(0, 1)}
        turns[:2] = (d.weight([12, 8], dtype, (-1, 1)) for _ in "cs")
        turns[2] = d.tensor([batch, length], T.INT64, (0, 6)) if d.chance(0.3) else None
    bias = [d.pick(batch, 1), d.pick(heads, 1), length, d.sized(total)]
    operands += turns + _floats(d, dtype, d.maybe(bias, 0.3), d.maybe([heads], 0.3))
    kind, scales = d.pick(("PER_TENSOR", [1]), ("PER_CHANNEL", [1, shared, 1, 16]))
    span = (2 / 2**bits, 4 / 2**bits)
    operands += [d.weight(scales, T.FLOAT, span) if bits else None for _ in "kv"] + [None] * 2
    if bits:
        named |= {"kv_cache_bit_width": bits, "k_quant_type": kind, "v_quant_type": kind}
    if is_chunk:
        operands.append(d.tensor([batch], T.INT32, (length.value, length.value + 1)))
    shown = d.pick(*[0] * 6, 1, 2)
    y, *rest = d.node(*operands, results=3 + bool(shown), qk_output=shown, **named)
    if "sliding_window_cache" in named:  # of which only the window is sure to be filled
        rest[:2] = (d.op("Slice", x, [0], [min(total, 2)], d.const([2])) for x in rest[:2])
    d.rounds = bool(bits)
    return [y, *rest]
