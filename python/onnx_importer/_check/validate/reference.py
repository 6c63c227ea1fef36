"""Runs the original model in ONNX Runtime, or in onnx's evaluator."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx_importer._check.validate.unsigned_weights import make_weights_unsigned
from onnx_importer._check.validate.window_caches import zero_unspecified_rows
from onnx_importer._ir.tensors.arrays import Array

# What ONNX Runtime says if it has no kernel, or cannot exchange a type with numpy.
_NO_KERNEL = ("NOT_IMPLEMENTED", "Numpy_type", "numpy type", "bfloat16", "official support for")
_SMALL = 16 << 20


def run_reference(model: Path, feeds: Mapping[str, Array]) -> list[Array]:
    try:
        results: list[Any] = _session(model).run(None, dict(feeds))
    except Exception as error:  # it has a class for each status
        if not any(phrase in str(error) for phrase in _NO_KERNEL):
            raise
        try:
            return _run_evaluator(model, feeds)
        except Exception as second:
            raise RuntimeError(f"{error} Nor can onnx's evaluator: {second}") from second
    return [np.asarray(result) for result in results]


def _run_evaluator(model: Path, feeds: Mapping[str, Array]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(onnx.load(model)).run(None, dict(feeds))
    return [np.asarray(result) for result in results]


def reference_loads(model: Path) -> bool:
    try:
        _session(model)
    except Exception:  # perhaps only the way in which it is stored; a copy shows any other fault
        return False
    return True


def _session(model: Path) -> Any:
    # Our own copies are small, and are rewritten more often than a file's time can show.
    status = model.stat()
    return _load(model, model.read_bytes() if status.st_size < _SMALL else status.st_mtime_ns)


@lru_cache(maxsize=1)
def _load(model: Path, _version: object) -> Any:
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    settings = onnxruntime.SessionOptions()
    # Its fusions change the numbers of quantized models.
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # For a model that is given as bytes.
    settings.add_session_config_entry("session.model_external_initializers_file_folder_path", ".")
    # It takes only paths that are UTF-8. This runs in a worker, whose directory is ours.
    with contextlib.chdir(model.parent):
        return onnxruntime.InferenceSession(_exact(model.name), settings, ["CPUExecutionProvider"])


def _exact(name: str) -> str | bytes:
    """Return the path of a model in the current directory, or a form whose results are exact."""
    proto = onnx.load(name, "protobuf", load_external_data=False)
    is_changed = make_weights_unsigned(proto) | zero_unspecified_rows(proto)
    return proto.SerializeToString() if is_changed else os.path.join(".", name)
