"""Cuts large tensor data out of a serialized model without reading it.

The walker descends only into fields above a size threshold, and copies all else unparsed. In
each tensor that it cuts, it leaves an external_data entry that says where the data was.
"""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator
from typing import NamedTuple

from onnx import AttributeProto, TensorProto

from onnx_importer._read.load.number_lists import NUMBER_LISTS, whole_chunks
from onnx_importer._support.thresholds import MAX_SUBGRAPH_DEPTH, RESIDENT_BYTES, TINY_TENSOR_BYTES

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_TWO_BYTE_SIZES = (1 << 14) - 1
_NODE_TAG = 1 << 3 | _DELIMITED
_OP_TYPE_TAG = 4 << 3 | _DELIMITED
_CONSTANT = b"\x22\x08Constant"  # that field
_TINY_FIELD = 4 * TINY_TENSOR_BYTES
_WINDOW = 16 << 10
_LONGEST_HEADER = 20

# For each message, the fields through which a tensor can be reached.
_ROUTES: dict[str, dict[int, str]] = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}
DATA_FIELDS = {
    4: "float_data",
    5: "int32_data",
    7: "int64_data",
    9: "raw_data",
    10: "double_data",
    11: "uint64_data",
}


class WireError(Exception):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    """A field runs past the end of the message that holds it."""


class TooDeepError(WireError):
    """Subgraphs nest deeper than the limit."""


class Cut(NamedTuple):
    """One data field that was left in the file."""

    field: str
    offset: int
    size: int


