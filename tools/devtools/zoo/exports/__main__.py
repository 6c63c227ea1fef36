"""Arguments: SOURCE FOLDER JOBS NAME..."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import onnx
import onnxruntime

from devtools.isolation import Failure, run_isolated
from devtools.zoo.exports import Feeds

_SECONDS = 300


def _make(source: ModuleType, name: str, folder: Path) -> None:
    os.dup2(2, 1)  # a child's stderr is discarded, and the exporters print whole graphs
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.onnx")
        input_sets = [_usable(path, feeds) for feeds in source.export(*name.split("."), path)]
        onnx.save(onnx.load(path), folder / f"{name}.onnx")
    for suffix, feeds in zip(("npz", "2.npz"), input_sets, strict=True):
        np.savez(folder / f"{name}.{suffix}", **feeds)


def _usable(path: Path, feeds: Feeds) -> Feeds:
    """Return the inputs that the export kept, in its order, once they have given a signal."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    feeds = {item.name: np.asarray(feeds[item.name]) for item in session.get_inputs()}
    results = [result for result in session.run(None, feeds) if isinstance(result, np.ndarray)]
    numbers = [result for result in results if result.dtype.kind in "fi" and result.size]
    if not all(np.isfinite(result).all() for result in numbers):
        raise ValueError("its results are not finite")
    if numbers and not any(np.ptp(result) > 1e-3 for result in numbers):
        raise ValueError("its results are all alike")
    return feeds


def main(source_name: str, folder: str, jobs: str, *names: str) -> None:
    warnings.simplefilter("ignore")
    source = importlib.import_module(f"devtools.zoo.exports.{source_name}")
    tasks = {name: partial(_make, source, name, Path(folder)) for name in names}
    for name, result in run_isolated(tasks, int(jobs), _SECONDS):
        if isinstance(result, Failure):
            print(f"{name}: not exported: {result.reason}", flush=True)


main(*sys.argv[1:])
