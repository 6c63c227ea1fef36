"""Pad and CenterCropPad."""

from __future__ import annotations

from typing import Any

from onnx_importer._backends.targets import EVERY_BACKEND, IREE
from onnx_importer._ir import sizes
from onnx_importer._ops.formulas.axes import has_run_time_axes, named_axes, per_axis
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, workaround


@decomposition(op.Pad, when=has_run_time_axes)
def pad_every_axis(
    b: Builder, data: Tensor, pads: Tensor, fill: Tensor | None, axes: Tensor, **attributes: Any
) -> Results:
    named, count = named_axes(b, axes, data.rank), axes.size(0)
    sides = [per_axis(named, pads.slice(0, start, start + count), 0) for start in (0, count)]
    return b.same_op(data, b.concat(sides, 0), fill)


@decomposition(op.Pad, when=lambda n: n.attr("mode", "constant") != "constant")
def pad_as_gather(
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


def _may_cut(n: NodeView) -> bool:
    if n.y.value.is_vouched:
        return False
    pads = n.builder.contents.vector(n.operand(1).value) if n.has(1) else n.attr("pads", ())
    return pads is None or not all(pad is not None and sizes.at_least(pad, 0) for pad in pads)


@workaround(op.Pad, when=_may_cut, seen_in=EVERY_BACKEND, fails="the amounts cannot be negative")
def pad_negative(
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
        return x if by.is_known and not any(by.ints()) else b.same_op(x, by, fill, axes)[0]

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


@decomposition(op.Pad, when=lambda n: n.attr("mode", "constant") == "constant")
def pad_by_mask(
    b: Builder, data: Tensor, pads: Tensor, fill: Tensor | None, axes: Tensor | None, *, mode: str
) -> Tensor:
    """For a result of static sizes, whatever the amounts on each side."""
    if 0 in data.sizes:
        raise unsupported(b.node, "empty data")
    result, filler = data, data.like(0) if fill is None else fill.scalar()
    for position, axis in enumerate(range(data.rank) if axes is None else axes.ints()):
        source = b.arange(b.node.y.size(axis)) - pads.entry(position)
        inside = source.clamp(0, data.size(axis) - 1)
        is_data = source.equals(inside).along(axis, data.rank)
        result = is_data.where(result.take(inside, axis), filler)
    return result


def _is_padded_again(n: NodeView) -> bool:
    """Two paddings with zeros become one. Any other two land in one kernel."""
    if n.attr("mode", "constant") != "constant":
        return False
    return any(
        user.x.value is n.y.value
        and (any(user.attr("pads", ())) or user.op_type == "Pad" or _pads_same(user))
        and not (_pads_with_zero(n) and _pads_with_zero(user))
        for user in filter(None, n.y.users)
    )


def _pads_same(n: NodeView) -> bool:
    return bool(n.attr("auto_pad", "").startswith("SAME"))


def _pads_with_zero(n: NodeView) -> bool:
    if n.op_type != "Pad":
        return n.op_type != "MaxPool"
    fill = n.optional(2)
    return not n.attr("value", 0) if fill is None else fill.is_known and not fill.array().any()


@workaround(
    op.Pad, when=_is_padded_again, seen_in=IREE, fails="a kernel cannot pad with two values"
)
def pad_of_pad(b: Builder, *operands: Tensor | None, **attributes: Any) -> Tensor:
    padded: Tensor = b.same_op(*operands)[0]
    return padded.gathered()


def _folded(source: Tensor, size: Tensor, mode: str) -> Tensor:
    """Bring positions outside of an axis back into it."""
    if mode == "edge":
        return source.clamp(0, size - 1)
    if mode == "wrap":
        return source.apply("Mod", size)
    period = (size * 2 - 2).apply("Max", 1)
    source = source.apply("Mod", period)
    return source.apply("Min", period - source)


def _pads_more_than_borders(n: NodeView) -> bool:
    mode = n.attr("mode", "constant")
    if mode == "constant":
        return False
    if mode == "wrap" or n.has(3) or n.x.rank not in (3, 4) or not n.x.is_static:
        return True
    # The lowerings pad at most the last two axes, of a tensor that has one or two more.
    pads = n.operand(1).ints() if n.has(1) else n.attr("pads", ())
    return min(pads, default=0) < 0 or any((*pads[:2], *pads[n.x.rank :][:2]))


def _mirrors_one_axis(n: NodeView) -> bool:
    """Its kernel reads backwards, and so cannot be cut into tiles narrower than the border."""
    if n.attr("mode", "constant") != "reflect":
        return False
    pads = n.operand(1).ints() if n.has(1) else n.attr("pads", ())
    return sum(any(pads[axis :: n.x.rank]) for axis in range(n.x.rank)) == 1


def _is_uneven_crop(n: NodeView) -> bool:
    return not (n.x.is_static and n.operand(1).is_known) or n.attr("axes") is not None


_PARTS = {
    "pad-run-time-axes": has_run_time_axes,
    "pad-copying-modes": _pads_more_than_borders,
    "pad-mirrored-row": _mirrors_one_axis,
}
_PADDING: dict[str, Any] = {"pads": ANY, "value": ANY, "apart": _PARTS}


FORMS = [
    form(op.Pad, promote=True, **_PADDING),
    form(op.Pad, name="pad-from-data", mode=["edge", "reflect", "wrap"], **_PADDING),
    form(op.CenterCropPad, axes=ANY, apart={"center-crop-pad-dynamic": _is_uneven_crop}),
]
RULES = [pad_every_axis, pad_as_gather, pad_negative, pad_by_mask, pad_of_pad]
