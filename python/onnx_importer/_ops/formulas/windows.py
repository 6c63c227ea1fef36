"""The geometry of sliding windows, which convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx_importer._builder import Builder, Extent, InvalidNodeError, Tensor, is_number


class Window(NamedTuple):
    """The window along one axis of the data."""

    axis: int
    stride: int
    dilation: int
    before: int  # explicit padding
    after: int

    def reach(self, kernel: int) -> int:
        return (kernel - 1) * self.dilation + 1


class Geometry(NamedTuple):
    """The attributes that place the windows."""

    auto_pad: str = "NOTSET"
    dilations: Sequence[int] = ()
    kernel_shape: Sequence[int] = ()
    pads: Sequence[int] = ()
    strides: Sequence[int] = ()

    @property
    def pads_same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    @property
    def pads_unevenly(self) -> bool:
        """Whether explicit padding differs between the two ends of an axis."""
        half = len(self.pads) // 2
        return self.auto_pad == "NOTSET" and self.pads[:half] != self.pads[half:]

    def windows(self, x: Tensor) -> list[Window]:
        """Return a window for each axis of x but the batch and the channels."""
        count = x.rank - 2
        strides, dilations = self.strides or [1] * count, self.dilations or [1] * count
        pads = (self.auto_pad == "NOTSET" and self.pads) or [0] * 2 * count
        lengths = {len(strides), len(dilations), len(pads) / 2, len(self.kernel_shape) or count}
        if lengths != {count} or min((*strides, *dilations), default=1) < 1:
            raise InvalidNodeError(f"its attributes do not describe windows in {count} dimensions")
        return [
            Window(i + 2, strides[i], dilations[i], pads[i], pads[i + count]) for i in range(count)
        ]

    def padding(self, x: Tensor, window: Window, kernel: Extent) -> tuple[Extent, Extent]:
        """Return the padding before and after an axis, whether explicit or automatic."""
        if not self.pads_same:
            return window.before, window.after
        size, stride = x.extent(window.axis), window.stride
        last_start = ((size + stride - 1) // stride - 1) * stride
        total = last_start + (kernel - 1) * window.dilation + 1 - size
        total = total.apply("Max", 0) if isinstance(total, Tensor) else max(total, 0)
        half = total // 2
        # Only SAME_UPPER puts an odd element at the end.
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)


def pad_spatial(b: Builder, x: Tensor, pads: Sequence[tuple[Extent, Extent]]) -> Tensor:
    """Pad each axis but the batch and the channels with zeros."""
    if all(is_number(amount, 0) for pair in pads for amount in pair):
        return x
    before, after = zip(*pads, strict=True)
    return b.op("Pad", x, b.vector([0, 0, *before, 0, 0, *after]), x.like(0))
