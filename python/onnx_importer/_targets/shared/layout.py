"""Operators that cut, pad, scatter or regroup."""

from __future__ import annotations

from itertools import pairwise

from onnx import TensorProto as T

from onnx_importer._builder import Operation, Tensor
from onnx_importer._graph import sizes
from onnx_importer._graph.types import is_ranked
from onnx_importer._ops import (
    arithmetic,
    axes,
    float_sizes,
    functions,
    pad,
    reshape,
    scatter,
    slice,
)
from onnx_importer._targets.limit import Effect, Limit, operators

_VIEWS = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_READ_BY_INDEX = {"Expand": 0, "Gather": 0, "ScatterElements": 2, "ScatterND": 2}  # which operand


def _misplaces_backward_bounds(n: Operation) -> bool:
    steps = n.optional(4)
    if steps is None or min(steps.ints(), default=1) > 0:
        return False
    starts, ends = n.operand(1).ints(), n.operand(2).ints()
    cut = n.operand(3).ints() if n.has(3) else range(len(starts))
    lengths = n.x.sizes
    return any(
        step < 0 and (start >= lengths[axis] or end >= 2**31 - 1)
        for axis, start, end, step in zip(cut, starts, ends, steps.ints(), strict=False)
    )


def _dynamic_layout(tensor: Tensor) -> tuple[int, list[int | None]]:
    """Count the dynamic sizes. Also return the static ones, with None for each dynamic run."""
    known = [size if isinstance(size, int) else None for size in tensor.shape]
    runs = [size for before, size in pairwise([0, *known]) if (before, size) != (None, None)]
    return known.count(None), runs


def _merges_and_regroups(n: Operation) -> bool:
    if sum(not isinstance(size, int) for size in n.y.shape) != 1 or 0 in n.y.shape:
        return False
    count, layout = _dynamic_layout(n.x)
    return count > 1 and layout != _dynamic_layout(n.y)[1]


def _squeezes_dynamic_size(n: Operation) -> bool:
    if n.x.is_static or n.x.rank == 1:
        return False
    chosen = n.operand(1).ints() if n.has(1) else n.attr("axes", ())
    return any(n.x.shape[n.x.axis(axis)] != 1 for axis in chosen)


def _has_declared_rank(n: Operation) -> bool:
    if n.op_type == "Squeeze" and (n.has(1) or n.attr("axes") is not None):
        return False
    return is_ranked(n.y.type) and not n.operands[-1].is_static


def _pads_more_than_borders(n: Operation) -> bool:
    mode = n.attr("mode", "constant")
    if mode == "constant":
        return False
    if mode == "wrap" or n.has(3) or n.x.rank not in (3, 4) or not n.x.is_static:
        return True
    # The lowerings pad at most the last two axes, of a tensor that has one or two more.
    pads = n.operand(1).ints() if n.has(1) else n.attr("pads", ())
    return min(pads, default=0) < 0 or any((*pads[:2], *pads[n.x.rank :][:2]))


def _mirrors_one_axis(n: Operation) -> bool:
    """Its kernel reads backwards, and so cannot be cut into tiles narrower than the border."""
    if n.attr("mode", "constant") != "reflect":
        return False
    pads = n.operand(1).ints() if n.has(1) else n.attr("pads", ())
    return sum(any(pads[axis :: n.x.rank]) for axis in range(n.x.rank)) == 1


def has_dynamic_extent(n: Operation) -> bool:
    """Tell whether the data has a dynamic size after those of the batch and the channels."""
    return not all(isinstance(size, int) for size in n.x.shape[2:])


def _infers_among_dynamic_sizes(n: Operation) -> bool:
    if sum(not isinstance(size, int) for size in n.y.shape) < 2:
        return False
    entries = n.builder.contents.vector(n.operand(1).value) or (None,)
    return -1 in entries or (
        None in entries and not n.y.value.is_vouched and _is_given(n.operand(1))
    )


def _is_given(x: Tensor, steps: int = 4) -> bool:
    """Tell whether entries of a vector come, as they are, from an argument."""
    node = x.made_by("Cast", "Concat", "Gather", "Slice", *_VIEWS) if steps else None
    if node is None:
        return not (x.source.is_computed or x.source.is_literal)
    parts = node.operands if node.op_type == "Concat" else [node.x]
    return any(_is_given(part, steps - 1) for part in parts)


