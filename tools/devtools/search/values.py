"""Seeded contents for a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from onnx_importer._tensors.arrays import Array, numpy_dtype
from onnx_importer._tensors.dtypes import DTYPES

if TYPE_CHECKING:
    from devtools.search.draft import Draft

_MIXTURES = {
    "any": ("mild", "mild", "large", "tied"),
    "wild": ("mild", "large", "tied", "special"),
}


def draw_values(d: Draft, shape: Sequence[int], dtype: int, kind: Any) -> Array:
    """`kind` is an array, a range as a pair, or one of these words:

    mild      normal floats, or small integers; bytes always have their whole range
    large     floats in the hundreds, and integers with up to their top bit set
    tied      a few whole numbers, with 0 and halves among the floats
    special   with NaN and infinities
    any       one of the first three; "wild" is one of all four
    """
    wanted, numbers = numpy_dtype(dtype), d.numbers
    if isinstance(kind, np.ndarray):
        return np.broadcast_to(kind, shape).astype(wanted)
    if isinstance(kind, tuple):
        draw: Any = numbers.uniform if DTYPES[dtype].is_float else numbers.integers
        return np.asarray(draw(*kind, size=shape)).astype(wanted)
    kind = d.pick(*_MIXTURES.get(kind, (kind,)))
    if wanted.kind == "b":
        return np.asarray(numbers.random(shape) < 0.5)
    if DTYPES[dtype].is_integer:
        limits = np.iinfo(wanted)
        reach = 2 if kind == "tied" else None if kind == "large" or limits.bits == 8 else 20
        low, high = (limits.min + 1, limits.max) if reach is None else (-reach, reach)
        return np.asarray(numbers.integers(max(low, limits.min), high, shape, wanted, True))
    values = np.asarray(numbers.standard_normal(shape))
    if kind == "large":
        values = values * 100
    elif kind == "tied":
        values = np.round(values * 2) / 2
    elif kind == "special":
        odd = numbers.choice([np.nan, np.inf, -np.inf, 0.0], shape)
        values = np.where(numbers.random(shape) < 0.3, odd, values)
    return np.asarray(values).astype(wanted)
