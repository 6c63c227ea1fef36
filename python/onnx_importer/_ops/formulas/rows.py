"""A choice at run time between the forms of a product that suit one row and many."""

from __future__ import annotations

from collections.abc import Callable

from onnx_importer._builder import Builder, Tensor

# A smaller matrix stays in the CPU's cache, and a branch costs more than it saves.
LARGE_MATRIX_ELEMENTS = 1 << 16


def by_row_count(
    b: Builder, count: Tensor, one: Callable[[], Tensor], many: Callable[[], Tensor]
) -> Tensor:
    return b.op(
        "If",
        count.equals(1),
        then_branch=b.subgraph([], lambda: [one()]),
        else_branch=b.subgraph([], lambda: [many()]),
    )
