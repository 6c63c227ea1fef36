"""How far a result is from the expected one."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from onnx_importer._tensors.arrays import Array, from_array
from onnx_importer._tensors.dtypes import DTYPES
from onnx_importer._toolchains.iree import RawResult


class Difference(NamedTuple):
    matches: bool
    description: str
    error: float = math.inf

    def __str__(self) -> str:
        return self.description


def compare(result: RawResult, expected: Array, rtol: float, atol: float) -> Difference:
    """Floats match within atol + rtol * |expected|. Other types must be equal."""
    dtype = DTYPES[from_array(np.zeros(0, expected.dtype)).data_type]
    if result.shape != expected.shape:
        return Difference(False, f"shape {list(result.shape)}, not {list(expected.shape)}")
    if len(result.data) != dtype.byte_count(expected.size):
        return Difference(False, f"{len(result.data)} bytes, which is not {dtype.name}")
    actual = result.as_array(dtype.code)
    if dtype.is_integer or expected.dtype == bool:
        wrong = int(np.count_nonzero(actual != expected))
        steps = np.abs(actual.astype(float) - expected.astype(float)).max(initial=0)
        return Difference(not wrong, f"{wrong} of {expected.size} elements differ", float(steps))
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(wide), expected.astype(wide)
        close = np.isclose(actual, expected, rtol, atol, equal_nan=True)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        error = np.where(same, 0, np.abs(actual - expected)).max(initial=0)
    return Difference(bool(close.all()), f"max error {error:.3g}", _or_infinite(error))


def _or_infinite(error: float) -> float:
    return math.inf if math.isnan(error) else float(error)
