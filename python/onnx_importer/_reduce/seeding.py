"""Replaces the user's weights and inputs, so that a private model can be reported."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Iterator

import numpy as np

from onnx_importer._reduce.case import Case
from onnx_importer._reduce.sizes import is_shape
from onnx_importer._reduce.store import PART, Store
from onnx_importer._tensors.arrays import Array, from_array
from onnx_importer._tensors.dtypes import DTYPES


def originals(case: Case) -> list[str]:
    """Return the weights and inputs that still hold the user's data, or data made from it."""
    names = [tensor.name for tensor in case.weights() if not is_shape(tensor)] + list(case.feeds)
    return [name for name in names if name not in case.seeded]


def seed(case: Case, names: Collection[str], attempt: int, store: Store) -> Case:
    for tensor in case.weights():
        if tensor.name in names:
            like = store.array(tensor)
            parts = _draw(like, tensor.name, attempt)
            tensor.CopyFrom(store.tensor_of_parts(tensor.name, like.dtype, like.shape, parts))
    for name, like in case.feeds.items():
        if name in names and like.size:
            case.feeds[name] = np.concatenate(list(_draw(like, name, attempt))).reshape(like.shape)
    case.seeded.update(names)
    return case


def _draw(like: Array, name: str, attempt: int) -> Iterator[Array]:
    """Yield values that keep only the signs and the order of magnitude, or an integer's range."""
    numbers = np.random.default_rng([zlib.crc32(name.encode()), attempt])
    is_float = DTYPES[from_array(np.zeros(0, like.dtype)).data_type].is_float
    sample = np.asarray(like.flat[:PART]).astype(np.float64)
    sample = np.append(sample[np.isfinite(sample)], [] if np.isfinite(sample).any() else [1.0])
    low, high = sample.min(), sample.max()
    if is_float:
        reach = 2.0 ** np.round(np.log2(np.abs(sample).max() or 1))
        low, high = (-reach if low < 0 else reach / 8), (reach if high >= 0 else -reach / 8)
    for start in range(0, like.size, PART):
        values = numbers.uniform(low, high + (not is_float), min(PART, like.size - start))
        with np.errstate(all="ignore"):
            part = (values if is_float else np.floor(values)).astype(like.dtype)
        yield part
