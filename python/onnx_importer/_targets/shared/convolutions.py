"""Convolutions."""

from __future__ import annotations

from onnx_importer._builder import Operation
from onnx_importer._ops import conv
from onnx_importer._ops.decomposition import read_group
from onnx_importer._ops.formulas.windows import Geometry
from onnx_importer._targets.limit import Effect, Limit, operators


def _pads_unevenly(n: Operation) -> bool:
    geometry = read_group(n, Geometry)
    return geometry.pads_same or geometry.pads_unevenly


def _is_depthwise_or_cut(n: Operation) -> bool:
    weights, group = n.operand(1), n.attr("group", 1)
    for axis in range(2, weights.rank):
        weights.size(axis)  # neither the lowering nor the fix takes a kernel of dynamic size
    if _pads_unevenly(n) or n.attr("output_shape"):
        return True
    if group > 1 and group == weights.size(0) * weights.size(1):
        return True
    padded = (window for window in read_group(n, Geometry).windows(n.x) if window.before)
    return any(window.before >= window.reach(weights.size(window.axis)) for window in padded)


def leaves_input_over(n: Operation) -> bool:
    """Tell whether an axis has just one window, and a stride that may leave some input over."""
    strides = n.attr("strides", ())
    return any(step > 1 and size == 1 for step, size in zip(strides, n.y.shape[2:], strict=False))


def _has_unlowered_groups(n: Operation) -> bool:
    group = n.attr("group", 1)
    is_depthwise = n.x.shape[1] == n.y.shape[1] == group
    return bool(group > 1 and (n.x.rank > 4 or not (n.x.is_static or is_depthwise)))


def _is_plain_2d(n: Operation) -> bool:
    faults = (_has_unlowered_groups, _pads_unevenly, leaves_input_over)
    return n.x.rank == 4 and not any(fault(n) for fault in faults)


LIMITS = (
    Limit(
        id="conv-transpose-forms",
        on=operators("ConvTranspose"),
        effect=Effect.FAILS,
        why="the depthwise and the unevenly padded forms are lacking",
        when=_is_depthwise_or_cut,
        fixes=[conv.transpose_as_conv],
    ),
    Limit(
        id="conv-integer-forms",
        on=operators("ConvInteger"),
        effect=Effect.FAILS,
        why="only 2-D forms with even padding and one zero point each are lowered",
        when=lambda n: not _is_plain_2d(n) or (n.has(3) and not n.operand(3).is_single),
        fixes=[conv.integer_conv],
    ),
    Limit(
        id="quantized-conv-forms",
        on=operators("QLinearConv"),
        effect=Effect.WRONG_NUMBERS,
        why="uneven padding, and a bias with per-channel scales, are mishandled",
        when=lambda n: not _is_plain_2d(n) or (n.has(8) and not n.operand(4).is_single),
        fixes=[conv.quantized_conv],
    ),
    Limit(
        id="conv-groups",
        on=operators("Conv"),
        effect=Effect.FAILS,
        why="groups need static sizes and at most two spatial axes",
        when=_has_unlowered_groups,
        fixes=[conv.by_patches],
    ),
    Limit(
        id="conv-single-window",
        on=operators("Conv"),
        effect=Effect.FAILS,
        why="a single window cannot leave input over",
        when=leaves_input_over,
        fixes=[conv.without_leftover],
    ),
)
