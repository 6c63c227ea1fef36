"""Writes docs/limits.md from the limits themselves."""

from __future__ import annotations

from pathlib import Path

from onnx_importer._ops.decomposition import Decomposition
from onnx_importer._targets import ALL_LIMITS, TARGETS, Effect, Limit

_PAGE = Path(__file__).parents[2] / "docs/limits.md"
_MAX_LISTED = 4
_HEADER = """# Limits of the back ends

`tools/list-limits` generates this page. A limit is a form of node that a back end mishandles. Its
id is the `code` of its notes and warnings, and names its witness in `test/python/witnesses`: a
small model that shows the fault. A fix is a decomposition in `python/onnx_importer/_ops`. Without
one, or if it declines, the import warns, or fails if the numbers would be wrong.

"torch-mlir" stands for the targets `linalg`, `tosa` and `stablehlo`. The default heeds the limits
of `iree` and of `linalg`.

| Id | Target | Operators | Effect | Why | Fix |
|---|---|---|---|---|---|
"""
_GROUPS = {"iree, linalg, tosa, stablehlo": "all", "linalg, tosa, stablehlo": "torch-mlir"}
_EFFECTS = {
    Effect.NO_LOWERING: "fails",
    Effect.IREE_ONLY: "fails",
    Effect.FAILS: "fails",
    Effect.WRONG_NUMBERS: "wrong numbers",
    Effect.UNCHECKED: "needs a check",
    Effect.SLOW: "slow",
}


def page() -> str:
    return _HEADER + "".join(map(_row, sorted(ALL_LIMITS, key=lambda limit: limit.id)))


def _row(limit: Limit) -> str:
    having = ", ".join(name for name, t in TARGETS.items() if name and limit in t.limits)
    target = _GROUPS.get(having, having)
    names = [] if callable(limit.on) else sorted(name for _, name in limit.on)
    operators = ", ".join(names) if 0 < len(names) <= _MAX_LISTED else "several"
    fixes = ", ".join(map(_name, limit.fixes)) if len(limit.fixes) <= _MAX_LISTED else "several"
    cells = (f"`{limit.id}`", target, operators, _EFFECTS[limit.effect], limit.explain(), fixes)
    return f"| {' | '.join(cell or 'none' for cell in cells)} |\n"


def _name(fix: Decomposition) -> str:
    return f"`{fix.function.__module__.partition('._ops.')[2]}.{fix.name}`"


def main() -> int:
    _PAGE.write_text(page())
    return 0
