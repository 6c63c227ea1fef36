"""Whether a result is the expected one. The product, the tools and the tests all ask here.

docs/validating.md states these numbers.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnx_importer._backends.toolchains.iree import RawResult
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._ir.tensors.dtypes import DTYPES, DType


class _Precision(NamedTuple):
    rtol: float
    share: float  # of an element's scale
    underflow: float  # a back end may flush what is smaller


_PRECISIONS: dict[int, _Precision] = {
    TensorProto.FLOAT: _Precision(1e-3, 1e-4, 2.0**-126),
    TensorProto.FLOAT16: _Precision(1e-2, 1e-2, 2.0**-24),
    TensorProto.BFLOAT16: _Precision(6e-2, 6e-2, 2.0**-126),
}
_MASKED = 9e3  # from here on, a value may be a mask's stand-in for infinity, and is no measure
_LARGEST_SCALE = 100.0
_TELLING_COUNT = 8  # fewer values may all be small by chance
_FLOAT_NOISE = 1e-6  # of the largest value: what a sum of such values leaves in a float
_FLIPPED_SHARE = 0.02
_MAX_SPREAD = 0.25  # of an element's scale


class Tolerance(NamedTuple):
    narrowest: int = TensorProto.FLOAT  # of the floats on the way, if narrower than the result
    rtol: float | None = None  # these two replace ours
    atol: float | None = None
    may_flip: bool = False  # the integers are rounded floats, so a few may be one step off
    usual: float = 0  # the result's largest value on like inputs, since here all may cancel
    times: float = 1


class Difference(NamedTuple):
    wrong: int  # elements
    description: str
    error: float = math.inf  # also for another shape, and for a stray NaN or infinity

    @property
    def matches(self) -> bool:
        return not self.wrong

    def __str__(self) -> str:
        return self.description


_USUAL = Tolerance()


def compare(
    result: RawResult | Array, expected: Array, tolerance: Tolerance = _USUAL
) -> Difference:
    dtype, every = _dtype_of(expected), max(expected.size, 1)
    if not isinstance(result, RawResult):
        result = RawResult(result.shape, from_array(result).raw_data)
    if result.shape != expected.shape:
        return Difference(every, f"shape {list(result.shape)}, not {list(expected.shape)}")
    if len(result.data) != dtype.byte_count(expected.size):
        return Difference(every, f"{len(result.data)} bytes, which is not {dtype.name}")
    actual = result.as_array(dtype.code)
    errors = _errors(actual, expected)
    error = float(errors.max(initial=0))
    if _is_exact(dtype):
        wrong = int(np.count_nonzero(actual != expected))
        are_flips = error == 1 and dtype.is_integer and wrong <= 1 + _FLIPPED_SHARE * expected.size
        description = f"{wrong} of {expected.size} elements differ"
        return Difference(0 if tolerance.may_flip and are_flips else wrong, description, error)
    wrong = int(np.count_nonzero(errors > _allowed(expected, dtype, tolerance)))
    if strays := int(np.count_nonzero(np.isinf(errors))):
        return Difference(wrong, f"{strays} of {expected.size} elements differ by NaN or infinity")
    return Difference(wrong, f"max error {error:.3g}", error)


def is_near(actual: Array, expected: Array) -> bool:
    """Tell whether roundings that went the other way could have moved a result so far."""
    sizes = _sizes(expected)
    scales = sizes.max(initial=0) if _is_exact(_dtype_of(expected)) else _scales(sizes)
    return bool((_errors(actual, expected) <= _MAX_SPREAD * np.maximum(scales, sizes)).all())


def largest_value(array: Array) -> float:
    sizes = _sizes(array) if array.dtype.kind not in "OSU" else np.zeros(0)
    return float(sizes[sizes < _MASKED].max(initial=0))


def share_of_numbers(array: Array) -> float:
    """Return the share of the elements that are finite."""
    if not array.size or array.dtype.kind in "OSU":
        return float(bool(array.size))
    return float(np.isfinite(_wide(array)).mean())


def has_values(array: Array) -> bool:
    """A result that is empty, or all NaN, would match that of almost any program."""
    return bool((array == array).any())


def _dtype_of(array: Array) -> DType:
    return DTYPES[from_array(np.zeros(0, array.dtype)).data_type]


def _is_exact(dtype: DType) -> bool:
    return dtype.is_integer or dtype.code == TensorProto.BOOL


def _wide(array: Array) -> Array:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _sizes(array: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(_wide(array)), nan=0, posinf=0))


def _errors(actual: Array, expected: Array) -> Array:
    actual, expected = _wide(actual), _wide(expected)
    with np.errstate(all="ignore"):
        is_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        errors = np.where(is_same, 0, np.abs(actual - expected))
    return np.where(np.isnan(errors), np.inf, errors)


def _allowed(expected: Array, dtype: DType, tolerance: Tolerance) -> Array:
    known = (_PRECISIONS[code] for code in (tolerance.narrowest, dtype.code) if code in _PRECISIONS)
    precision, sizes = max(known), _sizes(expected)
    rtol = precision.rtol if tolerance.rtol is None else tolerance.rtol
    atol: Array | float | None = tolerance.atol
    if atol is None:
        least = max(_FLOAT_NOISE * largest_value(sizes), precision.underflow)
        scales = np.minimum(_scales(sizes, tolerance.usual), _LARGEST_SCALE)
        atol = np.maximum(precision.share * scales, least)
    return np.asarray(tolerance.times * (atol + rtol * sizes))


def _scales(sizes: Array, usual: float = 0) -> Array:
    """Return, for each element, how large the values of its kind are.

    Values of one kind, such as the scores beside a detector's boxes, share an index on some axis.
    """
    sizes = np.where(sizes < _MASKED, sizes, 0)
    scales = np.asarray(largest := sizes.max(initial=usual))
    for axis in range(sizes.ndim):
        others = tuple(other for other in range(sizes.ndim) if other != axis)
        is_telling = (sizes != 0).sum(others, keepdims=True) >= _TELLING_COUNT
        least = np.where(is_telling, min(largest, _LARGEST_SCALE) / 100, 1)
        scales = np.minimum(scales, np.maximum(sizes.max(others, keepdims=True, initial=0), least))
    return scales
