"""The text of --version."""

from __future__ import annotations

import shutil
import sysconfig
from pathlib import Path

from onnx_importer._support.packages import versions

_SHARED_NAME = "torch-mlir-import-onnx"


def describe_versions() -> str:
    lines = (f"{name} {version or '(not installed)'}" for name, version in versions().items())
    return "\n".join([*lines, _describe_script()])


def _describe_script() -> str:
    """Say whose script has the name that both torch-mlir and this package install."""
    scripts = sysconfig.get_path("scripts")
    path = shutil.which(_SHARED_NAME, path=scripts) or shutil.which(_SHARED_NAME)
    if path is None:
        return f"{_SHARED_NAME} is not installed"
    lines = [_describe_owner(path)]
    on_path = shutil.which(_SHARED_NAME)
    if on_path is not None and not Path(on_path).samefile(path):
        lines.append(f"but on PATH, {_describe_owner(on_path)}")
    return "\n".join(lines)


def _describe_owner(path: str) -> str:
    try:
        script = Path(path).read_bytes()
    except OSError:
        script = b""
    if b"onnx_importer._cli" in script:
        return f"{_SHARED_NAME} runs onnx-importer ({path})"
    owner = "torch-mlir's importer" if b"torch_mlir.tools" in script else "another program"
    return (
        f"{_SHARED_NAME} runs {owner} ({path})\n"
        "To change that, install onnx-importer again with --no-deps and --force-reinstall."
    )