class Walker:
    """Walks one serialized message. `read(offset, size)` may return less at the end."""

    def __init__(self, read: Callable[[int, int], bytes], threshold: int) -> None:
        self._read = read
        self._threshold = threshold
        self._room = RESIDENT_BYTES
        self._window, self._window_start = b"", 0
        self._cuts: list[list[Cut]] = []
        # Random, so that no file can forge an entry.
        self._marker = secrets.token_hex(8)

    def strip_model(self, size: int) -> bytes:
        """Return the model without its large tensor data."""
        return self._strip("model", 0, size, depth=-1)

    def cuts_of(self, tensor: TensorProto) -> list[Cut]:
        """Return what was cut from a tensor of the stripped model, in file order."""
        entries = tensor.external_data[:]
        return [cut for e in entries if e.key == self._marker for cut in self._cuts[int(e.value)]]

    def fields(
        self, position: int, end: int, skips_small: bool = False
    ) -> Iterator[tuple[int, int, int, int]]:
        """Yield each field's tag, its start, the start of its payload and its end."""
        while position < end:
            if skips_small and (position := self._after_small_nodes(position, end)) == end:
                return
            at = position - self._window_start
            if at < 0 or at + _LONGEST_HEADER > len(self._window):
                self._window, self._window_start, at = self._read(position, _WINDOW), position, 0
            window, base = self._window, self._window_start
            tag, at = _varint(window, at)
            kind, size = tag & 7, 0
            if kind == _DELIMITED:
                size, at = _varint(window, at)
            elif kind == _VARINT:
                at = _varint(window, at)[1]
            elif kind in (_FIXED32, _FIXED64):
                size = 4 if kind == _FIXED32 else 8
            else:
                raise WireError
            if tag < 8:
                raise WireError
            stop = base + at + size
            if stop > end:
                raise TruncatedError
            yield tag, position, base + at, stop
            position = stop

    def _after_small_nodes(self, position: int, end: int) -> int:
        """Skip the fields that make up most of a graph, as quickly as Python can."""
        window, at = self._window, position - self._window_start
        stop = end - self._window_start
        last, largest = min(stop, len(window)) - 2, min(self._threshold, _TWO_BYTE_SIZES)
        while 0 <= at < last and window[at] == _NODE_TAG:
            size, header = window[at + 1], 2
            if size & 0x80:
                size, header = size & 0x7F | window[at + 2] << 7, 3
            if size > largest or at + header + size > stop:
                break
            if size > _TINY_FIELD and _CONSTANT in window[at : at + _TINY_FIELD]:
                if self._room < 0:
                    break
                self._room -= size
            at += header + size
        return self._window_start + at

    def _strip(self, message: str, start: int, end: int, depth: int) -> bytes:
        if message == "tensor":
            return self._strip_tensor(start, end)
        if message == "graph":
            depth += 1
            if depth > MAX_SUBGRAPH_DEPTH:
                raise TooDeepError
        routes, parts, copied_to = _ROUTES[message], [], start
        is_constant = False
        for tag, field_start, payload, stop in self.fields(start, end, message == "graph"):
            if message == "node" and tag == _OP_TYPE_TAG:
                is_constant = self._copy(payload, stop) == b"Constant"
            if tag & 7 != _DELIMITED or tag >> 3 not in routes:
                continue
            # Thousands of small tensors add up, so in the end those are cut too.
            is_crowded = self._room < 0 and stop - payload > _TINY_FIELD
            if stop - payload <= self._threshold and not is_crowded:
                self._room -= stop - payload if routes[tag >> 3] == "tensor" else 0
            else:
                inner = self._strip_list(payload, stop) if is_constant else None
                inner = inner or self._strip(routes[tag >> 3], payload, stop, depth)
                parts += [self._copy(copied_to, field_start), _encode(tag), _encode(len(inner))]
                parts.append(inner)
                copied_to = stop
        parts.append(self._copy(copied_to, end))
        return b"".join(parts)

    def _strip_list(self, start: int, end: int) -> bytes | None:
        """Return a Constant's long list of numbers as a tensor without data or dims."""
        for kind in NUMBER_LISTS.values():
            first, last = start + len(kind.head), end - len(kind.tail)
            if first >= last or self._copy(start, first) != kind.head:
                continue
            size = sum(map(len, whole_chunks(kind, self._read, first, last)))
            if first + size == last and self._copy(last, end) == kind.tail:
                tensor = self._marked([Cut(kind.field, first, size)])
                tensor.data_type = kind.data_type
                attribute = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor)
                return attribute.SerializeToString()
        return None

    def _marked(self, cuts: list[Cut]) -> TensorProto:
        tensor = TensorProto()
        tensor.external_data.add(key=self._marker, value=str(len(self._cuts)))
        self._cuts.append(cuts)
        return tensor

    def _strip_tensor(self, start: int, end: int) -> bytes:
        cuts, parts, copied_to = [], [], start
        for tag, field_start, payload, stop in self.fields(start, end):
            if tag >> 3 not in DATA_FIELDS:
                continue
            if tag & 7 != _DELIMITED:
                return self._copy(start, end)  # one field per element: protobuf is quicker
            cuts.append(Cut(DATA_FIELDS[tag >> 3], payload, stop - payload))
            parts.append(self._copy(copied_to, field_start))
            copied_to = stop
        parts.append(self._copy(copied_to, end))
        if cuts:
            parts.append(self._marked(cuts).SerializeToString())
        return b"".join(parts)

    def _copy(self, start: int, end: int) -> bytes:
        at = start - self._window_start
        if at >= 0 and end - self._window_start <= len(self._window):
            return self._window[at : at + end - start]
        data = self._read(start, end - start)
        if len(data) != end - start:
            raise TruncatedError
        return data


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    try:
        while (byte := data[at]) & 0x80:
            value |= (byte & 0x7F) << shift
            shift += 7
            at += 1
            if shift > 63:
                raise WireError
    except IndexError:
        raise TruncatedError from None
    return value | byte << shift, at + 1


def _encode(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def delimited_header(field_number: int, size: int) -> bytes:
    """Return what precedes a length-delimited field's payload."""
    return _encode(field_number << 3 | _DELIMITED) + _encode(size)
