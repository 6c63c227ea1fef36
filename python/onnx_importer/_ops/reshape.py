"""Operators that only regroup axes."""

from __future__ import annotations

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import decomposition


@decomposition("Reshape")
def flatten_first(b: Builder, data: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """For a result with one dynamic size, whose type then says all that the operands do."""
    flat = data.apply("Flatten", axis=0)
    return flat.reshape([size if isinstance(size, int) else -1 for size in b.node.y.shape])


@decomposition("Squeeze")
def squeeze_as_gather(b: Builder, data: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted(set(map(data.axis, axes.ints())), reverse=True):
        data = data.take(0, axis)
    return data


@decomposition("SpaceToDepth")
def space_to_depth(b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.extents()
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape([batch, channels, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(order).reshape([batch, channels * blocksize**2, rows, columns])
