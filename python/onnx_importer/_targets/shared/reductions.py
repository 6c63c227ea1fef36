"""Reductions, cumulative operators, normalizations and losses."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Operation
from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._ops import axes, functions, normalization, reduction
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._targets.shared.layout import has_dynamic_extent
from onnx_importer._targets.shared.numerics import differs


def _has_run_time_axes(n: Operation) -> bool:
    chosen = n.optional(1)
    return chosen is not None and not chosen.is_known


LIMITS = (
    Limit(
        id="run-time-axes",
        on=operators(" ".join((*REDUCTIONS, "CumSum", "CumProd"))),
        effect=Effect.FAILS,
        why="the axes must be constant",
        when=_has_run_time_axes,
        fixes=[axes.reduce_by_shape, axes.reduce_split_axes, axes.try_each_axis],
    ),
    Limit(
        id="reduce-prod-dynamic",
        on=operators("ReduceProd"),
        effect=Effect.FAILS,
        why="the sizes must be static",
        when=lambda n: not n.x.is_static,
        fixes=[reduction.product_of_rows],
    ),
    Limit(
        id="instance-norm-dynamic",
        on=operators("InstanceNormalization"),
        effect=Effect.WRONG_NUMBERS,
        why="the spatial sizes are taken to be static",
        when=has_dynamic_extent,
        fixes=[normalization.instance_norm],
    ),
    Limit(
        id="norm-dynamic",
        on=operators("GroupNormalization LRN"),
        effect=Effect.FAILS,
        why="only floats of static size are normalized",
        when=lambda n: not n.x.is_static or n.x.dtype == T.DOUBLE,
        fixes=[normalization.group_norm, normalization.local_response_norm],
    ),
    Limit(
        id="mean-variance-epsilon",
        on=operators("MeanVarianceNormalization"),
        effect=Effect.WRONG_NUMBERS,
        why="epsilon is ignored",
        when=lambda n: differs(n, "epsilon", 1e-9, 1e-9),
        fixes=[functions.function_body],
    ),
    Limit(
        id="lp-norm-of-zero",
        on=operators("LpNormalization"),
        effect=Effect.WRONG_NUMBERS,
        why="a norm of zero gives NaN",
        fixes=[normalization.guarded_lp_norm],
    ),
    Limit(
        id="loss-rank",
        on=operators("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"),
        effect=Effect.FAILS,
        why="the scores must be a matrix",
        when=lambda n: n.x.rank != 2,
        fixes=[functions.function_body],
    ),
    Limit(
        id="log-sum-exp-overflow",
        on=operators("ReduceLogSumExp"),
        effect=Effect.WRONG_NUMBERS,
        why="the exponentials overflow",
        fixes=[reduction.shifted_log_sum_exp],
    ),
    Limit(
        id="cumsum-exclusive",
        on=operators("CumSum"),
        effect=Effect.WRONG_NUMBERS,
        why="an exclusive sum is found by subtracting, which cancels",
        when=lambda n: n.attr("exclusive", 0) != 0,
        fixes=[reduction.shift_then_sum],
    ),
    Limit(
        id="loss-weights",
        on=operators("SoftmaxCrossEntropyLoss"),
        effect=Effect.WRONG_NUMBERS,
        why="a weighted mean is divided by the wrong total",
        when=lambda n: n.has(2) and n.attr("reduction", "mean") == "mean",
        fixes=[functions.function_body],
    ),
)