def _flattens_matrix_of_sizes(n: Operation) -> bool:
    if n.x.dtype != T.INT64 or n.x.rank != 2 or n.y.rank != 1 or not n.y.is_static:
        return False
    found = reshape.moved_entries(n) if 0 < n.y.size(0) <= 16 else None
    entries = () if found is None else n.builder.contents.vector(found[0].value) or ()
    return any(isinstance(entry, sizes.Expression) for entry in entries)


def _rounds_size(n: Operation) -> bool:
    is_small = n.y.dtype == T.INT64 and n.y.is_static and n.y.rank <= 1
    return is_small and not n.y.is_known and float_sizes.float_steps(n) is not None


def _may_cut(n: Operation) -> bool:
    if n.y.value.is_vouched:
        return False
    pads = n.builder.contents.vector(n.operand(1).value) if n.has(1) else n.attr("pads", ())
    return pads is None or not all(pad is not None and sizes.at_least(pad, 0) for pad in pads)


def _has_computed_size(n: Operation) -> bool:
    if n.attr("allowzero", 0) or n.y.is_static:
        return False
    entries = n.builder.contents.vector(n.operand(1).value) or ()
    return any(isinstance(entry, sizes.Expression) for entry in entries)


def _tests_size_for_zero(n: Operation) -> bool:
    if n.x.dtype not in (T.INT64, T.INT32) or n.y.rank > 1 or not n.y.is_static:
        return False
    entries = [e for x in n.operands for e in n.builder.contents.vector(x.value) or ()]
    return 0 in entries and any(isinstance(entry, sizes.Expression) for entry in entries)


def _has_uneven_batch_types(n: Operation) -> bool:
    pairs = zip(n.x.shape[: n.attr("batch_dims", 0)], n.operand(1).shape, strict=False)
    return any(isinstance(a, int) != isinstance(b, int) for a, b in pairs)


def _cuts_a_column_to_gather(n: Operation) -> bool:
    """IREE moves the cut into the reader's kernel, where it cannot drop the axis of size 1."""
    parts = (part for part in n.results if _is_read_by_index(part))
    return any(slice.column_axes(n.x, part) for part in parts)


