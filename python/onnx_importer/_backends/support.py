"""What a back end was measured to support. `tools/measure-support` writes the tables."""

from __future__ import annotations

import enum
import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from onnx import defs

from onnx_importer._ir.nodes import Operator
from onnx_importer._ir.proto.schemas import MICROSOFT
from onnx_importer._ir.tensors.dtypes import dtype_name

TABLES = Path(__file__).with_name("tables")
# The back ends match on the bare name, and for these they mean ONNX Runtime's operator.
_CONTRIB_WINS = ("RotaryEmbedding",)


class Outcome(enum.IntEnum):
    """From best to worst."""

    PASSES = 0
    INEXACT = 1  # only for a NaN, an infinity, a float near its limits, or a run without elements
    PARTIAL = 2  # some of its samples fail
    UNVERIFIED = 3
    FAILS = 4  # to compile, or with an error at run time
    WRONG = 5


# "run-time" is for a shape, an axis or a bound that is not constant.
Sizes = Literal["static", "dynamic", "run-time", "empty"]


class Cell(NamedTuple):
    """The unit of measurement. Without element types, it stands for all."""

    operator: Operator
    form: str
    dtypes: tuple[int, ...]
    sizes: Sizes

    def __str__(self) -> str:
        dtypes = ",".join(map(dtype_name, self.dtypes)) or "any"
        return f"{'.'.join(filter(None, self.operator))} {self.form} {dtypes} {self.sizes}"


@dataclass
class Table:
    """Each line is an outcome, and then its details."""

    backend: str
    version: str
    cells: dict[str, str] = field(default_factory=dict)
    forms: dict[str, str] = field(default_factory=dict)  # those whose reproducer does not pass
    opsets: dict[str, int] = field(default_factory=dict)  # the least in which an operator lowers
    base: str = ""  # a GPU's table holds only the cells that do worse than in this one

    def outcome(self, cell: Cell) -> Outcome:
        line = self.forms.get(cell.form) or self.cells.get(str(cell))
        if line is None:
            return load_table(self.base).outcome(cell) if self.base else Outcome.UNVERIFIED
        return Outcome[line.partition(" ")[0].upper()]

    def fault(self, cell: Cell) -> str:
        """Return what is known to go wrong in the cell's form, if anything."""
        return self.forms.get(cell.form, "").partition(" ")[2]


@cache
def load_table(backend: str) -> Table:
    return Table(**json.loads((TABLES / f"{backend}.json").read_bytes()))


class Lowering(NamedTuple):
    min_opset: int  # of the default domain, whatever the operator's own
    in_torch_mlir: bool


@cache
def _lowerings() -> dict[str, Lowering]:
    ours, theirs = (load_table(backend).opsets for backend in ("iree", "linalg"))
    return {
        name: Lowering(max(ours.get(name, 0), theirs.get(name, 0)), name in theirs)
        for name in ours | theirs
    }


def find_lowering(domain: str, op_type: str) -> Lowering | None:
    """Return the lowering of this very operator, never that of a namesake."""
    if op_type not in _lowerings():
        return None
    is_contrib = op_type in _CONTRIB_WINS or not defs.has(op_type)
    return _lowerings()[op_type] if domain == (MICROSOFT if is_contrib else "") else None


def lowering_name(domain: str, op_type: str) -> str:
    """Return what follows "onnx." in the module. A namesake keeps its domain in its name."""
    is_taken = op_type in _lowerings() or defs.has(op_type)
    if domain and is_taken and find_lowering(domain, op_type) is None:
        return f"{domain}.{op_type}"
    return op_type
