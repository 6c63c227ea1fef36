"""The directory that holds the candidate being tried, and the large tensors of all candidates."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, numpy_helper

from onnx_importer._check.validate import plain_copy
from onnx_importer._ir.tensors.arrays import Array, from_array, numpy_dtype, to_array
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.tensors.weights import DataFile, Span, byte_count, is_small, is_stub

PART = 1 << 20  # elements that are in memory at a time


class Store:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def write(self, model: ModelProto) -> Path:
        path = self.directory / "candidate.onnx"
        plain_copy.save_with_outputs(model, [], path)
        return path

    def span(self, tensor: TensorProto) -> Span:
        path = self.directory / plain_copy.DATA_FILE
        offset = next(int(entry.value) for entry in tensor.external_data if entry.key == "offset")
        return Span(DataFile(str(path), path.stat()), offset, byte_count(tensor))

    def array(self, tensor: TensorProto) -> Array:
        """Return a tensor's values. Those of a large one are mapped, unless they are packed."""
        if not is_stub(tensor):
            return numpy_helper.to_array(tensor) if tensor.string_data else to_array(tensor)
        span, dtype = self.span(tensor), tensor.data_type
        if DTYPES[dtype].bits < 8:
            return to_array(TensorProto(data_type=dtype, dims=tensor.dims, raw_data=span.read()))
        return np.memmap(span.file.path, numpy_dtype(dtype), "r", span.offset, tuple(tensor.dims))

    def tensor(self, name: str, array: Array) -> TensorProto:
        if array.dtype.kind == "O":
            return numpy_helper.from_array(array, name)
        parts = (array.flat[start : start + PART] for start in range(0, array.size, PART))
        return self.tensor_of_parts(name, array.dtype, array.shape, parts)

    def tensor_of_parts(
        self, name: str, dtype: np.dtype[np.generic], shape: Sequence[int], parts: Iterable[Array]
    ) -> TensorProto:
        code = from_array(np.zeros(0, dtype)).data_type
        tensor = TensorProto(name=name, data_type=code, dims=shape)
        chunks = (from_array(np.asarray(part)).raw_data for part in parts)
        if is_small(tensor):
            tensor.raw_data = b"".join(chunks)
        else:
            plain_copy.append_data(self.directory, tensor, chunks)
        return tensor
