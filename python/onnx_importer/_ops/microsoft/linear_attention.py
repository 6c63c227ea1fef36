"""The layers that keep a state of fixed size in place of a cache. heads.py names the sizes."""

from __future__ import annotations

import math
from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.formulas.packing import merge_last, split_last
from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, ms, product
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import Results, decomposition

_RULES = ("linear", "gated", "delta", "gated_delta")


class _Tokens(NamedTuple):
    """Each is [batch, length, heads, width]. The heads of each may be fewer than the state's."""

    query: Tensor
    key: Tensor
    value: Tensor
    decay: Tensor | None  # a logarithm, with a width of 1 or the key's
    beta: Tensor | None  # with a width of 1


class _Gating(NamedTuple):
    gate_activation: str = "none"
    gate_lower_bound: float = -5.0
    beta_activation: str = "none"


# The CPU kernel has no state_window.
@decomposition(ms.LinearAttention, neutral={"chunk_size": ANY, "state_window": [0]})
def linear_attention(
    b: Builder,
    query: Tensor,  # merged
    key: Tensor,
    value: Tensor,
    past_state: Tensor | None,  # [batch, heads, the key's width, the value's width]
    decay: Tensor | None,
    beta: Tensor | None,
    *,
    q_num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
) -> Results:
    if not 0 < q_num_heads <= query.size(2) or not 0 < kv_num_heads <= value.size(2):
        raise InvalidNodeError("its features cannot be split into so many heads")
    width = query.size(2) // q_num_heads
    tokens = _Tokens(
        split_last(query, width),
        split_last(key, width),
        split_last(value, value.size(2) // kv_num_heads),
        None if decay is None else split_last(decay, max(decay.size(2) // kv_num_heads, 1)),
        None if beta is None else beta.unsqueeze(3),
    )
    output, state = _recur(b, tokens, past_state, update_rule, scale)
    state_dtype = (query if past_state is None else past_state).dtype
    return [merge_last(output).cast(query.dtype), state.cast(state_dtype)]


@decomposition(
    ms.GatedDeltaNet,
    neutral={"chunk_size": ANY, "state_update_capacity": [0]},
    lacks=["capture_count", "state_update_active"],
)
def gated_delta_net(
    b: Builder,
    query: Tensor,  # [batch, length, heads, width], or with the first two as one axis
    key: Tensor | None,  # if these two are omitted, the query has all three, merged
    value: Tensor | None,
    cu_seqlens: Tensor | None,
    decay: Tensor | None,
    beta: Tensor | None,
    initial_state: Tensor | None,  # [batch, heads, the value's width, the key's width]
    a_log: Tensor | None,
    dt_bias: Tensor | None,
    *,
    gating: _Gating,
    scale: float = 0.0,
    qk_l2_norm: int = 0,
    update_rule: str = "gated_delta",
) -> Results:
    if cu_seqlens is not None:
        raise unsupported(b.node, "cu_seqlens")
    if key is None or value is None:
        query, key, value = _split_packed(query, initial_state)
    if query.rank == 3 and initial_state is None:
        raise InvalidNodeError("it lacks the operand initial_state")
    batch = query.extent(0) if initial_state is None else initial_state.extent(0)
    length = product(query.extents()[:-2]) // batch if query.rank == 3 else query.extent(1)

    def by_token(x: Tensor) -> Tensor:
        rest = [*x.extents()[query.rank - 2 :], 1]
        return x.reshape([batch, length, *rest[:2]]).cast(T.FLOAT)

    def unit(x: Tensor) -> Tensor:
        return x / ((x * x).reduce("Sum", [3]) + 1e-12).apply("Sqrt") if qk_l2_norm else x

    rate = None if beta is None else by_token(beta)
    tokens = _Tokens(
        unit(by_token(query)),
        unit(by_token(key)),
        by_token(value),
        None if decay is None else _activated_decay(b, by_token(decay), a_log, dt_bias, gating),
        rate.apply("Sigmoid") if rate is not None and gating.beta_activation == "sigmoid" else rate,
    )
    first = None if initial_state is None else initial_state.transpose([0, 1, 3, 2])
    output, state = _recur(b, tokens, first, update_rule, scale)
    return [output.cast(query.dtype).reshape(value.extents()), state.transpose([0, 1, 3, 2])]


def _split_packed(packed: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    if state is None:
        raise InvalidNodeError("it lacks the operand initial_state")
    keys = (packed.size(-1) - state.size(1) * state.size(2)) // 2
    return (
        split_last(packed.slice(-1, 0, keys), state.size(3)),
        split_last(packed.slice(-1, keys, 2 * keys), state.size(3)),
        split_last(packed.slice(-1, 2 * keys), state.size(2)),
    )


def _activated_decay(
    b: Builder, raw: Tensor, a_log: Tensor | None, dt_bias: Tensor | None, gating: _Gating
) -> Tensor:
    if gating.gate_activation == "none":
        return raw
    if a_log is None or dt_bias is None:
        raise InvalidNodeError("its gate_activation needs a_log and dt_bias")
    rate, biased = a_log.apply("Exp").unsqueeze(1), raw + dt_bias.reshape([raw.size(2), -1])
    if gating.gate_activation in ("softplus", "qwen"):
        return -rate * biased.apply("Softplus")
    if gating.gate_activation in ("sigmoid", "kda"):
        return (rate * biased).apply("Sigmoid") * gating.gate_lower_bound
    raise unsupported(b.node, f"the activation {gating.gate_activation}")


def _recur(
    b: Builder, tokens: _Tokens, first: Tensor | None, rule: str, scale: float
) -> tuple[Tensor, Tensor]:
    """Write each value into the state under its key, and read the state with each query."""
    if rule not in _RULES:
        raise unsupported(b.node, f"the rule {rule}")
    decays, corrects = "gated" in rule, "delta" in rule
    if (decays and tokens.decay is None) or (corrects and tokens.beta is None):
        raise InvalidNodeError(f"the rule {rule} lacks its decay or its beta")
    batch, length, _, _ = tokens.value.extents()
    heads, depth, width = tokens.value.size(2), tokens.key.size(3), tokens.value.size(3)

    def for_each_head(x: Tensor) -> Tensor:
        own = x.size(2)
        return (x if own >= heads else x.take(b.arange(heads) // (heads // own), 2)).cast(T.FLOAT)

    query, key, value, decay, beta = (None if x is None else for_each_head(x) for x in tokens)
    assert query is not None
    readers = query.size(2) // heads
    query = query.reshape([batch, length, heads, readers, depth]) * (scale or 1 / math.sqrt(depth))

    def step(index: Tensor, carried: list[Tensor]) -> list[Tensor]:
        def now(x: Tensor | None, *new_axes: int) -> Tensor:
            assert x is not None
            return x.take(index, 1).unsqueeze(*new_axes)

        state, news = carried[0], now(value, 2)
        if decays:
            state *= now(decay, 3).apply("Exp")
        if corrects:
            news = (news - (now(key, 3) * state).reduce("Sum", [2])) * now(beta, 3)
        state += now(key, 3) * news
        return [state, (now(query, 4) * state.unsqueeze(2)).reduce("Sum", [3], keep=False)]

    zeros = b.full([batch, heads, depth, width], 0, T.FLOAT)
    start = zeros if first is None else first.cast(T.FLOAT).reshape(zeros.extents())
    state, outputs = counted_loop(b, length, [start], [zeros.type], step)
    return outputs.move_axis(0, 1).reshape([batch, length, heads * readers, width]), state


@decomposition(ms.LinearAttentionGate)
def linear_attention_gate(
    b: Builder, decay: Tensor, dt_bias: Tensor, decay_scale: Tensor, beta: Tensor | None
) -> Results:
    if beta is not None:
        beta.require_rank(decay.rank)
    scaled = decay_scale * (decay.cast(T.FLOAT) + dt_bias).apply("Softplus")
    rate = None if beta is None else beta.cast(T.FLOAT).apply("Sigmoid").cast(beta.dtype)
    return [scaled.cast(decay.dtype), rate]


_ONLY_FOR_CUDA = "input_channel_offset input_channels state_length state_update_capacity"


@decomposition(
    ms.CausalConvWithState,
    neutral=dict.fromkeys([*_ONLY_FOR_CUDA.split(), "state_window"], (0,))
    | {"ndim": (1,), "state_channels_last": (-1,)},
)
def causal_conv(
    b: Builder,
    x: Tensor,  # [batch, channels, length], or [batch, length, channels...]
    weight: Tensor,  # [channels, 1, taps]
    bias: Tensor | None,
    past_state: Tensor | None,  # the inputs before these, as far as the taps reach
    *,
    activation: str = "none",
    channels_last: int = 0,
    dilation: int = 1,
) -> Results:
    """A sum of shifted copies, since the taps are few."""
    if activation not in ("none", "silu", "swish"):
        raise unsupported(b.node, f"the activation {activation}")
    weight.require_rank(3)
    axis, taps = 1 if channels_last else 2, weight.size(2)
    per_channel = x.extents()[2:] if channels_last else [weight.extent(0), 1]
    reach, extents = (taps - 1) * dilation, x.extents()
    length, extents[axis] = extents[axis], reach
    joined = b.concat([b.full(extents, 0, x.dtype) if past_state is None else past_state, x], axis)
    terms = [
        joined.slice(axis, tap * dilation, length + tap * dilation).reshape(x.extents())
        * weight.take(tap, 2).reshape(per_channel)
        for tap in range(taps)
    ]
    total = sum(terms[1:], terms[0]).plus(None if bias is None else bias.reshape(per_channel))
    present = joined.slice(axis, length).reshape(extents)
    return [total if activation == "none" else total * total.apply("Sigmoid"), present]
