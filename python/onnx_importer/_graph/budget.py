"""Bounds the work of one import, in proportion to the model."""

from __future__ import annotations

from onnx_importer._settings.thresholds import BASE_WORK, WORK_PER_NODE


class Budget:
    """The unit is one node that a rewrite makes."""

    def __init__(self, nodes: int) -> None:
        self.left = BASE_WORK + WORK_PER_NODE * nodes

    def spend(self, units: int) -> None:
        self.left -= units

    def floor(self) -> int:
        """Return what must remain after the next rewrite: a runaway one leaves some for others."""
        return max(self.left // 2, 0)
