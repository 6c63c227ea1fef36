"""Sizes that pass through a matrix, as exporters write the amounts of a Pad."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto as T

from onnx_importer._ir import sizes
from onnx_importer._ir.operands import OPEN_ENDS
from onnx_importer._rewrite import Builder, NodeView, Tensor, UnknownError, op
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import canonicalization

_MOST_ENTRIES, _MOST_STEPS = 16, 10
_MOVING = "Cast Concat Reshape Slice Squeeze Transpose Unsqueeze".split()  # noqa: SIM905
# A number, or a vector or scalar and a position in it.
_Entry = int | tuple[Tensor, int]


def _entries(x: Tensor, steps: int = _MOST_STEPS) -> NDArray[Any] | None:
    """Return an array of x's shape, which says where each entry comes from."""
    if x.dtype not in (T.INT32, T.INT64) or not x.is_static or np.prod(x.sizes) > _MOST_ENTRIES:
        return None
    if x.known is not None:
        return x.known.astype(object)
    if x.rank > 1:
        node = x.producer(*_MOVING) if steps else None
        return None if node is None else _moved_by(node, steps - 1)
    found = np.empty(x.sizes, object)
    for index in range(found.size):
        found.flat[index] = x, index
    return found


def _moved_by(node: NodeView, steps: int = _MOST_STEPS) -> NDArray[Any] | None:
    moved = node.operands if node.op_type == "Concat" else [node.x]
    parts = [part for x in moved if (part := _entries(x, steps)) is not None]
    if len(parts) < len(moved) or (node.x.dtype, node.y.dtype) == (T.INT64, T.INT32):
        return None
    match node.op_type:
        case "Concat":
            return np.concatenate(parts, node.attr("axis"))
        case "Transpose":
            return parts[0].transpose(node.attr("perm"))
        case "Slice":
            is_fixed = node.has(2) and all(bound.is_known for bound in node.operands[1:])
            return parts[0][_cuts(node)] if is_fixed else None
    return parts[0].reshape(node.y.sizes) if parts[0].size == np.prod(node.y.sizes) else None


def _cuts(node: NodeView) -> tuple[slice, ...]:
    starts, ends = node.operand(1).ints(), node.operand(2).ints()
    axes = node.operand(3).ints() if node.has(3) else range(len(starts))
    steps = node.operand(4).ints() if node.has(4) else [1] * len(starts)
    cuts = [slice(None)] * node.x.rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        cuts[axis] = slice(max(start, -node.x.size(axis)), None if end in OPEN_ENDS else end, step)
    return tuple(cuts)


def _is_size(n: NodeView, entry: _Entry) -> bool:
    if isinstance(entry, int) or (known := n.builder.contents.vector(entry[0].value)) is None:
        return False
    return isinstance(known[entry[1]], sizes.Expression)


def _flattens_matrix_of_sizes(n: NodeView) -> bool:
    if n.x.dtype not in (T.INT32, T.INT64) or n.x.rank != 2 or n.y.rank != 1 or not n.y.is_static:
        return False
    found = _moved_by(n)
    return found is not None and any(_is_size(n, entry) for entry in found)


@canonicalization(
    op.Reshape,
    when=_flattens_matrix_of_sizes,
    fails="sizes cannot be followed through a matrix",
    neutral={"allowzero": ANY},
)
def sizes_on_device(b: Builder, data: Tensor, shape: Tensor) -> Tensor:
    if (found := _moved_by(b.node)) is None:
        raise UnknownError("type", "the type of its operand is not known")

    def extent(vector: Tensor, index: int) -> Tensor:
        return (vector.entry(index) if vector.rank else vector).cast(T.INT64)

    return b.vector([x if isinstance(x, int) else extent(*x) for x in found]).cast(data.dtype)


RULES = [sizes_on_device]
