"""Bounds the work of one import, in proportion to the model."""

from __future__ import annotations

from collections import Counter

from onnx_importer._support.thresholds import BASE_WORK, OWN_WORK, WORK_PER_FOLD, WORK_PER_NODE


class Budget:
    """The unit is one node that a rewrite makes.

    Each of the model's nodes has an allowance that no other can use up. Larger rewrites share a
    pool, and folding has a pool of its own.
    """

    def __init__(self, nodes: int) -> None:
        self._shared = BASE_WORK + WORK_PER_NODE * nodes
        self._folds = self._shared // WORK_PER_FOLD
        self._own: Counter[str] = Counter()  # what is spent, by the name that rewrites pass on

    def floor(self) -> int:
        """Return what must remain after the next rewrite: a runaway one leaves some for others."""
        return self._shared // 2

    def spend(self, units: int, owner: str, floor: int) -> bool:
        """Spend the units and return True, or else spend nothing."""
        if self._own[owner] + units <= OWN_WORK:
            self._own[owner] += units
        elif self._shared - units >= floor:
            self._shared -= units
        else:
            return False
        return True

    def spend_on_fold(self) -> bool:
        self._folds -= 1
        return self._folds >= 0
