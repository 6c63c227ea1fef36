"""Operators that cut, pad, scatter or regroup."""

from __future__ import annotations

from itertools import pairwise

from onnx_importer._builder import Operation, Tensor
from onnx_importer._ops import axes, functions, pad, reshape, scatter, slice
from onnx_importer._targets.limit import Effect, Limit, operators


def _misplaces_backward_bounds(n: Operation) -> bool:
    steps = n.optional(4)
    if steps is None or min(steps.ints(), default=1) > 0:
        return False
    starts, ends = n.operand(1).ints(), n.operand(2).ints()
    cut = n.operand(3).ints() if n.has(3) else range(len(starts))
    sizes = n.x.sizes
    return any(
        step < 0 and (start >= sizes[axis] or end >= 2**31 - 1)
        for axis, start, end, step in zip(cut, starts, ends, steps.ints(), strict=False)
    )


def _dynamic_layout(tensor: Tensor) -> tuple[int, list[int | None]]:
    """Count the dynamic sizes. Also return the static ones, with None for each dynamic run."""
    sizes = [size if isinstance(size, int) else None for size in tensor.shape]
    runs = [size for before, size in pairwise([0, *sizes]) if (before, size) != (None, None)]
    return sizes.count(None), runs


def _merges_and_regroups(n: Operation) -> bool:
    if sum(not isinstance(size, int) for size in n.y.shape) != 1:
        return False
    count, layout = _dynamic_layout(n.x)
    return count > 1 and layout != _dynamic_layout(n.y)[1]


def _squeezes_dynamic_size(n: Operation) -> bool:
    if n.x.is_static:
        return False
    chosen = n.operand(1).ints() if n.has(1) else n.attr("axes", ())
    return any(n.x.shape[n.x.axis(axis)] != 1 for axis in chosen)


def _pads_more_than_borders(n: Operation) -> bool:
    mode = n.attr("mode", "constant")
    if mode == "constant":
        return False
    if mode == "wrap" or n.has(3) or n.x.rank not in (3, 4) or not n.x.is_static:
        return True
    # The lowerings pad at most the last two axes, of a tensor that has one or two more.
    pads = n.operand(1).ints() if n.has(1) else n.attr("pads", ())
    return min(pads, default=0) < 0 or any((*pads[:2], *pads[n.x.rank :][:2]))


def has_dynamic_extent(n: Operation) -> bool:
    """Tell whether the data has a dynamic size after those of the batch and the channels."""
    return not all(isinstance(size, int) for size in n.x.shape[2:])


LIMITS = (
    Limit(
        id="slice-dynamic-count",
        on=operators("Slice"),
        effect=Effect.FAILS,
        why="the number of bounds must be static",
        when=lambda n: not all(bound.is_static for bound in n.operands[1:]),
        fixes=[slice.with_static_count],
    ),
    Limit(
        id="slice-steps-without-axes",
        on=operators("Slice"),
        effect=Effect.FAILS,
        why="steps need axes",
        when=lambda n: n.has(4) and not n.has(3),
        fixes=[slice.with_axes],
    ),
    Limit(
        id="slice-backward-bounds",
        on=operators("Slice"),
        effect=Effect.WRONG_NUMBERS,
        why="the bounds of a backward Slice are misplaced",
        when=_misplaces_backward_bounds,
        fixes=[slice.as_gather],
    ),
    Limit(
        id="slice-run-time-axes",
        on=operators("Slice"),
        effect=Effect.FAILS,
        why="the axes must be constant",
        when=lambda n: n.has(3) and not n.operand(3).is_known,
    ),
    Limit(
        id="reshape-merged-sizes",
        on=operators("Reshape"),
        effect=Effect.FAILS,
        why="merged dynamic sizes are taken to be 1",
        when=_merges_and_regroups,
        fixes=[reshape.flatten_first],
    ),
    Limit(
        id="squeeze-dynamic",
        on=operators("Squeeze"),
        effect=Effect.FAILS,
        why="a dynamic size cannot be squeezed",
        when=_squeezes_dynamic_size,
        fixes=[reshape.squeeze_as_gather],
    ),
    Limit(
        id="space-to-depth-dynamic",
        on=operators("SpaceToDepth"),
        effect=Effect.FAILS,
        why="the height and width must be static",
        when=has_dynamic_extent,
        fixes=[reshape.space_to_depth],
    ),
    Limit(
        id="space-to-depth-mode",
        on=operators("SpaceToDepth"),
        effect=Effect.WRONG_NUMBERS,
        why="the mode is ignored",
        when=lambda n: n.attr("mode", "DCR") != "DCR",
        fixes=[reshape.space_to_depth],
    ),
    Limit(
        id="center-crop-pad-dynamic",
        on=operators("CenterCropPad"),
        effect=Effect.WRONG_NUMBERS,
        why="the sizes are taken to be static",
        when=lambda n: not n.x.is_static,
        fixes=[functions.function_body],
    ),
    Limit(
        id="pad-copying-modes",
        on=operators("Pad"),
        effect=Effect.FAILS,
        why="only a static image's borders can be mirrored or repeated",
        when=_pads_more_than_borders,
        fixes=[pad.as_gather],
    ),
    Limit(
        id="reverse-sequence-batch-axis",
        on=operators("ReverseSequence"),
        effect=Effect.FAILS,
        why="the batch axis must come first",
        when=lambda n: n.attr("batch_axis", 1) != 0,
        fixes=[axes.reverse_as_gather],
    ),
    Limit(
        id="scatter-elements-extrema",
        on=operators("ScatterElements"),
        effect=Effect.FAILS,
        why="the reductions max and min are lacking",
        when=lambda n: n.attr("reduction") in ("max", "min"),
        fixes=[scatter.as_scatter_nd],
    ),
    Limit(
        id="scatter-mean",
        on=operators("ScatterND"),
        effect=Effect.FAILS,
        why="the mean reduction is lacking",
        when=lambda n: n.attr("reduction") == "mean",
        fixes=[scatter.mean_by_counting],
    ),
)
