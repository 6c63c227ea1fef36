"""MoE and QMoE, which send each token through a few of many small networks.

Only the experts that some token has chosen are read. For a device, and a dynamic number of tokens,
a large one runs on its own tokens alone. Otherwise it runs on all, which keeps static sizes static.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.formulas.packed_product import (
    PackedMatrix,
    by_row_count,
    is_large_matrix,
    with_many_rows,
    with_one_row,
)
from onnx_importer._ops.formulas.packing import WIDTHS, first_of, split_last, unpack
from onnx_importer._ops.microsoft.activations import tanh_gelu
from onnx_importer._rewrite import Builder, Extent, InvalidNodeError, NodeView, Tensor, ms, product
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import decomposition


class _Settings(NamedTuple):
    k: int = 1
    normalize_routing_weights: int = 0
    activation_type: str = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: int = 0  # 1 if the gate and the rest are interleaved, and 2 if side by side
    swiglu_limit: float = math.inf


class _Widths(NamedTuple):
    expert_weight_bits: int = 4
    fc1_expert_weight_bits: int = 0
    fc2_expert_weight_bits: int = 0
    fc3_expert_weight_bits: int = 0


class _Layer(NamedTuple):
    weights: Tensor  # [experts, outputs, inputs], with the last axis packed if there are scales
    bias: Tensor | None
    scales: Tensor | None = None  # [experts, outputs], or [experts, outputs, blocks]
    zero_points: Tensor | None = None  # likewise, but packed
    bits: int = 0

    def apply(self, b: Builder, x: Tensor, experts: Tensor) -> Tensor:
        """Return [chosen experts, tokens, outputs]."""
        bias = None if self.bias is None else self.bias.take(experts, 0).unsqueeze(1)
        if self.scales is None:
            return (x @ self.weights.take(experts, 0).transpose([0, 2, 1])).plus(bias)
        multiply = with_one_row if x.shape[-2] == 1 and self.is_large(b) else with_many_rows
        return multiply(x, self._packed(self.scales, experts)).plus(bias)

    def is_large(self, b: Builder) -> bool:
        if not self.weights.is_static:
            return False
        fields = 1 if self.scales is None else 8 // self.bits
        return is_large_matrix(b, math.prod(self.weights.sizes[1:]) * fields)

    def _packed(self, scales: Tensor, experts: Tensor) -> PackedMatrix:
        def by_block(table: Tensor) -> Tensor:
            return first_of(table, scales.size(-1)).unsqueeze(*range(scales.rank, 3))

        blocks = scales.size(2) if scales.rank == 3 else 1
        codes = split_last(self.weights, self.weights.size(2) // blocks).take(experts, 0)
        centre = experts.like(2 ** (self.bits - 1)).cast(T.FLOAT)
        if self.zero_points is not None:
            centre = by_block(unpack(self.zero_points.take(experts, 0), self.bits))
        return PackedMatrix(codes, self.bits, by_block(scales.take(experts, 0)), centre)


_NEUTRAL = {"use_sparse_mixer": [0], "swiglu_limit_after_activation": [0]}


@decomposition(ms.MoE, neutral=_NEUTRAL)
def moe(
    b: Builder,
    x: Tensor,  # [..., features]
    router_probs: Tensor,  # [tokens, experts], before their softmax
    fc1: Tensor,
    fc1_bias: Tensor | None,
    fc2: Tensor,
    fc2_bias: Tensor | None,
    fc3: Tensor | None,
    fc3_bias: Tensor | None,
    *,
    settings: _Settings,
) -> Tensor:
    probabilities = router_probs.cast(T.FLOAT).apply("Softmax", axis=1)
    shares = _shares(b, router_probs, probabilities, settings.k, settings.normalize_routing_weights)
    third = None if fc3 is None else _Layer(fc3, fc3_bias)
    return _mix(b, x, shares, _Layer(fc1, fc1_bias), _Layer(fc2, fc2_bias), third, settings)


# The shapes of the scales say the same as block_size.
@decomposition(
    ms.QMoE,
    neutral=_NEUTRAL
    | dict.fromkeys(("accuracy_level", "block_size"), ANY)
    | {"quant_type": ["int"], "weights_prepacked": [-1, 0]},
    lacks=["fc1_global_scale", "fc2_global_scale", "fc1_act_scale", "fc2_act_scale"],
)
def quantized_moe(
    b: Builder,
    x: Tensor,
    router_probs: Tensor,
    fc1: Tensor,
    fc1_scales: Tensor,
    fc1_bias: Tensor | None,
    fc2: Tensor,
    fc2_scales: Tensor,
    fc2_bias: Tensor | None,
    fc3: Tensor | None,
    fc3_scales: Tensor | None,
    fc3_bias: Tensor | None,
    fc1_zero_points: Tensor | None,
    fc2_zero_points: Tensor | None,
    fc3_zero_points: Tensor | None,
    router_weights: Tensor | None,  # to mix by, where router_probs only chooses
    *,
    settings: _Settings,
    widths: _Widths,
) -> Tensor:
    bits = [width or widths.expert_weight_bits for width in widths[1:]]
    if odd := set(bits) - set(WIDTHS):
        raise unsupported(b.node, f"{min(odd)} bits")
    if router_weights is None:  # unlike MoE's, this kernel then always normalizes
        weights, normalizes = router_probs.cast(T.FLOAT).apply("Softmax", axis=1), 1
    else:
        weights, normalizes = router_weights.cast(T.FLOAT), settings.normalize_routing_weights
    return _mix(
        b,
        x,
        _shares(b, router_probs, weights, settings.k, normalizes),
        _Layer(fc1, fc1_bias, fc1_scales, fc1_zero_points, bits[0]),
        _Layer(fc2, fc2_bias, fc2_scales, fc2_zero_points, bits[1]),
        None if fc3 is None else _Layer(fc3, fc3_bias, fc3_scales, fc3_zero_points, bits[2]),
        settings,
    )


def _shares(b: Builder, scores: Tensor, weights: Tensor, k: int, normalizes: int) -> Tensor:
    """Return [tokens, experts], with 0 for all but each token's best k."""
    own, other, numbers = scores.unsqueeze(2), scores.unsqueeze(1), b.arange(scores.extent(1))
    is_beaten = (other > own) | (other.equals(own) & (numbers > numbers.unsqueeze(1)))
    shares = (is_beaten.cast(T.INT32).reduce("Sum", [2], keep=False) < k).where(weights, 0)
    if not normalizes:
        return shares
    total = shares.reduce("Sum", [1])
    return shares / total.equals(0).where(1, total)


