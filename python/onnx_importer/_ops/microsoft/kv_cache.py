"""GroupQueryAttention's cache of keys or of values. heads.py names the layouts and sizes.

Each sample has `slots` places, of which the first hold its tokens in order:

    | its past | its new tokens | zeros |
    0          start            total

A cache with a window holds only the latest tokens, so its slot 0 is at some later position.
"""

from __future__ import annotations

from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.formulas.packing import split_last, unpack
from onnx_importer._ops.formulas.quantization import quantize
from onnx_importer._rewrite import Builder, Extent, InvalidNodeError, Tensor


class Span(NamedTuple):
    """The positions of each sample's new tokens. Both are [batch, 1]."""

    starts: Tensor
    totals: Tensor


class Cached(NamedTuple):
    present: Tensor
    attended: Tensor  # all that the queries may see
    positions: Tensor  # [batch or 1, its slots], with a slot that holds nothing past the total


def append(
    b: Builder, past: Tensor, new: Tensor, span: Span, room: Extent, longest: Tensor
) -> Cached:
    """Gathering is slow, so the slots that every sample keeps are copied. Mostly that is all.

    The past has `room` slots: it is a buffer with some to spare, or just as long as it needs to be.
    """
    batch, heads, length, width = new.extents()
    if past.shape[3] != new.shape[3]:  # the model builder leaves it dynamic, which is slow to copy
        past = past.reshape([past.extent(0), heads, past.extent(2), width])
    needed = _as_size(b, longest)
    slots = _as_size(b, needed + room - _lesser_size(needed, room))

    def gathered(old: Tensor, kept: Extent) -> Tensor:
        starts, slot = span.starts - kept, b.arange(slots - kept).unsqueeze(0)
        source = (slot < starts).where(slot, slot - starts + (room - kept))
        joined = b.concat([old, new], 2).vouched()
        return _pick(b, joined, source, slot < starts + length, room - kept + length)

    if b.is_for_gpu:  # which gathers quickly, and would have to tell the host what is kept
        whole = gathered(past, 0)
    else:
        kept = _lesser_size(_as_size(b, span.starts.reduce("Min", [0, 1], keep=False)), room)
        tail = gathered(past.slice(2, kept, room), kept)
        # These sizes are a tensor's, so the copies compile, and need not become Gathers.
        whole = b.concat([past.slice(2, 0, kept), tail], 2).vouched()
    present = whole.reshape([batch, heads, slots, width])
    return Cached(present, present, b.arange(slots).unsqueeze(0))


def _as_size(b: Builder, number: Tensor) -> Tensor:
    """As the size of a tensor, a number is known to be the same wherever it is used."""
    return b.as_tensor(b.arange(number).extent(0))


def _lesser_size(first: Tensor, second: Extent) -> Tensor:
    """Plain arithmetic stays on the host. After a Min, each layer would wait for the device."""
    is_first = 1 // (first // (second + 1) + 1)
    return (first - second) * is_first + second


def append_in_window(b: Builder, past: Tensor, new: Tensor, span: Span, window: int) -> Cached:
    """The queries see the past and the new tokens side by side, before any is evicted."""
    if window < 1:
        raise InvalidNodeError("sliding_window_cache needs a local_window_size")
    capacity = past.extent(2)
    batch_size = b.as_tensor(capacity - window + 1)  # of the tokens that are evicted together

    def evicted(count: Tensor) -> Tensor:
        return ((count - capacity).apply("Max", 0) + batch_size - 1) // batch_size * batch_size

    joined, slot = b.concat([past, new], 2), b.arange(capacity)
    before, after = evicted(span.starts), evicted(span.totals) + slot
    source = (after < span.starts).where(after - before, after - span.starts + capacity)
    old = (before + slot < span.starts).where(before + slot, span.totals)
    positions = b.concat([old, span.starts + b.arange(new.extent(2))], 1)
    return Cached(
        _pick(b, joined, source, after < span.totals, joined.extent(2)), joined, positions
    )


def _pick(b: Builder, joined: Tensor, source: Tensor, is_filled: Tensor, count: Extent) -> Tensor:
    batch, heads, _, width = joined.extents()
    indices = source.clamp(0, count - 1).unsqueeze(1, 3)
    indices = indices.expand([batch, heads, source.extent(1), width])
    return is_filled.unsqueeze(1, 3).where(b.op("GatherElements", joined, indices, axis=2), 0)


class Coding(NamedTuple):
    """How a cache stores its numbers: as they are, as int8, or as nibbles with an offset of 8."""

    scale: Tensor | None
    bits: int

    def encode(self, x: Tensor) -> Tensor:
        if self.scale is None:
            return x
        codes = quantize(x.cast(T.FLOAT), self._scale(x), None, T.INT8)
        if self.bits == 8:
            return codes
        nibbles = split_last(codes.cast(T.INT32).clamp(-8, 7) + 8, 2)
        return (nibbles.take(0, -1) + nibbles.take(1, -1) * 16).cast(T.UINT8)

    def decode(self, stored: Tensor, dtype: int) -> Tensor:
        if self.scale is None:
            return stored
        codes = stored.cast(T.FLOAT) if self.bits == 8 else unpack(stored, 4) - 8
        return (codes * self._scale(codes)).cast(dtype)

    def _scale(self, x: Tensor) -> Tensor:
        assert self.scale is not None
        is_shared = set(self.scale.sizes) <= {1}
        return self.scale.reshape([] if is_shared else [x.size(1), 1, x.size(3)])
