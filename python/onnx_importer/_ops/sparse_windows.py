"""Automatic padding that comes out negative, as it may where windows lie far apart."""

from __future__ import annotations

from typing import Any

from onnx_importer._ops.formulas.axes import positive_part
from onnx_importer._ops.formulas.windows import Geometry, Window
from onnx_importer._rewrite import Builder, NodeView, Tensor, op, product
from onnx_importer._rewrite.binding import read_group
from onnx_importer._rewrite.rules import Results, canonicalization


def _lead(n: NodeView) -> int:
    """How many elements are left over before ONNX Runtime begins to share them between the ends."""
    return ("Conv" in n.op_type) + int(n.attr("auto_pad") == "SAME_LOWER")


def _shifted_windows(n: NodeView) -> list[tuple[Window, int]]:
    """Return those, with their kernels' sizes, whose first one may not start at the border."""
    if max(n.attr("strides", ()), default=1) < 3 or n.is_made_by("windows-centred"):
        return []
    if not (geometry := read_group(n, Geometry)).pads_same:
        return []
    kernels = geometry.kernel_shape or n.operand(3 if n.op_type == "QLinearConv" else 1).shape[2:]
    found = []
    for window, kernel in zip(geometry.windows(n.x), kernels, strict=True):
        size = n.x.shape[window.axis]
        if isinstance(kernel, int):
            most = -window.overhang(size if isinstance(size, int) else window.stride, kernel)
            assert isinstance(most, int)
            found += [(window, kernel)] * (most >= 2 + _lead(n))
    return found


@canonicalization(
    op.AveragePool,
    op.Conv,
    op.ConvInteger,
    op.LpPool,
    op.MaxPool,
    op.QLinearConv,
    when=lambda n: bool(_shifted_windows(n)),
    wrong="ONNX Runtime cuts both ends where a padding of SAME is negative",
)
def windows_centred(b: Builder, x: Tensor, *others: Tensor | None, **attributes: Any) -> Results:
    pooled, *indices = b.same_op(_cut(b, x), *others)
    if not indices or indices[0] is None:
        return [pooled]
    # The indices count in what is left, by row or by column.
    order = [0, 1, *range(2, x.rank)[:: -1 if attributes.get("storage_order") else 1]]
    places = b.arange(product(x.extents())).reshape([x.extent(axis) for axis in order])
    left = _cut(b, places.transpose(order)).transpose(order)
    return [pooled, left.reshape([product(left.extents())]).take(indices[0], 0)]


def _cut(b: Builder, x: Tensor) -> Tensor:
    for window, kernel in _shifted_windows(b.node):
        size = b.as_tensor(x.extent(window.axis))
        unread = positive_part(b.as_tensor(0 - window.overhang(size, kernel)))
        first = positive_part(unread - _lead(b.node)) // 2
        x = x.slice(window.axis, first, first + size - unread)
    return x


RULES = [windows_centred]
