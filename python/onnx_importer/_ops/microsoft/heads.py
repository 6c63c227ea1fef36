"""The two layouts of attention's tensors, and the names of their sizes.

    merged: [batch, length, heads * width]        split: [batch, heads, length, width]

`length` counts the new tokens, and `total` those of the past too.
"""

from __future__ import annotations

import math

from onnx import TensorProto as T

from onnx_importer._rewrite import InvalidNodeError, Tensor


def split_heads(x: Tensor, heads: int) -> Tensor:
    x.require_rank(3)
    if heads < 1 or not x.size(2) or x.size(2) % heads:
        raise InvalidNodeError(f"{x.size(2)} features cannot be split into {heads} heads")
    return x.reshape([x.extent(0), x.extent(1), heads, x.size(2) // heads]).transpose([0, 2, 1, 3])


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose([0, 2, 1, 3]).reshape([x.extent(0), x.extent(2), x.size(1) * x.size(3)])


def scaled_scores(query: Tensor, key: Tensor, scale: float) -> Tensor:
    """Return [batch, heads, length, total] for split operands. A scale of 0 is the usual one.

    The scores are floats, since 16 bits overflow before the scale is applied.
    """
    return (query.cast(T.FLOAT) @ key.cast(T.FLOAT).move_axis(-1, -2)) * (
        scale or 1 / math.sqrt(query.size(-1))
    )
