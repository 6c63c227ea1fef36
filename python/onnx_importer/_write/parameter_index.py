"""IREE's view of the parameters, over the model's own files."""

from __future__ import annotations

import os
import resource
from collections.abc import Mapping
from typing import Any

from onnx import TensorProto

from onnx_importer._ir.tensors.mapping import MappedFiles
from onnx_importer._ir.tensors.weights import DataFile, WeightStore
from onnx_importer._support.errors import OnnxImportError

_ALIGNMENT = 64  # IREE computes on a mapping that has this, and copies anything else


def build_parameter_index(parameters: Mapping[str, TensorProto], weights: WeightStore) -> Any:
    try:
        from iree import runtime
    except ImportError as error:
        raise OnnxImportError(
            "a parameter index needs IREE's runtime\nInstall it: pip install iree-base-runtime",
            code="missing-package",
        ) from error
    index = runtime.ParameterIndex()
    handles: dict[DataFile, Any] = {}
    mapped = MappedFiles()
    # Each handle keeps a descriptor. Files beyond a safe share of those are mapped instead.
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    max_handles = limit // 4 if limit > 0 else os.sysconf("SC_OPEN_MAX")
    for key, tensor in parameters.items():
        data = weights.data(tensor)
        if isinstance(data, bytes):
            index.add_buffer(key, data)
        elif data.offset % _ALIGNMENT and (data.file in handles or len(handles) < max_handles):
            if data.file not in handles:
                with data.file.open() as descriptor:
                    handles[data.file] = runtime.FileHandle.wrap_fd(descriptor)
            index.add_from_file_handle(key, handles[data.file], data.size, offset=data.offset)
        else:
            index.add_buffer(key, mapped.view(data))
    return index
