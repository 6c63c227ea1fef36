"""A node's attributes, other than its subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from onnx import AttributeProto, helper

from onnx_importer._ir.tensors.arrays import from_array, numpy_dtype

_MAX_CACHED_BYTES = 256


class Attributes:
    """Immutable, and compared by identity. Nodes with equal attributes share one object, so that
    what follows from them is worked out once."""

    __slots__ = ("__weakref__", "protos", "values")

    def __init__(self, protos: Iterable[AttributeProto] = ()) -> None:
        self.protos = {proto.name: proto for proto in protos}
        self.values: Mapping[str, Any] = {n: _decode(p) for n, p in self.protos.items()}

    def without(self, *names: str) -> dict[str, Any]:
        """Return the other attributes, to pass them on to a new node."""
        return {name: proto for name, proto in self.protos.items() if name not in names}


NO_ATTRIBUTES = Attributes()
_shared: WeakValueDictionary[tuple[bytes, ...], Attributes] = WeakValueDictionary()


def shared_attributes(protos: list[AttributeProto]) -> Attributes:
    key = tuple([proto.SerializeToString() for proto in protos])
    found = _shared.get(key) if protos else NO_ATTRIBUTES
    if found is None:
        # Parsed anew: a part of a message would keep all of it alive.
        found = _shared[key] = Attributes(map(AttributeProto.FromString, key))
    return found


def make_attributes(given: Mapping[str, Any]) -> Attributes:
    """Convert Python values, and leave out those that are None."""
    items = [(name, value) for name, value in given.items() if value is not None]
    if all(type(value) is int for _, value in items):
        return _integer_attributes(*items)
    return shared_attributes([_encode(name, value) for name, value in items])


@lru_cache(maxsize=1024)
def _integer_attributes(*items: tuple[str, int]) -> Attributes:
    return shared_attributes([_encode(name, value) for name, value in items])


def constant_attributes(data: Any, dtype: int) -> Attributes:
    """Return the attributes of a Constant node."""
    with np.errstate(over="ignore"):  # the largest float is infinite as a float16
        array = np.asarray(data).astype(numpy_dtype(dtype))
    if array.nbytes > _MAX_CACHED_BYTES or array.dtype.hasobject:
        return make_attributes({"value": from_array(array)})
    return _small_constant(array.tobytes(), array.shape, dtype)


@lru_cache(maxsize=1024)
def _small_constant(data: bytes, shape: tuple[int, ...], dtype: int) -> Attributes:
    array = np.frombuffer(data, numpy_dtype(dtype)).reshape(shape)
    return make_attributes({"value": from_array(array)})


def _encode(name: str, value: Any) -> AttributeProto:
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, list | tuple) and not value:
        return AttributeProto(name=name, type=AttributeProto.INTS)
    return helper.make_attribute(name, value)


def _decode(proto: AttributeProto) -> Any:
    if proto.ref_attr_name:  # outside of a function, it refers to nothing
        return None
    if proto.type == AttributeProto.STRING:
        return proto.s.decode(errors="replace")
    if proto.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in proto.strings]
    return helper.get_attribute_value(proto)
