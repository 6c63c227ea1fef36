"""Tensors in memory as numpy arrays. The common types avoid the slow import of ml_dtypes."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from onnx_importer._ir.tensors.dtypes import DTYPES

Array: TypeAlias = NDArray[Any]

_NATIVE_CODES = {dtype.numpy: code for code, dtype in DTYPES.items() if dtype.numpy}


def numpy_dtype(code: int) -> np.dtype[Any]:
    native = DTYPES[code].numpy
    return np.dtype(native) if native else helper.tensor_dtype_to_np_dtype(code)


def with_lost_dtype(array: Array, dtype: np.dtype[Any]) -> Array:
    """Return an array from a .npy file, which keeps only the width of a type such as bfloat16."""
    is_lost = array.dtype.kind == "V" and array.dtype.itemsize == dtype.itemsize
    return array.view(dtype) if is_lost else array


def to_array(tensor: TensorProto) -> Array:
    """Return the value of a loaded tensor that is not a stub."""
    native = DTYPES[tensor.data_type].numpy
    if native is None:
        return numpy_helper.to_array(tensor)
    return np.frombuffer(tensor.raw_data, native).reshape(tuple(tensor.dims))


def from_array(array: Array) -> TensorProto:
    code = _NATIVE_CODES.get(array.dtype.str) if array.dtype.isbuiltin == 1 else None
    if code is None:
        return numpy_helper.from_array(array)
    return TensorProto(data_type=code, dims=array.shape, raw_data=array.tobytes())
