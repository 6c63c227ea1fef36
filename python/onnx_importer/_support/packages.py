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
    return {name: version_of(name) for name in _PACKAGES}


def version_of(package: str) -> str | None:
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def require_extra(
    flag: str = "--validate", needs_reference: bool = True, needs_compiler: bool = True
) -> None:
    modules = ["iree", "iree.runtime", *["iree.compiler"] * needs_compiler]
    if not all(find_spec(name) for name in (*modules, *["onnxruntime"] * needs_reference)):
        raise missing_package(f"{flag} needs IREE{' and ONNX Runtime' * needs_reference}")


def missing_package(problem: str) -> OnnxImportError:
    return OnnxImportError(
        f"{problem}\nInstall the extra onnx-importer[validate], or: "
        "pip install iree-base-compiler iree-base-runtime onnxruntime",
        code="missing-package",
    )
