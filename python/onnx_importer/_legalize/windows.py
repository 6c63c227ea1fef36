"""The geometry of sliding windows, which convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Size, Value


class Window(NamedTuple):
    """The window along one axis of the data."""

    axis: int
    kernel: int
    stride: int
    dilation: int
    before: int  # explicit padding
    after: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation + 1


def windows(n: Site, kernel: Sequence[int]) -> list[Window]:
    count = len(kernel)
    strides, dilations = n.attr("strides") or [1] * count, n.attr("dilations") or [1] * count
    pads = (n.attr("auto_pad", "NOTSET") == "NOTSET" and n.attr("pads")) or [0] * 2 * count
    return [
        Window(i + 2, kernel[i], strides[i], dilations[i], pads[i], pads[i + count])
        for i in range(count)
    ]


def pads_same(n: Site) -> bool:
    return str(n.attr("auto_pad", "NOTSET")).startswith("SAME")


def padding(n: Site, window: Window) -> tuple[Size, Size]:
    """Return the padding before and after the axis, whether explicit or automatic."""
    if not pads_same(n):
        return window.before, window.after
    size = n.x.extent(window.axis)
    total = ((size + window.stride - 1) // window.stride - 1) * window.stride + window.reach - size
    return halves(n, at_least(total, 0))


def halves(n: Site, total: Size) -> tuple[Size, Size]:
    """Split padding in two, with any odd element at the end only for SAME_UPPER."""
    half = total // 2
    return (half, total - half) if n.attr("auto_pad") == "SAME_UPPER" else (total - half, half)


def at_least(size: Size, bound: int) -> Size:
    return size.apply("Max", bound) if isinstance(size, Value) else max(size, bound)


def pad_spatial(n: Site, x: Value, pads: Sequence[tuple[Size, Size]], fill: float = 0) -> Value:
    if all(amount == 0 for pair in pads for amount in pair):
        return x
    before, after = zip(*pads, strict=True)
    return n.op("Pad", x, n.vector([0, 0, *before, 0, 0, *after]), x.like(fill))
