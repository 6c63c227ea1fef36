"""Pad."""

from __future__ import annotations

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import decomposition, unsupported


@decomposition("Pad")
def as_gather(
    b: Builder,
    data: Tensor,
    pads: Tensor,
    constant_value: Tensor | None,  # which only the constant mode reads
    axes: Tensor | None,
    *,
    mode: str,
) -> Tensor:
    """For the modes that copy from the data."""
    if mode not in ("edge", "reflect", "wrap"):
        raise unsupported(b.node, f"the mode {mode}")
    result, chosen = data, range(data.rank) if axes is None else axes.ints()
    for position, axis in enumerate(chosen):
        before, after = pads.entry(position), pads.entry(position + len(chosen))
        if before.known == 0 and after.known == 0:
            continue
        # Negative amounts cut first, and the borders come from what is left.
        first = (-before).apply("Max", 0)
        kept = after.apply("Min", 0) - first + data.extent(axis)
        length = b.node.y.shape[axis]
        source = b.arange(length if isinstance(length, int) else before + after + data.extent(axis))
        source -= before.apply("Max", 0)
        result = result.take(_folded(source, kept, mode) + first, axis)
    return result


@decomposition("Pad")
def with_cuts_apart(
    b: Builder, data: Tensor, pads: Tensor, fill: Tensor | None, axes: Tensor | None, *, mode: str
) -> Tensor:
    """Slice off the negative amounts. In constant mode, a cut may reach into the padding."""
    chosen = range(data.rank) if axes is None else axes.ints()
    cuts = {
        axis: [(-pads.entry(position + side * len(chosen))).apply("Max", 0) for side in (0, 1)]
        for position, axis in enumerate(chosen)
    }

    def cut(x: Tensor) -> Tensor:
        for axis, (before, after) in cuts.items():
            if not (before.known == 0 and after.known == 0):
                x = x.slice(axis, before, (x.extent(axis) - after).apply("Max", 0))
        return x

    def grow(x: Tensor, by: Tensor) -> Tensor:
        return x if by.is_known and not any(by.ints()) else b.again(x, by, fill, axes)[0]

    if mode != "constant":
        return grow(cut(data), pads.apply("Max", 0))
    if pads.is_known:
        return cut(grow(data, pads.apply("Max", 0)))
    # The Slice goes first, which keeps IREE from fusing the data's producer with a computed Pad.
    kept, count = cut(data), len(chosen)
    old, new = (b.vector([x.extent(axis) for axis in chosen]) for x in (data, kept))
    room = old + pads.slice(0, 0, count) + pads.slice(0, count) - new
    before = pads.slice(0, 0, count).clamp(0, room)
    return grow(kept, b.concat([before, room - before], 0))


@decomposition("Pad")
def fill_by_mask(
    b: Builder, data: Tensor, pads: Tensor, fill: Tensor | None, axes: Tensor | None, *, mode: str
) -> Tensor:
    """For a result of static sizes, whatever the amounts on each side."""
    if mode != "constant" or 0 in data.sizes:
        raise unsupported(b.node, f"the mode {mode}" if mode != "constant" else "empty data")
    result, filler = data, data.like(0) if fill is None else fill.scalar()
    for position, axis in enumerate(range(data.rank) if axes is None else axes.ints()):
        source = b.arange(b.node.y.size(axis)) - pads.entry(position)
        inside = source.clamp(0, data.size(axis) - 1)
        is_data = source.equals(inside).along(axis, data.rank)
        result = is_data.where(result.take(inside, axis), filler)
    return result


def _folded(source: Tensor, size: Tensor, mode: str) -> Tensor:
    """Bring positions outside of an axis back into it."""
    if mode == "edge":
        return source.clamp(0, size - 1)
    if mode == "wrap":
        return source.apply("Mod", size)
    period = (size * 2 - 2).apply("Max", 1)
    source = source.apply("Mod", period)
    return source.apply("Min", period - source)
