"""Normalization by mean and variance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx_importer._rewrite import Tensor


class Normalized(NamedTuple):
    value: Tensor
    mean: Tensor
    inverse_deviation: Tensor


def normalized(x: Tensor, axes: Sequence[int], epsilon: float, *, centres: bool) -> Normalized:
    """Compute in at least float, and give the value the type of x again."""
    wide = x.promoted()
    mean = wide.reduce("Mean", axes)
    centred = wide - mean if centres else wide
    inverse = 1 / ((centred * centred).reduce("Mean", axes) + epsilon).apply("Sqrt")
    return Normalized((centred * inverse).cast(x.dtype), mean, inverse)