def _mix(
    b: Builder,
    x: Tensor,
    shares: Tensor,
    first: _Layer,
    second: _Layer,
    third: _Layer | None,
    settings: _Settings,
) -> Tensor:
    if settings.k < 1:
        raise InvalidNodeError("k must be positive")
    tokens = shares.size(0) if shares.is_static else product(x.extents()[:-1])
    rows = x.reshape([tokens, x.extent(-1)])

    def networks(rows: Tensor, experts: Tensor) -> Tensor:
        linear = None if third is None else third.apply(b, rows, experts)
        hidden = _activate(b, first.apply(b, rows, experts), linear, settings)
        return second.apply(b, hidden, experts).cast(T.FLOAT)

    def mixed(rows: Tensor, shares: Tensor, has_queues: bool = False) -> Tensor:
        experts, mixing = _chosen(b, shares, rows.extent(0) * settings.k)
        if has_queues:
            outputs = _by_queues(b, rows, ~mixing.equals(0), lambda own: networks(own, experts))
        else:
            outputs = networks(rows, experts)
        return (outputs * mixing.unsqueeze(2)).reduce("Sum", [0], keep=False).vouched()

    def of_one_token() -> Tensor:
        return mixed(rows.reshape([1, rows.extent(1)]), shares.reshape([1, shares.extent(1)]))

    if isinstance(tokens, int) or b.node.is_nested or not first.is_large(b):
        result = mixed(rows, shares)
    else:
        result = by_row_count(b, tokens, of_one_token, lambda: mixed(rows, shares, has_queues=True))
    return result.cast(x.dtype).reshape(x.extents())


