"""How far a result is from the expected one."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnx_importer._tensors.arrays import Array, from_array
from onnx_importer._tensors.dtypes import DTYPES
from onnx_importer._toolchains.iree import RawResult

RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-3, 1e-4
# Both sides round each step to the type, so narrow floats get a few units in the last place.
_NARROW_FLOAT_TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2}


class Difference(NamedTuple):
    matches: bool
    description: str

    def __str__(self) -> str:
        return self.description


def compare(
    result: RawResult,
    expected: Array,
    rtol: float = RELATIVE_TOLERANCE,
    atol: float = ABSOLUTE_TOLERANCE,
) -> Difference:
    """Floats match within atol + rtol * |expected|. Other types must be equal."""
    dtype = DTYPES[from_array(np.zeros(0, expected.dtype)).data_type]
    if result.shape != expected.shape:
        return Difference(False, f"shape {list(result.shape)}, not {list(expected.shape)}")
    if len(result.data) != dtype.byte_count(expected.size):
        return Difference(False, f"{len(result.data)} bytes, which is not {dtype.name}")
    actual = result.as_array(dtype.code)
    if dtype.is_integer or expected.dtype == bool:
        wrong = int(np.count_nonzero(actual != expected))
        return Difference(not wrong, f"{wrong} of {expected.size} elements differ")
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    floor = _NARROW_FLOAT_TOLERANCE.get(dtype.name, 0)
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(wide), expected.astype(wide)
        close = np.isclose(actual, expected, max(rtol, floor), max(atol, floor), equal_nan=True)
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        error = np.where(same, 0, np.abs(actual - expected)).max(initial=0)
    return Difference(bool(close.all()), f"max error {error:.3g}")
