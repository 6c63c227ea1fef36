"""The other packages: whether they are there, and in which versions."""

from __future__ import annotations

from contextlib import suppress
from importlib.util import find_spec

from onnx_importer._support.errors import OnnxImportError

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


def versions() -> dict[str, str | None]:
    from importlib import metadata

    found: dict[str, str | None] = dict.fromkeys(_PACKAGES)
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def require_extra(flag: str = "--validate", needs_reference: bool = True) -> None:
    modules = ("iree", "iree.compiler", "iree.runtime", *["onnxruntime"] * needs_reference)
    if not all(find_spec(name) for name in modules):
        raise missing_package(f"{flag} needs IREE{' and ONNX Runtime' * needs_reference}")


def missing_package(problem: str) -> OnnxImportError:
    return OnnxImportError(
        f"{problem}\nInstall the extra onnx-importer[validate], or: "
        "pip install iree-base-compiler iree-base-runtime onnxruntime",
        code="missing-package",
    )
