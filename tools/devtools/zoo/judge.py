"""Takes one model through an importer and IREE, and compares it with ONNX Runtime."""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from devtools.search.packs import COMPILES, MATCHES, NOT_COMPILED, NOT_RUN, WRONG, Verdict
from devtools.settings import Setting
from onnx_importer._backends.toolchains import iree
from onnx_importer._backends.tuning import DATA_TILING
from onnx_importer._check.validate import validate
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError
from onnx_importer._support.options import ImportOptions
from onnx_importer._write import Request

NOT_IMPORTED = "does not import"
OUTCOMES = (WRONG, NOT_IMPORTED, NOT_COMPILED, NOT_RUN, COMPILES, MATCHES)  # from worst to best
IMPORTERS = {"ours": "onnx_importer", "torch-mlir": "torch_mlir.tools.import_onnx"}
_SECONDS = 300
_BY_STAGE = {None: MATCHES, "compile": NOT_COMPILED, "run": NOT_RUN, "compare": WRONG}


def judge(model: Path, importer: str, setting: Setting, cache: Path) -> Verdict:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        module = directory / "module.mlir"
        # torch-mlir's importer writes beside its input.
        (copy := directory / "model.onnx").write_bytes(model.read_bytes())
        command = [sys.executable, "-m", IMPORTERS[importer], copy, "-o", module]
        command += ["--target", setting.target] if setting.target else []
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            return Verdict(NOT_IMPORTED, done.stderr.strip()[-300:])
        archives = [model.with_suffix(suffix) for suffix in (".npz", ".2.npz")]
        contents = b"".join(path.read_bytes() for path in (module, model, *archives))
        record = cache / hashlib.sha256(contents).hexdigest()
        if not record.exists():
            verdict = (
                _validate(model, module, archives, setting)
                if setting.runs
                else _compile(module, setting)
            )
            cache.mkdir(parents=True, exist_ok=True)
            record.write_text(json.dumps(verdict))
        return Verdict(*json.loads(record.read_text()))


def _compile(module: Path, setting: Setting) -> Verdict:
    try:
        iree.compile_module(module, module.with_suffix(".vmfb"), _SECONDS, setting.flags)
    except OnnxImportError as error:
        return Verdict(NOT_COMPILED, str(error).partition("\n")[0])
    return Verdict(COMPILES)


def _validate(model: Path, module: Path, archives: list[Path], setting: Setting) -> Verdict:
    """Either importer's module is the one that is judged. Our import only supplies the probes."""
    options = ImportOptions(target=setting.target)
    # The setting alone decides on data tiling.
    flags = setting.further or [f"{DATA_TILING}=false"]
    checks = Checks(archives, timeout=_SECONDS, iree_flags=flags)
    imported = run_pipeline(model, options, Report())
    result = validate(model, imported, options, checks, Request(module))
    return Verdict(_BY_STAGE[result.stage], (result.message or "").partition("\n")[0])
