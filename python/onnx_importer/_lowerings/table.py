"""Which operators the back ends lower. tools/probe-lowerings regenerates the data."""

from __future__ import annotations

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from onnx import defs

from onnx_importer._proto.schemas import MICROSOFT

# The back ends match on the bare name, and for these they mean ONNX Runtime's operator.
_CONTRIB_WINS = ("RotaryEmbedding",)


class Lowering(NamedTuple):
    min_opset: int  # of the default domain, whatever the operator's own
    in_torch_mlir: bool


@cache
def _table() -> dict[str, Lowering]:
    data = json.loads(Path(__file__).with_name("table.json").read_bytes())
    return {
        name: Lowering(max(opsets.values()), "torch-mlir" in opsets)
        for name, opsets in data.items()
    }


def find_lowering(domain: str, op_type: str) -> Lowering | None:
    """Return the lowering of this very operator, never that of a namesake."""
    if op_type not in _table():
        return None
    is_contrib = op_type in _CONTRIB_WINS or not defs.has(op_type)
    return _table()[op_type] if domain == (MICROSOFT if is_contrib else "") else None


def lowering_name(domain: str, op_type: str) -> str:
    """Return what follows "onnx." in the module. A namesake keeps its domain in its name."""
    is_taken = op_type in _table() or defs.has(op_type)
    if domain and is_taken and find_lowering(domain, op_type) is None:
        return f"{domain}.{op_type}"
    return op_type
