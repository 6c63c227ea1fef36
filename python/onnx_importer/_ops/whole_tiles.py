"""Pads a product whose static size IREE cannot cut into tiles, such as a ViT's 197 tokens.

With AVX-512 a tile must divide a static size, and the speed is in proportion to the tile.
"""

from __future__ import annotations

import math

from onnx import TensorProto as T

from onnx_importer._infer.vectors import product as size_product
from onnx_importer._ir.types import Dim
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.rules import optimization

# The heights and widths of the tiles that reach about half of the full speed, or more.
_HEIGHTS, _WIDTHS = range(4, 9), range(6, 33)
_VECTOR = 16
_USUAL_SIZE = 8  # to judge the work by, where a size is dynamic


def _shortfall(size: Dim, tiles: range, multiple: int) -> int:
    if not isinstance(size, int) or size <= tiles[-1]:
        return 0
    return 0 if any(size % tile == 0 for tile in tiles) else -size % multiple


def _padding(n: NodeView) -> tuple[int, int]:
    """Return how many rows and columns the result lacks."""
    left, right = n.operands
    if left.dtype != T.FLOAT or min(left.rank, right.rank) < 2:
        return 0, 0
    depth, width = right.shape[-2:]
    if not isinstance(depth, int) or not isinstance(width, int):
        return 0, 0
    # For one matrix, IREE takes the whole batch as rows.
    height = size_product(left.shape[:-1]) if right.rank == 2 else left.shape[-2]
    rows, columns = _shortfall(height, _HEIGHTS, _HEIGHTS[-1]), _shortfall(width, _WIDTHS, _VECTOR)
    if not rows and not columns:
        return 0, 0
    results = math.prod(size if isinstance(size, int) else _USUAL_SIZE for size in n.y.shape)
    if results * depth < n.device.least_product_work:
        return 0, 0
    # The matrix may be copied at every run, which a few rows do not repay.
    has_few_rows = isinstance(height, int) and height < _HEIGHTS[-1]
    return rows, 0 if has_few_rows or depth * width >= n.device.cached_floats else columns


def _padded(b: Builder, x: Tensor, axis: int, extra: int) -> Tensor:
    ends = [extra * (other == x.axis(axis)) for other in range(x.rank)]
    return b.op("Pad", x, [0] * x.rank + ends) if extra else x


@optimization(
    op.MatMul,
    when=lambda n: any(_padding(n)),
    slow="a static size has no factor that makes a good tile",
)
def matmul_in_whole_tiles(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    rows, columns = _padding(b.node)
    is_flattened = rows and right.rank == 2 and left.rank > 2
    if is_flattened:
        left = left.reshape([math.prod(left.sizes[:-1]), right.size(0)])
    y = _padded(b, left, -2, rows) @ _padded(b, right, -1, columns)
    y = y.slice(-2, 0, left.size(-2)) if rows else y
    y = y.slice(-1, 0, right.size(-1)) if columns else y
    return y.reshape(b.node.y.sizes) if is_flattened else y


RULES = [matmul_in_whole_tiles]
