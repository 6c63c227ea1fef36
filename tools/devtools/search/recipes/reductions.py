"""Reductions, cumulative operators, normalizations and losses."""

from __future__ import annotations

from typing import Any

from devtools.search.draft import FLOATS, HALVES, Draft, Name, Size
from devtools.search.recipes.book import recipe


def is_long(d: Draft, dtype: int) -> bool:
    """Tell whether to have an axis on which a narrow sum stalls or overflows."""
    by_chance = d.chance(0.2)
    return by_chance if d.plan.sizes == "any" else d.plan.scale == "real" and dtype in HALVES


def _long_rows(d: Draft) -> list[Size]:
    return [d.size(2, 3), d.size(3001, 3001)]


@recipe(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare""",
    weight=1.5,
)
def reduce(d: Draft) -> list[Name]:
    is_exact = d.op_type in ("ReduceMax", "ReduceMin")
    is_real = d.op_type in ("ReduceLogSum", "ReduceLogSumExp")
    dtype = d.dtype(among=FLOATS) if is_real else d.dtype()
    shape = d.shape(may_be_empty=d.op_type in ("ReduceSum", "ReduceL1", "ReduceProd"))
    kind: Any = "any" if is_exact or (dtype in FLOATS and d.op_type != "ReduceProd") else "tied"
    axes = d.maybe(d.axes(len(shape)), 0.8)
    if is_long(d, dtype) and dtype in FLOATS and not is_exact:
        shape, axes, kind = _long_rows(d), [1], (0.99, 1.01)
    elif d.op_type == "ReduceLogSum":
        kind = (0.5, 1.5)
    return d.node(d.tensor(shape, dtype, kind), axes=axes)


@recipe("ArgMax ArgMin", weight=1.5)
def arg_extremum(d: Draft) -> list[Name]:
    shape = d.shape()
    return d.node(d.tensor(shape, d.dtype()), axis=d.axis(len(shape)))


@recipe("CumSum CumProd", weight=1.5)
def cumulative(d: Draft) -> list[Name]:
    shape, dtype = d.shape(1, 3), d.dtype()
    kind: Any = "tied" if d.op_type == "CumProd" or dtype not in FLOATS else "wild"
    axis = d.axis(len(shape))
    if is_long(d, dtype) and d.op_type == "CumSum" and dtype in FLOATS:
        shape, axis, kind = _long_rows(d), 1, (0.5, 1.5)
    return d.node(d.tensor(shape, dtype, kind), d.given(axis, d.dtype(1)))


@recipe("Hardmax LogCumSumExp LogSoftmax Softmax LpNormalization")
def along_axis(d: Draft) -> list[Name]:
    shape, dtype = d.shape(2), d.dtype()
    axis = d.maybe(d.axis(len(shape)), 0.8)
    if is_long(d, dtype) and "Softmax" in d.op_type:
        shape, axis = _long_rows(d), 1
    return d.node(d.tensor(shape, dtype), axis=axis, p=d.between(1, 2))


@recipe("LayerNormalization RMSNormalization", weight=2)
def layer_norm(d: Draft) -> list[Name]:
    shape, dtype = [*d.shape(1, 3), d.size(2, 6, grows=True)], d.dtype()
    axis = d.pick(-1, d.axis(len(shape)))
    operands = [d.tensor(shape, dtype), d.weight(shape[axis:], dtype)]
    if d.op_type == "RMSNormalization":
        return d.node(*operands, axis=axis)
    bias = d.weight(shape[axis:], dtype) if d.chance() else None
    return d.node(*operands, bias, axis=axis, results=d.pick(1, 1, 3))


def _image(d: Draft, channels: Size, dtype: int, low: int = 1) -> Name:
    return d.tensor([d.size(), channels, *(d.size(2) for _ in range(d.between(low, 3)))], dtype)


@recipe("BatchNormalization InstanceNormalization", weight=1.5)
def channel_norm(d: Draft) -> list[Name]:
    channels, dtype = d.size(), d.dtype()
    x = _image(d, channels, dtype, 0 if d.op_type == "BatchNormalization" else 1)
    kinds = ["mild", "mild", "mild", (0.5, 2)][: 4 if d.op_type == "BatchNormalization" else 2]
    operands = [x, *(d.weight([channels], dtype, kind) for kind in kinds)]
    if len(kinds) == 4 and d.opset >= 14 and d.chance(0.4):
        return d.node(*operands, training_mode=1, results=3)
    return d.node(*operands)


@recipe("GroupNormalization", weight=1.5)
def group_norm(d: Draft) -> list[Name]:
    groups, dtype = d.between(1, 3), d.dtype()
    channels = d.sized(groups * d.between(1, 2))
    entries = [channels if d.opset >= 21 else groups]
    return d.node(
        _image(d, channels, dtype), *(d.weight(entries, dtype) for _ in "sb"), num_groups=groups
    )


@recipe("MeanVarianceNormalization")
def mean_variance_norm(d: Draft) -> list[Name]:
    x = d.tensor([d.size(2) for _ in range(4)], d.dtype())
    return d.node(x, axes=d.pick(None, [1, 2, 3], [2, 3]))


@recipe("LRN")
def local_response_norm(d: Draft) -> list[Name]:
    return d.node(d.tensor(d.shape(4, 4), d.dtype()), size=d.pick(1, 3, 5))


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d: Draft) -> list[Name]:
    batch, classes, rest, dtype = d.size(2, 5), d.size(3, 5), d.shape(0, 2), d.dtype()
    if is_long(d, dtype):
        batch, rest = d.size(3001, 3001), []
    scores = d.tensor([batch, classes, *rest], dtype, "mild")
    labels = d.tensor([batch, *rest], d.dtype(1), (0, classes.value))
    weights = d.weight([classes], dtype, (0.5, 2)) if d.chance() else None
    named = {"ignore_index": d.maybe(1, 0.3), "reduction": d.pick(None, "none", "sum", "mean")}
    results = d.between(1, 2) if d.op_type == "SoftmaxCrossEntropyLoss" else 1
    return d.node(scores, labels, weights, results=results, **named)
