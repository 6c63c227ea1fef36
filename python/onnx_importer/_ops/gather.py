"""Gather, GatherElements, GatherND and ReverseSequence."""

from __future__ import annotations

from typing import Any

from onnx_importer._backends.targets import IREE
from onnx_importer._rewrite import Builder, NodeView, Tensor, op, product
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, workaround


def _has_uneven_batch_types(n: NodeView) -> bool:
    pairs = zip(n.x.shape[: n.attr("batch_dims", 0)], n.operand(1).shape, strict=False)
    return any(isinstance(a, int) != isinstance(b, int) for a, b in pairs)


@decomposition(op.GatherND)
def gather_nd_as_gather(b: Builder, data: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    """Number the slices that the batch and the indices can name."""
    extents, named = data.extents(), batch_dims + indices.size(-1)
    sizes, ones = indices.shape[:batch_dims], [1] * (indices.rank - 1 - batch_dims)
    batch = [size if isinstance(size, int) else extents[axis] for axis, size in enumerate(sizes)]
    place = b.arange(product(batch)).reshape([*batch, *ones])
    for position, size in enumerate(extents[batch_dims:named]):
        index = indices.take(position, -1)
        place = place * size + (index < 0).where(index + size, index)
    return data.reshape([product(extents[:named]), *extents[named:]]).take(place, 0)


@decomposition(op.ReverseSequence)
def reverse_sequence_as_gather(
    b: Builder, x: Tensor, sequence_lens: Tensor, *, batch_axis: int, time_axis: int
) -> Tensor:
    steps = b.arange(x.extent(time_axis)).along(time_axis, x.rank)
    lengths = sequence_lens.along(batch_axis, x.rank)
    source = (steps < lengths).where(lengths - 1 - steps, steps)
    return b.op("GatherElements", x, source.expand(x.extents()), axis=time_axis)


@workaround(
    op.ReverseSequence,
    when=lambda n: not n.x.is_static,
    seen_in=IREE,
    wrong="it is done in place, at the offset of another result of dynamic size",
)
def reverse_sequence_in_place(b: Builder, *operands: Tensor, **attributes: Any) -> Results:
    return reverse_sequence_as_gather.apply(b)


FORMS = [
    form(op.Gather, op.GatherElements, axis=ANY, promote=True),
    form(
        op.GatherND,
        batch_dims=ANY,
        apart={"gather-nd-batch-sizes": _has_uneven_batch_types},
        promote=True,
    ),
    form(op.ReverseSequence, batch_axis=[0], time_axis=[1]),
]
RULES = [gather_nd_as_gather, reverse_sequence_as_gather, reverse_sequence_in_place]
