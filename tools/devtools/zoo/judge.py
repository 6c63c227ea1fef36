"""Takes one model through an importer and IREE, and compares it with ONNX Runtime."""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from devtools.search.packs import MATCHES, NOT_COMPILED, NOT_RUN, WRONG, Verdict
from onnx_importer._check.validate import validate
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.options import ImportOptions
from onnx_importer._write import Request

NOT_IMPORTED = "does not import"
OUTCOMES = (WRONG, NOT_IMPORTED, NOT_COMPILED, NOT_RUN, MATCHES)  # from worst to best
IMPORTERS = {"ours": "onnx_importer", "torch-mlir": "torch_mlir.tools.import_onnx"}
_SECONDS = 300
_BY_STAGE = {None: MATCHES, "compile": NOT_COMPILED, "run": NOT_RUN, "compare": WRONG}


def judge(model: Path, importer: str, cache: Path) -> Verdict:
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
            verdict = _validate(model, module, archives)
            cache.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(verdict))
        return Verdict(*json.loads(record.read_text()))


def _validate(model: Path, module: Path, archives: list[Path]) -> Verdict:
    """Either importer's module is the one that is judged. Our import only supplies the probes."""
    options, checks = ImportOptions(), Checks(archives, timeout=_SECONDS)
    imported = run_pipeline(model, options, Report())
    result = validate(model, imported, options, checks, Request(module))
    return Verdict(_BY_STAGE[result.stage], (result.message or "").partition("\n")[0])
