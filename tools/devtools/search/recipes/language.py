"""What ONNX Runtime's model builder and quantizers write for language models, besides attention."""

from __future__ import annotations

import math
from typing import Any

from devtools.search.draft import BYTES, Draft, Name, T
from devtools.search.recipes.book import recipe
from onnx_importer._ir.proto.schemas import MICROSOFT

_SCALES = (0.01, 0.1)


def _mild(d: Draft, *shape: Any, dtype: int = T.FLOAT) -> Name:
    return d.tensor(shape, dtype, "mild")


@recipe("GatherBlockQuantized", MICROSOFT)
def gather_block_quantized(d: Draft) -> list[Name]:
    dtype, bits, d.opset = d.pick(T.UINT8, T.UINT4, T.INT4), 4, 21
    shape, axis, blocked = [d.pick(5, 20), d.pick(16, 40, 48)], d.between(0, 1), d.between(0, 1)
    if dtype == T.UINT8:
        bits, axis, blocked = d.pick(2, 4, 8), 0, 1
    blocks = [-(-size // 16) if i == blocked else size for i, size in enumerate(shape)]

    def codes(sizes: list[int]) -> Name:
        if dtype == T.UINT8:
            return d.tensor([sizes[0], -(-sizes[1] * bits // 8)], dtype, constant=1)
        return d.tensor(sizes, dtype, (-8, 8) if dtype == T.INT4 else (0, 16), constant=1)

    return d.node(
        codes(shape),
        d.tensor(d.shape(0, 2), d.pick(T.INT64, T.INT32), (-shape[axis] - 1, shape[axis] + 1)),
        d.tensor(blocks, d.pick(T.FLOAT, T.FLOAT16), _SCALES, constant=1),
        codes(blocks) if d.chance() else None,
        **{"bits": bits, "block_size": 16, "gather_axis": axis, "quantize_axis": blocked},
    )


@recipe("MatMulBnb4", MICROSOFT, 0.6)
def matmul_bnb4(d: Draft) -> list[Name]:
    """With transB=0, which is for training, the kernel reads the wrong elements."""
    depth, width = d.pick(7, 16, 24), d.between(1, 5)
    return d.node(
        _mild(d, *d.shape(1, 2), depth),
        d.weight([-(-depth * width // 2)], T.UINT8),
        d.weight([-(-depth * width // 16)], T.FLOAT, (0.5, 2)),
        **{"K": depth, "N": width, "block_size": 16, "quant_type": d.between(0, 1)},
    )


@recipe("MoE QMoE", MICROSOFT)
def mixture_of_experts(d: Draft) -> list[Name]:
    tokens, experts, hidden, inner = d.shape(1, 2), d.between(2, 4), 32, 32
    rows = tokens[0] if len(tokens) == 1 else d.sized(math.prod(size.value for size in tokens))
    named: dict[str, Any] = {"k": d.between(1, 2), "normalize_routing_weights": d.between(0, 1)}
    named["activation_type"] = d.pick("swiglu", "swiglu", "relu", "gelu", "silu", "identity")
    if named["activation_type"] == "swiglu":
        named |= {"swiglu_fusion": 1, "swiglu_limit": d.maybe(0.5)}
        named |= {"activation_alpha": d.maybe(1.7), "activation_beta": d.maybe(1.0)}
    layers = [(inner * (1 + named.get("swiglu_fusion", 0)), hidden), (hidden, inner)]
    operands: list[Name | None] = [_mild(d, *tokens, hidden), _mild(d, rows, experts)]
    bits, is_blocked, has_zeros = d.pick(4, 4, 8, 2), d.chance(), d.chance(0.3)
    is_blocked &= bits != 8  # for which the kernel rounds its activations
    zeros: list[Name | None] = []
    for outputs, inputs in layers:
        if d.op_type == "MoE":
            operands.append(d.weight([experts, outputs, inputs], T.FLOAT, (-0.3, 0.3)))
        else:
            blocks = [experts, outputs, *[inputs // 16] * is_blocked]
            operands.append(d.weight([experts, outputs, inputs * bits // 8], T.UINT8))
            operands.append(d.weight(blocks, T.FLOAT, (0.2 / 2**bits, 1 / 2**bits)))
            packed = [*blocks[:-1], -(-blocks[-1] * bits // 8)]
            zeros.append(d.weight(packed, T.UINT8) if has_zeros else None)
        operands.append(d.weight([experts, outputs], T.FLOAT) if d.chance() else None)
    if d.op_type == "QMoE":
        mixing = d.tensor([rows, experts], T.FLOAT, (0.1, 1)) if d.chance(0.3) else None
        operands += [None] * 3 + [*zeros, None, mixing]
        named |= {"expert_weight_bits": bits, "block_size": 16 if is_blocked else None}
    return d.node(*operands, **named)


@recipe("CausalConvWithState", MICROSOFT)
def causal_conv(d: Draft) -> list[Name]:
    batch, length, taps, dilation = d.size(), d.size(), d.between(1, 4), d.pick(1, 1, 2)
    is_last, channels = d.chance(0.3), d.pick([6], [2, 3])
    x, state = (
        [batch, size, *channels] if is_last else [batch, 6, size]
        for size in (length, (taps - 1) * dilation)
    )
    return d.node(
        _mild(d, *x),
        d.weight([6, 1, taps], T.FLOAT),
        d.weight([6], T.FLOAT) if d.chance() else None,
        _mild(d, *state) if d.chance(0.7) else None,
        **{"activation": d.maybe("silu"), "channels_last": int(is_last), "dilation": dilation},
        results=2,
    )


def _rule(d: Draft) -> str:
    return d.pick("linear", "gated", "delta", "gated_delta", "gated_delta")


@recipe("LinearAttention", MICROSOFT)
def linear_attention(d: Draft) -> list[Name]:
    tokens, rule = [d.size(1, 2), d.size(1, 4)], _rule(d)
    heads, keys, values = d.pick((2, 2, 2), (4, 2, 2), (2, 4, 4), (2, 2, 4), (1, 1, 1))
    return d.node(
        _mild(d, *tokens, heads * 4),
        d.tensor([*tokens, keys * 4], T.FLOAT, (-0.5, 0.5)),
        _mild(d, *tokens, values * 3),
        _mild(d, tokens[0], values, 4, 3) if d.chance(0.7) else None,
        d.tensor([*tokens, values * d.pick(1, 4)], T.FLOAT, (-1, 0)) if "gated" in rule else None,
        d.tensor([*tokens, d.pick(1, values)], T.FLOAT, (0, 1)) if "delta" in rule else None,
        **{"q_num_heads": heads, "kv_num_heads": values, "update_rule": rule},
        scale=d.maybe(0.3),
        results=2,
    )


@recipe("GatedDeltaNet", MICROSOFT)
def gated_delta_net(d: Draft) -> list[Name]:
    batch, length, heads, rule = d.size(1, 2), d.size(1, 4), d.pick(2, 4), _rule(d)
    tokens = d.pick([batch, length], [d.sized(batch.value * length.value)])
    operands: list[Name | None] = [d.tensor([*tokens, 2, 4], T.FLOAT, (-0.5, 0.5)) for _ in "qk"]
    operands.append(_mild(d, *tokens, heads, 3))
    if d.chance(0.3):
        operands = [d.tensor([*tokens, 16 + heads * 3], T.FLOAT, (-0.5, 0.5)), None, None]
    gate = d.pick("none", "softplus", "sigmoid") if "gated" in rule else "none"
    decay = d.pick([heads], [heads, 4])
    return d.node(
        *operands,
        None,
        d.tensor([*tokens, *decay], T.FLOAT, (-1, 0)) if "gated" in rule else None,
        d.tensor([*tokens, heads], T.FLOAT, (0, 1)) if "delta" in rule else None,
        _mild(d, batch, heads, 3, 4),
        *(d.weight(shape, T.FLOAT) for shape in ([heads], decay) if gate != "none"),
        **{"update_rule": rule, "gate_activation": gate, "beta_activation": d.maybe("sigmoid")},
        **{"qk_l2_norm": d.between(0, 1), "scale": d.maybe(0.3)},
        results=2,
    )


@recipe("GatedAdd GatedRMSNorm LinearAttentionGate ScaledSiLU", MICROSOFT, 0.3)
def gate(d: Draft) -> list[Name]:
    rows, dtype = d.shape(2, 2), d.pick(T.FLOAT, T.FLOAT16)
    x, other = (_mild(d, *rows, 6, dtype=dtype) for _ in "xy")
    if d.op_type == "GatedAdd":
        return d.node(x, other, _mild(d, *rows, 1, dtype=dtype))
    if d.op_type == "ScaledSiLU":
        return d.node(x, d.weight([], T.FLOAT) if d.chance() else None, alpha=d.maybe(0.5))
    if d.op_type == "GatedRMSNorm":
        return d.node(x, d.weight([d.pick(3, 6)], dtype), other, activation=d.maybe("sigmoid"))
    return d.node(x, d.weight([6], T.FLOAT), d.weight([6], T.FLOAT), other, results=2)


@recipe("MRotaryEmbedding", MICROSOFT, 0.6)
def multimodal_rotary(d: Draft) -> list[Name]:
    batch, length, turned = d.size(1, 2), d.size(1, 3), d.pick(None, 12)
    sections = d.pick([2, 2, 2], [3, 2, 1], [6, 0, 0]) if turned else d.pick([4, 2, 2], [2, 3, 3])
    return d.node(
        _mild(d, *d.pick([batch, 2, length, 16], [batch, length, 32])),
        d.tensor([3, batch, length], T.INT64, (0, 6)),
        *(d.weight([6, sum(sections)], T.FLOAT) for _ in "cs"),
        **{"num_heads": 2, "rotary_embedding_dim": turned, "interleaved": d.between(0, 1)},
        **{"mrope_section": sections, "mrope_layout": d.between(0, 1), "scale": d.maybe(2.0, 0.3)},
    )


@recipe("QEmbedLayerNormalization", MICROSOFT, 0.4)
def quantized_embedding(d: Draft) -> list[Name]:
    shape, dtype, has_segments = d.shape(2, 2), d.pick(*BYTES), d.chance()

    def five(*operands: Name) -> list[Name | None]:
        return [x if i != 2 or has_segments else None for i, x in enumerate(operands)]

    return d.node(
        d.tensor(shape, T.INT32, (0, 6)),
        d.tensor(shape, T.INT32, (0, 2)) if has_segments else None,
        *five(*(d.weight(sizes, dtype) for sizes in ([6, 4], [6, 4], [2, 4], [4], [4]))),
        d.tensor(shape, T.INT32, (0, 2)) if d.chance() else None,
        *five(*(d.weight([], T.FLOAT, _SCALES) for _ in range(5))),
        *five(*(d.weight([], dtype) for _ in range(5))),
        results=2,
    )


@recipe("DynamicQuantizeLSTM", MICROSOFT, 0.6)
def quantized_lstm(d: Draft) -> list[Name]:
    steps, batch, direction = d.size(1, 3), d.size(1, 3), d.pick("forward", "bidirectional")
    count = 1 + (direction == "bidirectional")
    columns = d.pick([count], [count, 8])
    return d.node(
        _mild(d, steps, batch, 3),
        *(d.factor([count, rows, 8], T.INT8) for rows in (3, 2)),
        d.weight([count, 16], T.FLOAT) if d.chance() else None,
        None,
        *(_mild(d, count, batch, 2) if d.chance() else None for _ in "hc"),
        None,
        *(
            x
            for _ in "wr"
            for x in (d.weight(columns, T.FLOAT, (0.005, 0.01)), d.weight(columns, T.INT8, (0, 1)))
        ),
        **{"hidden_size": 2, "direction": direction},
        results=3,
    )
