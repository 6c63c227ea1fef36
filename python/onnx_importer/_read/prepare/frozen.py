"""Makes an input a constant, a chunk at a time."""

from __future__ import annotations

import mmap
from collections.abc import Iterator

import numpy as np
from onnx import TensorProto

from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.tensors.arrays import Array, from_array, numpy_dtype, with_lost_dtype
from onnx_importer._ir.tensors.dtypes import DTYPES, dtype_name
from onnx_importer._ir.types import TensorType, ValueType
from onnx_importer._support.errors import OnnxImportError, quote
from onnx_importer._support.thresholds import CHUNK_BYTES


def freeze(file: ModelFile, name: str, declared: ValueType, array: Array) -> None:
    if not isinstance(declared, TensorType) or declared.dtype not in DTYPES:
        raise OnnxImportError(
            f"--freeze-input: input {quote(name)} is not a tensor", code="bad-option"
        )
    tensor = file.graph.initializer.add(name=name, data_type=declared.dtype, dims=array.shape)
    pieces = (from_array(_converted(name, chunk, declared.dtype)) for chunk in _chunks(array))
    if declared.dtype == TensorProto.STRING:
        tensor.string_data.extend(text for piece in pieces for text in piece.string_data)
    else:
        file.weights.place(tensor, file.weights.spool(piece.raw_data for piece in pieces))


def _chunks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    # The pages of a read-only mapping would otherwise stay, and count as ours.
    mapping = array.base if getattr(array, "mode", "") == "r" else None
    for start in range(0, array.size, CHUNK_BYTES):
        yield np.asarray(flat[start : start + CHUNK_BYTES])
        if isinstance(mapping, mmap.mmap):
            mapping.madvise(mmap.MADV_DONTNEED)


def _converted(name: str, given: Array, dtype: int) -> Array:
    wanted = numpy_dtype(dtype)
    given = with_lost_dtype(given, wanted)
    if given.dtype == wanted:
        return given
    try:
        with np.errstate(all="ignore"):
            converted = given.astype(wanted)
        if np.array_equal(converted, given, equal_nan=given.dtype.kind == "f"):
            return converted
    except (TypeError, ValueError):
        pass  # no more exact than a conversion that rounds
    raise OnnxImportError(
        f"--freeze-input: input {quote(name)} is {dtype_name(dtype)}, which cannot "
        f"hold the given {given.dtype} values exactly\nConvert the array first.",
        code="bad-option",
    )
