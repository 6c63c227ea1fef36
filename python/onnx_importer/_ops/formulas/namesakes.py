"""Sizes that the file gives one name, which the module compares before it relies on that."""

from __future__ import annotations

from collections.abc import Hashable
from itertools import combinations

from onnx_importer._ir import sizes
from onnx_importer._ir.types import Dim
from onnx_importer._rewrite import Builder, Tensor
from onnx_importer._support.errors import quote


def sameness(first: Dim, second: Dim) -> Hashable:
    """Return the fact that two sizes are equal, as `NodeView.is_checked` takes it."""
    return frozenset([first, second])


def assert_namesakes_equal(b: Builder, x: Tensor, x_axis: int, y: Tensor, y_axis: int) -> None:
    pair = x.shape[x_axis], y.shape[y_axis]
    b.assert_equal(x.extent(x_axis), y.extent(y_axis), explain_namesakes(*pair), sameness(*pair))


def explain_namesakes(first: Dim, second: Dim) -> str:
    """Return the message for two sizes that are equal by name, and not at run time."""
    assert first is not None
    assert second is not None
    left, right = sizes.symbols_in(first), sizes.symbols_in(second)
    clauses: dict[str, str] = {}  # by name
    # A symbol that only one side has is the likelier cause.
    symbols = sorted(dict.fromkeys([*left, *right]), key=lambda s: s in left and s in right)
    for one, other in combinations(symbols, 2):
        if one.label is None or sizes.by_name(one) is not sizes.by_name(other):
            continue
        origins = (origin for origin in (one.origin, other.origin) if origin is not None)
        places = " and ".join(f"axis {axis} of input {quote(name)}" for name, axis in origins)
        clauses.setdefault(quote(one.label), f"{places} are both named {quote(one.label)}")
    flags = " ".join(f"--distinct-dim {name}" for name in clauses)
    return f"{', '.join(clauses.values())}, but differ. Import the model with {flags}"
