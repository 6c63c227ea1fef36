"""The safetensors format. Its own writer needs every tensor in memory or mapped at once."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping

from onnx import TensorProto

from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.tensors.weights import WeightStore, byte_count
from onnx_importer._support.errors import OnnxImportError, quote
from onnx_importer._write.sink import Piece

_ALIGNMENT = 64  # at which IREE uses a mapped tensor in place


def safetensors_pieces(parameters: Mapping[str, TensorProto], weights: WeightStore) -> list[Piece]:
    # The format allows no gaps, so the sizes that keep later tensors aligned go first.
    ordered = sorted(parameters, key=lambda key: -_alignment_kept(byte_count(parameters[key])))
    index, offset = {}, 0
    for key in ordered:
        # IREE compares keys without undoing JSON's escapes.
        if key == "__metadata__" or json.dumps(key, ensure_ascii=False) != f'"{key}"':
            raise OnnxImportError(
                f"IREE cannot find a parameter named {quote(key)} in a safetensors file\n"
                "Save the parameters to an .irpa file.",
                code="bad-output",
            )
        tensor = parameters[key]
        size, dtype = byte_count(tensor), DTYPES[tensor.data_type].safetensors
        index[key] = {
            "dtype": dtype or "U8",
            "shape": tensor.dims[:] if dtype else [size],
            "data_offsets": [offset, offset + size],
        }
        offset += size
    header = json.dumps(index, ensure_ascii=False, separators=(",", ":")).encode()
    header += b" " * (-(len(header) + 8) % _ALIGNMENT)
    return [struct.pack("<Q", len(header)), header, *(weights.data(parameters[k]) for k in ordered)]


def _alignment_kept(size: int) -> int:
    return min(size & -size, _ALIGNMENT)
