"""Seeded contents for a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from onnx_importer._ir.tensors.arrays import Array, numpy_dtype
from onnx_importer._ir.tensors.dtypes import DTYPES

_FACTORS = {"large": 100, "tiny": 1e-5}
MIXTURES = {
    "any": ("mild", "mild", "large", "tied"),
    "wild": ("mild", "large", "tied", "special"),
}


def draw_values(numbers: np.random.Generator, shape: Sequence[int], dtype: int, kind: Any) -> Array:
    """`kind` is an array, a range as a pair, or one of these words:

    mild      normal floats, or small integers; bytes always have their whole range
    large     floats in the hundreds, and integers with up to their top bit set
    tied      a few whole numbers, with 0 and halves among the floats
    tiny      floats around 1e-5
    offset    floats that differ only in the digits that a double has, and a float lacks
    limits    values near the ends of the type's range, or near where its square or exp ends
    special   with NaN and infinities
    any       one of the first three; "wild" is one of all four
    """
    wanted = numpy_dtype(dtype)
    if isinstance(kind, np.ndarray):
        return np.broadcast_to(kind, shape).astype(wanted)
    if isinstance(kind, tuple):
        draw: Any = numbers.uniform if DTYPES[dtype].is_float else numbers.integers
        return np.asarray(draw(*kind, size=shape)).astype(wanted)
    kind = numbers.choice(MIXTURES.get(kind, (kind,)))
    if wanted.kind == "b":
        return np.asarray(numbers.random(shape) < 0.5)
    if DTYPES[dtype].is_integer:
        limits = np.iinfo(wanted)
        if kind == "limits":
            ends = np.array(
                [limits.min + (limits.min < 0), limits.max, limits.max // 2 + 1, 1], wanted
            )
            return np.asarray(numbers.choice(ends, shape))
        reach = 2 if kind == "tied" else None if kind == "large" or limits.bits == 8 else 20
        low, high = (limits.min + 1, limits.max) if reach is None else (-reach, reach)
        return np.asarray(numbers.integers(max(low, limits.min), high, shape, wanted, True))
    values = np.asarray(numbers.standard_normal(shape))
    if kind in _FACTORS:
        values = values * _FACTORS[kind]
    elif kind == "offset":
        values = values + 1e9
    elif kind == "limits":
        most = float(ml_dtypes.finfo(wanted).max)
        sizes = [most * 0.9, most**0.5 * 1.2, np.log(most) + 0.3, 1.0]
        values = np.sign(values) * numbers.choice(sizes, shape)
    elif kind == "tied":
        values = np.round(values * 2) / 2
    elif kind == "special":
        odd = numbers.choice([np.nan, np.inf, -np.inf, 0.0], shape)
        values = np.where(numbers.random(shape) < 0.3, odd, values)
    return np.asarray(values).astype(wanted)
