"""Replaces the user's weights and inputs, so that a private model can be reported."""

from __future__ import annotations

import re
import zlib
from collections.abc import Collection, Iterator

import numpy as np
from onnx import AttributeProto, TensorProto

from onnx_importer._check.reduce.case import Case, key_of
from onnx_importer._check.reduce.sizes import LONGEST_SHAPE, is_shape
from onnx_importer._check.reduce.store import PART, Store
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._ir.tensors.dtypes import DTYPES

# After their first operand, these take shapes, axes and counts, which are no data.
_TAKE_SETTINGS = re.compile(
    "CenterCropPad|Col2Im|CumSum|DFT|Expand|Pad|Reduce.*|Reshape|Resize|Slice|Split|Squeeze|STFT"
    "|Tile|TopK|Trilu|Unsqueeze"
)
_NAMES_OF_FUNCTIONS = ("activations", "nodes_modes")
_LOOKUP_INTEGERS = re.compile(".*int64s|classlabels.*")


def originals(case: Case) -> list[str]:
    """Return the weights and inputs that still hold the user's data, or data made from it."""
    names = [*(tensor.name for tensor in _data(case)), *_attributes(case), *case.feeds]
    return [name for name in names if name not in case.seeded]


def seed(case: Case, names: Collection[str], attempt: int, store: Store) -> Case:
    for tensor in _data(case):
        if tensor.name in names:
            _seed_tensor(tensor, tensor.name, attempt, store)
    for name, attribute in _attributes(case).items():
        if name in names:
            _seed_attribute(attribute, name, attempt, store)
    for name, like in case.feeds.items():
        if name in names:
            case.feeds[name] = _drawn(like, name, attempt)
    case.seeded.update(names)
    return case


def _data(case: Case) -> list[TensorProto]:
    read_as_data = {
        name
        for node in case.nodes()
        for name in node.input[: 1 if _TAKE_SETTINGS.fullmatch(node.op_type) else None]
    }
    settings = case.names_in_use() - read_as_data - case.names_returned()
    return [t for t in case.weights() if not (is_shape(t) and t.name in settings)]


def _attributes(case: Case) -> dict[str, AttributeProto]:
    """Return those that hold data. A lone number or word, or a few integers, is a setting."""
    return {
        f"{key_of(node)}.{a.name}": a
        for node in case.nodes()
        for a in node.attribute
        if a.HasField("t")
        or a.floats
        or (a.strings and a.name not in _NAMES_OF_FUNCTIONS)
        or (a.ints and (len(a.ints) > LONGEST_SHAPE or node.domain == "ai.onnx.ml"))
        or (a.ints and _LOOKUP_INTEGERS.fullmatch(a.name))
    }


def _seed_attribute(attribute: AttributeProto, name: str, attempt: int, store: Store) -> None:
    if attribute.HasField("t"):
        _seed_tensor(attribute.t, name, attempt, store)
    elif attribute.floats:
        attribute.floats[:] = _drawn(np.array(attribute.floats, "f4"), name, attempt).tolist()
    elif attribute.strings:
        attribute.strings[:] = _words(len(attribute.strings))
    else:
        attribute.ints[:] = _drawn(np.array(attribute.ints), name, attempt).tolist()


def _seed_tensor(tensor: TensorProto, name: str, attempt: int, store: Store) -> None:
    if tensor.data_type == TensorProto.STRING:
        tensor.string_data[:] = _words(len(tensor.string_data))
        return
    like = store.array(tensor)
    parts = _draw(like, name, attempt)
    tensor.CopyFrom(store.tensor_of_parts(tensor.name, like.dtype, like.shape, parts))


def _words(count: int) -> list[bytes]:
    return [b"word%d" % index for index in range(count)]


def _drawn(like: Array, name: str, attempt: int) -> Array:
    parts = list(_draw(like, name, attempt))
    return np.concatenate(parts).reshape(like.shape) if parts else like


def _draw(like: Array, name: str, attempt: int) -> Iterator[Array]:
    """Yield values that keep only the signs and the order of magnitude."""
    numbers = np.random.default_rng([zlib.crc32(name.encode()), attempt])
    is_float = DTYPES[from_array(np.zeros(0, like.dtype)).data_type].is_float
    sample = np.asarray(like.flat[:PART]).real.astype(np.float64)
    sample = np.append(sample[np.isfinite(sample)], [] if np.isfinite(sample).any() else [1.0])
    low, high = sample.min(), sample.max()
    if is_float:
        reach = 2.0 ** np.round(np.log2(np.abs(sample).max() or 1))
        low, high = (-reach if low < 0 else reach / 8), (reach if high >= 0 else -reach / 8)
    else:  # rounded towards zero, so that indices stay within their tables
        low, high = -_power_below(-low), _power_below(high) + 1
    for start in range(0, like.size, PART):
        values = numbers.uniform(low, high, min(PART, like.size - start))
        with np.errstate(all="ignore"):
            part = (values if is_float else np.floor(values)).astype(like.dtype)
        yield part


def _power_below(number: float) -> float:
    return float(2.0 ** np.floor(np.log2(number))) if number >= 1 else 0