def _chosen(b: Builder, shares: Tensor, most: Extent) -> tuple[Tensor, Tensor]:
    """Return the chosen experts, in as many places as they could fill, and their shares."""
    count = shares.size(1)
    numbers = b.arange(count)
    is_chosen = shares.apply("Abs").reduce("Sum", [0], keep=False) > 0
    ranks = (is_chosen & (numbers < numbers.unsqueeze(1))).cast(T.INT64).reduce("Sum", [1], False)
    places = b.arange(min(most, count) if isinstance(most, int) else most.apply("Min", count))
    is_here = is_chosen & places.unsqueeze(1).equals(ranks)
    experts = is_here.where(numbers, 0).reduce("Sum", [1], keep=False)
    return experts, is_here.cast(T.FLOAT) @ shares.transpose([1, 0])


def _by_queues(
    b: Builder, rows: Tensor, is_sent: Tensor, run: Callable[[Tensor], Tensor]
) -> Tensor:
    """Run each expert on its own tokens alone, padded to as many as the busiest one has.

    `is_sent` is [experts, tokens]. Return [experts, tokens, outputs], with 0 where it is false.
    """
    ones = is_sent.cast(T.INT64)
    places = b.op("CumSum", ones, 1) - ones
    length = ones.reduce("Sum", [1], keep=False).reduce("Max", [0], keep=False).apply("Max", 1)
    is_here = is_sent.unsqueeze(1) & places.unsqueeze(1).equals(b.arange(length).unsqueeze(1))
    queues = is_here.where(b.arange(rows.extent(0)), 0).reduce("Sum", [2], keep=False)
    outputs = run(rows.take(queues, 0))
    starts = b.arange(is_sent.extent(0)).unsqueeze(1) * length
    flat = outputs.reshape([product(outputs.extents()[:2]), outputs.extent(2)])
    return is_sent.unsqueeze(2).where(flat.take(is_sent.where(starts + places, 0), 0), 0)


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": tanh_gelu,
    "identity": lambda x: x,
    "relu": lambda x: x.apply("Relu"),
    "silu": lambda x: x * x.apply("Sigmoid"),
}


def _activate(b: Builder, gate: Tensor, linear: Tensor | None, settings: _Settings) -> Tensor:
    if settings.activation_type in _ACTIVATIONS:
        activated = _ACTIVATIONS[settings.activation_type](gate)
        return activated if linear is None else activated * linear
    if settings.activation_type != "swiglu":
        raise unsupported(b.node, f"the activation {settings.activation_type}")
    if linear is None and settings.swiglu_fusion == 2:
        gate, linear = gate.slice(2, 0, gate.size(2) // 2), gate.slice(2, gate.size(2) // 2)
    elif linear is None:
        gate, linear = gate.slice(2, 0, None, 2), gate.slice(2, 1, None, 2)
    limit = settings.swiglu_limit
    gate, linear = gate.apply("Min", limit), linear.clamp(-limit, limit)
    swish = gate * (gate * settings.activation_alpha).apply("Sigmoid")
    return swish * (linear + settings.activation_beta)


def _has_large_experts(n: NodeView) -> bool:
    most_fields = 1 if n.op_type == "MoE" else 4
    weights = n.operand(2)
    return weights.is_static and is_large_matrix(
        n.builder, math.prod(weights.sizes[1:]) * most_fields
    )


_ALL_TOKENS = "every chosen expert would run on all the tokens"
moe_by_tokens = moe.tuned("moe-by-tokens", _has_large_experts, _ALL_TOKENS)
quantized_moe_by_tokens = quantized_moe.tuned(
    "quantized-moe-by-tokens", _has_large_experts, _ALL_TOKENS
)
