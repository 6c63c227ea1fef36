"""The geometry of sliding windows, which convolutions and pools share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx_importer._ops.formulas.axes import positive_part
from onnx_importer._rewrite import Builder, Extent, InvalidNodeError, NodeView, Tensor, is_number
from onnx_importer._rewrite.forms import ANY


class Window(NamedTuple):
    """The window along one axis of the data."""

    axis: int
    stride: int
    dilation: int
    before: int  # explicit padding
    after: int

    def reach(self, kernel: int) -> int:
        return (kernel - 1) * self.dilation + 1

    def overhang(self, size: Extent, kernel: Extent) -> Extent:
        """Return the total padding for SAME, which is negative if some input is left over."""
        last_start = ((size + self.stride - 1) // self.stride - 1) * self.stride
        return last_start + (kernel - 1) * self.dilation + 1 - size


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
        total = window.overhang(x.extent(window.axis), kernel)
        total = positive_part(total) if isinstance(total, Tensor) else max(total, 0)
        half = total // 2
        # Only SAME_UPPER puts an odd element at the end.
        return (half, total - half) if self.auto_pad == "SAME_UPPER" else (total - half, half)


WINDOWS: dict[str, Any] = dict.fromkeys(Geometry._fields, ANY)  # for a form


def leaves_input_over(n: NodeView) -> bool:
    """Tell whether an axis has just one window, and a stride that may leave some input over."""
    strides = n.attr("strides", ())
    return any(step > 1 and size == 1 for step, size in zip(strides, n.y.shape[2:], strict=False))


def has_dynamic_extent(n: NodeView) -> bool:
    """Tell whether the data has a dynamic size after those of the batch and the channels."""
    return not all(isinstance(size, int) for size in n.x.shape[2:])


def pad_spatial(
    b: Builder, x: Tensor, pads: Sequence[tuple[Extent, Extent]], fill: float = 0
) -> Tensor:
    """Pad each axis but the batch and the channels."""
    if all(is_number(amount, 0) for pair in pads for amount in pair):
        return x
    before, after = zip(*pads, strict=True)
    return b.op("Pad", x, b.vector([0, 0, *before, 0, 0, *after]), x.like(fill))


class Taps(NamedTuple):
    """The elements of each window along one axis. Each tensor is [windows, kernel]."""

    axis: int
    positions: Tensor  # clamped to the data
    is_real: Tensor  # in the data
    is_padded: Tensor  # in the data or its padding, which a last window may overhang

    def elements(self, x: Tensor, neutral: float) -> Tensor:
        """Return x with that axis replaced by those two."""
        is_real = self.is_real.unsqueeze(*range(2, x.rank + 1 - self.axis))
        return is_real.where(x.take(self.positions, self.axis), neutral)

    def reduce(self, x: Tensor, kind: str, neutral: float) -> Tensor:
        return self.elements(x, neutral).reduce(kind, [self.axis + 1], keep=False)


def find_taps(
    b: Builder,
    x: Tensor,
    geometry: Geometry,
    window: Window,
    ceil_mode: int,
    kernel: Extent | None = None,
) -> Taps:
    kernel = geometry.kernel_shape[window.axis - 2] if kernel is None else kernel
    size, (before, after) = x.extent(window.axis), geometry.padding(x, window, kernel)
    count = b.node.y.shape[window.axis]
    if isinstance(count, int):
        starts = b.arange(count)
    else:
        room = b.as_tensor(size) + before + after - (kernel - 1) * window.dilation - 1
        if ceil_mode:  # but no window starts in the padding at the end
            room += window.stride - 1
            room -= positive_part(room - (size + before - 1))
        elif window.stride > 1 and b.node.op_type.endswith("Pool"):  # see pool_short_operand
            room = positive_part(room)
        starts = b.arange(room // window.stride + 1)
    positions = (starts * window.stride - before).unsqueeze(1) + b.arange(kernel) * window.dilation
    inside = positions.clamp(0, size - 1)
    return Taps(window.axis, inside, positions.equals(inside), positions < size + after)
