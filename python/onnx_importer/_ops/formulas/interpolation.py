"""Filters for sampling between elements."""

from __future__ import annotations

from onnx_importer._rewrite import Tensor


def cubic_weights(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return (distance < 1).where(near, (distance < 2).where(far, 0))
