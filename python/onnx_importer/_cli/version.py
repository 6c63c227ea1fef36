"""The text of --version."""

from __future__ import annotations

import shutil
import sysconfig
from importlib import metadata
from pathlib import Path

_SHARED_NAME = "torch-mlir-import-onnx"
_PACKAGES = (
    "onnx-importer",
    "torch-mlir",
    "onnx",
    "onnx-shape-inference",
    "numpy",
    "iree-base-compiler",
    "iree-base-runtime",
    "onnxruntime",
)


def describe_versions() -> str:
    return "\n".join([*(f"{name} {_version(name)}" for name in _PACKAGES), _describe_script()])


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"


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
