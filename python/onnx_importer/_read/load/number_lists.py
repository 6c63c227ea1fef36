"""A Constant's value_floats or value_ints, in which each number has a tag of its own."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto

from onnx_importer._support.thresholds import CHUNK_BYTES

Read = Callable[[int, int], bytes]


class NumberList(NamedTuple):
    field: str
    data_type: int
    dtype: str
    head: bytes  # the attribute's name, before the numbers
    tail: bytes  # its type, after them
    run: re.Pattern[bytes]


def _number_list(field: str, data_type: int, dtype: str, item: bytes) -> NumberList:
    head = AttributeProto(name=f"value_{field}").SerializeToString()
    tail = AttributeProto(type=field.upper()).SerializeToString()
    # Without the atomic group, Python 3.11.2 ends the run inside an item.
    return NumberList(field, data_type, dtype, head, tail, re.compile(b"(?s)(?>%s)*+" % item))


NUMBER_LISTS = {
    "floats": _number_list("floats", TensorProto.FLOAT, "<f4", rb"\x3d.{4}"),
    "ints": _number_list("ints", TensorProto.INT64, "<i8", rb"\x40[\x80-\xff]{0,9}[\x00-\x7f]"),
}


def whole_chunks(kind: NumberList, read: Read, start: int, end: int) -> Iterator[bytes]:
    """Yield chunks that end between two numbers. Stop at anything that is not one."""
    while start < end:
        found = kind.run.match(read(start, min(CHUNK_BYTES, end - start)))
        if found is None or not found[0]:
            return
        start += found.end()
        yield found[0]


def raw_data(kind: NumberList, chunk: bytes) -> bytes:
    if kind.field == "floats":  # as they are, since a NaN's bits would not survive Python
        return np.frombuffer(chunk, np.uint8).reshape(-1, 5)[:, 1:].tobytes()
    return np.array(AttributeProto.FromString(chunk).ints, kind.dtype).tobytes()
