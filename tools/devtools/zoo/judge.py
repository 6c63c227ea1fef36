"""Takes one model through an importer and IREE, and compares it with ONNX Runtime."""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from devtools.search.packs import MATCHES, NOT_COMPILED, NOT_RUN, WRONG, Verdict
from onnx_importer import OnnxImportError
from onnx_importer._load import load
from onnx_importer._prepare import labels
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._settings.options import ImportOptions
from onnx_importer._system.worker import Worker
from onnx_importer._tensors.arrays import Array, from_array
from onnx_importer._toolchains import iree
from onnx_importer._validate import plain_copy, reference

NOT_IMPORTED = "does not import"
OUTCOMES = (WRONG, NOT_IMPORTED, NOT_COMPILED, NOT_RUN, MATCHES)  # from worst to best
IMPORTERS = {"ours": "onnx_importer", "torch-mlir": "torch_mlir.tools.import_onnx"}
_COMPILE_SECONDS, _RUN_SECONDS = 300, 60
# The error that a float may have, as a share of the largest value in its tensor.
_SHARE, _SHARE_WITH_ROUNDING = 1e-3, 3e-2


def judge(model: Path, importer: str, rounds: bool, cache: Path) -> Verdict:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        module = directory / "module.mlir"
        # torch-mlir's importer writes beside its input.
        (copy := directory / "model.onnx").write_bytes(model.read_bytes())
        command = [sys.executable, "-m", IMPORTERS[importer], copy, "-o", module]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            return Verdict(NOT_IMPORTED, done.stderr.strip()[-300:])
        archives = [model.with_suffix(suffix) for suffix in (".npz", ".2.npz")]
        contents = b"".join(path.read_bytes() for path in (module, model, *archives))
        record = cache / hashlib.sha256(contents).hexdigest()
        if not record.exists():
            feeds = [dict(np.load(archive)) for archive in archives]
            verdict = _compile_and_compare(model, module, feeds, rounds)
            cache.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(verdict))
        return Verdict(*json.loads(record.read_text()))


def _compile_and_compare(
    model: Path, module: Path, input_sets: list[dict[str, Array]], rounds: bool
) -> Verdict:
    binary, plain = module.with_suffix(".vmfb"), _plain_copy(model, module.parent)
    try:
        iree.compile_module(module, binary, _COMPILE_SECONDS)
    except OnnxImportError as error:
        return Verdict(NOT_COMPILED, str(error))
    worker = Worker()
    try:
        for feeds in input_sets:
            with worker.time_limit(_RUN_SECONDS):
                results = worker.call(iree.run_module, binary, list(feeds.values()))
            pairs = zip(results, reference.run_reference(plain, feeds), strict=True)
            for index, (result, expected) in enumerate(pairs):
                if fault := _fault(result, expected, _SHARE_WITH_ROUNDING if rounds else _SHARE):
                    return Verdict(WRONG, f"output {index}: {fault}")
    except OnnxImportError as error:
        return Verdict(NOT_RUN, str(error))
    finally:
        worker.close()
    return Verdict(MATCHES)


def _plain_copy(model: Path, directory: Path) -> Path:
    file = load(model, ImportOptions(), Report())
    labels.labels_to_numbers(file, Report())
    onnx.save(plain_copy.write_plain_copy(file, directory), path := directory / "reference.onnx")
    return path


def _fault(result: iree.RawResult, expected: Array, share: float) -> str:
    if result.shape != expected.shape or len(result.data) != expected.nbytes:
        return f"shape {list(result.shape)} in {len(result.data)} bytes, not {list(expected.shape)}"
    actual = result.as_array(from_array(expected).data_type).astype(np.float64)
    error = np.abs(actual - expected).max(initial=0)
    largest = float(np.abs(expected).max(initial=0)) if expected.dtype.kind == "f" else 0
    return "" if error <= share * largest else f"error {error:.3g}, in values up to {largest:.3g}"
