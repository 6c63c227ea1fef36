"""Recognises files that people have in place of a model or its data."""

from __future__ import annotations

import re
from typing import NamedTuple

HEAD_BYTES = 512


class Impostor(NamedTuple):
    pattern: bytes
    what: str
    remedy: str
    # Weights can begin with any bytes, so only long signatures condemn a file of the right size.
    certain: bool = False


_EXPORT = "Export the model to ONNX first, for example with torch.onnx.export."
_UNPACK = "Unpack it first."
_IMPOSTORS = (
    Impostor(
        rb"version https://git-lfs\.github\.com/spec/",
        "a Git LFS pointer",
        "Fetch the real file with 'git lfs pull'.",
        certain=True,
    ),
    Impostor(
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html[\s>]|\?xml )",
        "a web page",
        "Download the file itself, not the page that shows it.",
        certain=True,
    ),
    Impostor(rb"(?s)PK\x03\x04.{26}.{0,200}data\.pkl", "a PyTorch checkpoint", _EXPORT, True),
    Impostor(rb"(?s)PK\x03\x04[\x0a\x14\x2d]\0..[\0\x08]\0", "a zip archive", _UNPACK, True),
    Impostor(rb"PK\x03\x04", "a zip archive or a PyTorch checkpoint", _UNPACK),
    Impostor(rb"\x1f\x8b\x08", "a gzip archive", _UNPACK),
    Impostor(rb"BZh\d1AY&SY|\xfd7zXZ\0|7z\xbc\xaf\x27\x1c|\x28\xb5\x2f\xfd", "an archive", _UNPACK),
    Impostor(rb"(?s).{257}ustar", "a tar archive", _UNPACK),
    Impostor(rb"\x80[\x02-\x05]", "a pickled checkpoint", _EXPORT),
    Impostor(rb'(?s).{4}\0{4}\{"', "a safetensors checkpoint", _EXPORT),
    Impostor(rb"GGUF", "a GGUF checkpoint", _EXPORT),
    Impostor(rb"\x89HDF\r\n", "an HDF5 checkpoint", _EXPORT),
    Impostor(rb"(?s).{4}TFL3", "a TensorFlow Lite model", "Convert it to ONNX first."),
    Impostor(rb"(?s).{4}ORTM", "an ONNX Runtime .ort file", "Import the .onnx it was made from."),
    Impostor(rb"ML\xefR|module \{", "MLIR", "Give the ONNX model as the input."),
)


def identify(head: bytes) -> Impostor | None:
    """Return what a file that starts with these bytes is, if it is of a known other kind."""
    return next((kind for kind in _IMPOSTORS if re.match(kind.pattern, head)), None)