def _is_read_by_index(x: Tensor) -> bool:
    for user in filter(None, x.users):
        place = _READ_BY_INDEX.get(user.op_type)
        is_plain_copy = user.op_type == "Expand" and user.y.is_static
        if place is not None and user.operand(place).value is x.value and not is_plain_copy:
            return True
        if user.op_type in _VIEWS and user.x.value is x.value and _is_read_by_index(user.y):
            return True
    return False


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
        id="slice-run-time-axes",
        on=operators("Slice"),
        effect=Effect.FAILS,
        why="the axes must be constant",
        when=lambda n: n.has(3) and not n.operand(3).is_known,
        fixes=[axes.slice_every_axis],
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
        id="sizes-on-device",
        on=operators("Cast Reshape"),
        effect=Effect.FAILS,
        why="sizes cannot be followed through a matrix, or through floats",
        when=lambda n: _rounds_size(n) if n.op_type == "Cast" else _flattens_matrix_of_sizes(n),
        fixes=[reshape.without_matrix, float_sizes.in_integers],
    ),
    Limit(
        id="declared-rank",
        on=operators("ConstantOfShape Expand Reshape Squeeze"),
        effect=Effect.UNCHECKED,
        why="the result's rank follows from run-time sizes, and may not be the declared one",
        when=_has_declared_rank,
        fixes=[reshape.with_axes_checked, reshape.with_rank_checked],
    ),
    Limit(
        id="reshape-computed-zero",
        on=operators("Reshape"),
        effect=Effect.UNCHECKED,
        why="a computed size may be 0, which copies a size of the operand",
        when=lambda n: bool(reshape.unchecked_entries(n)),
        fixes=[reshape.with_zeros_checked],
    ),
    Limit(
        id="reshape-inferred-size",
        on=operators("Reshape"),
        effect=Effect.FAILS,
        why="-1 cannot stand beside a dynamic size",
        when=_infers_among_dynamic_sizes,
        fixes=[reshape.with_every_size],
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
        id="reshape-empty",
        on=operators("Reshape"),
        effect=Effect.FAILS,
        why="a computed size cannot be 0",
        when=_has_computed_size,
        fixes=[reshape.allowing_zero, reshape.with_every_size],
    ),
    Limit(
        id="size-equals-zero",
        on=operators("Equal"),
        effect=Effect.FAILS,
        why="a size that is compared with 0 cannot be 0",
        when=_tests_size_for_zero,
        fixes=[arithmetic.neither_less_nor_greater],
    ),
    Limit(
        id="squeeze-run-time-axes",
        on=operators("Squeeze Unsqueeze"),
        effect=Effect.FAILS,
        why="the axes must be constant",
        when=lambda n: n.has(1) and not n.operand(1).is_known,
        fixes=[axes.squeeze_as_reshape, axes.unsqueeze_as_reshape],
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
        id="depth-to-space-mode",
        on=operators("DepthToSpace"),
        effect=Effect.WRONG_NUMBERS,
        why="the mode CRD mixes up its axes",
        when=lambda n: n.attr("mode", "DCR") != "DCR",
        fixes=[reshape.depth_to_space],
    ),
    Limit(
        id="depth-to-space-dynamic",
        on=operators("DepthToSpace"),
        effect=Effect.FAILS,
        why="the channels must be static",
        when=lambda n: not isinstance(n.x.shape[1], int),
        fixes=[reshape.depth_to_space],
    ),
    Limit(
        id="center-crop-pad-dynamic",
        on=operators("CenterCropPad"),
        effect=Effect.WRONG_NUMBERS,
        why="the sizes are taken to be static, and the axes to be in order",
        when=lambda n: not (n.x.is_static and n.operand(1).is_known) or n.attr("axes") is not None,
        fixes=[functions.function_body],
    ),
    Limit(
        id="pad-run-time-axes",
        on=operators("Pad"),
        effect=Effect.FAILS,
        why="the axes must be constant",
        when=lambda n: n.has(3) and not n.operand(3).is_known,
        fixes=[axes.pad_every_axis],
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
        id="pad-mirrored-row",
        on=operators("Pad"),
        effect=Effect.FAILS,
        why="a single axis cannot be mirrored by more than a few elements",
        when=_mirrors_one_axis,
        fixes=[pad.as_gather],
    ),
    Limit(
        id="pad-negative",
        on=operators("Pad"),
        effect=Effect.FAILS,
        why="the amounts cannot be negative",
        when=_may_cut,
        fixes=[pad.with_cuts_apart],
        is_corrected_around=True,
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
        id="column-read-by-index",
        on=operators("Slice Split"),
        effect=Effect.FAILS,
        why="a single column that is cut out cannot be gathered or scattered",
        when=_cuts_a_column_to_gather,
        fixes=[slice.columns_by_gather, slice.split_columns_by_gather],
    ),
    Limit(
        id="scatter-mean",
        on=operators("ScatterElements ScatterND"),
        effect=Effect.FAILS,
        why="the mean reduction is lacking, or rounds integers the wrong way",
        when=lambda n: n.attr("reduction") == "mean",
        fixes=[scatter.mean_by_counting, scatter.as_scatter_nd],
    ),
    Limit(
        id="gather-nd-batch-sizes",
        on=operators("GatherND"),
        effect=Effect.FAILS,
        why="a batch size cannot be static in just one operand",
        when=_has_uneven_batch_types,
        fixes=[reshape.with_static_batches],
    ),
    Limit(
        id="scatter-shared-data",
        on=operators("ScatterElements ScatterND"),
        effect=Effect.WRONG_NUMBERS,
        why="two scatters into equal tensors of dynamic size share a buffer",
        when=lambda n: (
            not n.x.is_static
            and (len(n.x.users) > 1 or n.x.made_by("ConstantOfShape", "Expand") is not None)
        ),
        fixes=[scatter.into_own_copy],
        is_corrected_around=True,
    ),
    Limit(
        id="non-zero-shared-data",
        on=operators("NonZero"),
        effect=Effect.WRONG_NUMBERS,
        why="two searches in tensors of one dynamic size share a buffer",
        when=lambda n: not n.x.is_static,
        fixes=[scatter.with_own_size],
        is_corrected_around=True,
    ),
)
