"""Operators that cut, join or rearrange, whose sizes are sums and products of their operands'."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from onnx import TensorProto

from onnx_importer._infer.operators.operands import Operands, Transfer, UnknownError, known
from onnx_importer._infer.vectors import product
from onnx_importer._ir import sizes
from onnx_importer._ir.operands import OPEN_ENDS, REDUCTIONS
from onnx_importer._ir.sizes import Expression, Size
from onnx_importer._ir.types import Dim, Shape, TensorType, ValueType, innermost

# Exporters write this bound, or a larger one, for "to the end".
_FAR = 2**31 - 1


def _replaced(shape: Shape, changes: dict[int, Dim]) -> Shape:
    dims = list(shape)
    for axis, dim in changes.items():
        dims[axis] = dim
    return tuple(dims)


def _reshape(x: Operands) -> Shape:
    old, new = innermost(x.type(0)).shape, list(x.vector(1))
    for axis, entry in enumerate(new):
        if entry == 0 and not x.attr("allowzero", 0):
            new[axis] = None if old is None else old[axis]
        elif entry is not None and entry != -1 and not sizes.at_least(entry, 0):
            new[axis] = None  # it may be -1
        elif isinstance(entry, Expression) and not x.attr("allowzero", 0):
            new[axis] = _computed_size(entry, old, axis)
    free = [axis for axis, dim in enumerate(new) if dim is None or dim == -1]
    taken = product(tuple(dim for axis, dim in enumerate(new) if axis not in free))
    total = None if old is None else product(old)
    is_solvable = len(free) == 1 and total is not None and taken != 0
    rest = known(total) // known(taken) if is_solvable else None
    return _replaced(tuple(new), dict.fromkeys(free, rest))


def _computed_size(entry: Expression, old: Shape | None, axis: int) -> Dim:
    """A 0 in a Reshape's shape copies the operand's size, even if that 0 is computed.

    To allow for that in an entry that is made of the operand's own sizes would lose most of what
    is known of real models. Such an entry stands as it is, and a rewrite has the module check it.
    """
    if old is None or (total := product(old)) is None:
        return None
    own, given = (sizes.symbols_in(sizes.by_name(size)) for size in (total, entry))
    if set(given) <= set(own) or not may_copy(entry, old, axis):
        return entry
    return sizes.unless_zero(entry, known(old[axis]))


@lru_cache(maxsize=1024)
def may_copy(entry: Expression, old: Shape, axis: int) -> bool:
    """Tell whether an entry of a Reshape's shape may be 0 where the operand's size is not."""
    if axis >= len(old) or sizes.equal(entry, 0) is False:
        return False
    return (size := old[axis]) is None or not sizes.vanishes_with(size, entry)


def _flatten(x: Operands) -> Shape:
    shape, axis = innermost(x.type(0)).shape, x.attr("axis", 1)
    if shape is None:
        return None if axis else 1, None
    return product(shape[:axis]), product(shape[axis:])


def _concat(x: Operands) -> Shape:
    axis, shapes = x.attr("axis", 1), [x.shape(index) for index in range(len(x))]
    return _replaced(shapes[0], {axis: sum(shape[axis] for shape in shapes)})


def _split(x: Operands) -> list[ValueType]:
    shape, axis, count = x.shape(0), x.attr("axis", 0), len(x.node.outputs)
    parts: Shape
    if x.has(1) or x.attr("split"):
        parts = x.vector(1, "split")
    elif x.attr("num_outputs") is None:
        parts = (shape[axis] // count,) * count
    else:
        most = (shape[axis] + count - 1) // count
        parts = (*[most] * (count - 1), shape[axis] - most * (count - 1))
    return [TensorType(0, _replaced(shape, {axis: part})) for part in parts]


def _slice(x: Operands) -> Shape:
    shape = x.shape(0)
    try:
        starts, ends = x.vector(1, "starts"), x.vector(2, "ends")
    except UnknownError:  # even their number is unknown
        starts = ends = (None,) * len(x.vector(3))
    has_axes = x.has(3) or x.attr("axes") is not None
    axes = x.vector(3, "axes") if has_axes else tuple(range(len(starts)))
    steps = x.vector(4) if x.has(4) else (1,) * len(starts)
    changes = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if not isinstance(axis, int):
            return (None,) * len(shape)
        changes[axis] = _slice_length(shape[axis], start, end, step)
    return _replaced(shape, changes)


def _slice_length(size: Size, start: Dim, end: Dim, step: Dim) -> Dim:
    if not isinstance(step, int) or not step:
        return None
    if step > 0:
        first, stop = _clamped(start, size, 0, size), _clamped(end, size, 0, size)
    else:
        first = size - 1 if start == -1 else _clamped(start, size, 0, size - 1)
        stop = -1 if end in OPEN_ENDS else _clamped(end, size, -1, size - 1)
    if first is None or stop is None:
        return None
    distance = stop - first if step > 0 else first - stop
    return sizes.maximum((distance + abs(step) - 1) // abs(step), 0)


def _clamped(bound: Dim, size: Size, low: Size, high: Size) -> Dim:
    if isinstance(bound, int) and abs(bound) >= _FAR and not isinstance(size, int):
        return high if bound > 0 else low
    if bound is None or (is_forward := sizes.at_least(bound, 0)) is None:
        return None
    return sizes.minimum(bound if is_forward else sizes.maximum(size + bound, low), high)


def _pad(x: Operands) -> Shape:
    shape, pads = x.shape(0), x.vector(1, "pads")
    axes = x.ints(3) if x.has(3) else range(len(shape))
    sides = zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True)
    return _replaced(
        shape,
        {axis: None if a is None or b is None else shape[axis] + a + b for axis, a, b in sides},
    )


def _tile(x: Operands) -> Shape:
    return tuple(map(product, zip(x.shape(0), x.vector(1), strict=True)))


def _range(x: Operands) -> Shape:
    (start,), (limit,), (step,) = x.vector(0), x.vector(1), x.vector(2)
    if start is None or limit is None or not isinstance(step, int) or not step:
        return (None,)
    distance = limit - start if step > 0 else start - limit
    return (sizes.maximum((distance + abs(step) - 1) // abs(step), 0),)


def _resize(x: Operands) -> Shape:
    shape = x.shape(0)
    axes = x.attr("axes") or range(len(shape))
    if x.has(3) and x.shape(3) != (0,):
        stretches = x.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
        lengths = x.vector(3) if stretches else (None,) * len(axes)
        return _replaced(shape, dict(zip(axes, lengths, strict=True)))
    try:
        scales = x.array(1 if len(x) == 2 else 2).tolist()
    except UnknownError:
        return _replaced(shape, dict.fromkeys(axes))
    pairs = zip(axes, scales, strict=True)
    return _replaced(shape, {axis: _scaled(shape[axis], scale) for axis, scale in pairs})


def _scaled(size: Size, scale: float) -> Dim:
    """Only a simple factor is sure to give the same product in float as in whole numbers."""
    if not 0 < scale < math.inf:
        return None
    if isinstance(size, int):  # ONNX Runtime multiplies in float, so 100 times 0.9 is 90
        with np.errstate(over="ignore"):
            return int(np.float32(size) * np.float32(scale))
    numerator, denominator = scale.as_integer_ratio()
    return size * numerator // denominator if max(numerator, denominator) <= 64 else None


def _depth_to_space(x: Operands) -> Shape:
    (batch, channels, height, width), block = x.shape(0), x.attr("blocksize")
    return batch, channels // block**2, height * block, width * block


def _space_to_depth(x: Operands) -> Shape:
    (batch, channels, height, width), block = x.shape(0), x.attr("blocksize")
    return batch, channels * block**2, height // block, width // block


def _top_k(x: Operands) -> list[ValueType]:
    (count,) = x.vector(1) if x.has(1) else (x.attr("k"),)
    return [TensorType(0, _replaced(x.shape(0), {x.attr("axis", -1): count}))] * 2


def _ranked_by_axes(x: Operands) -> Shape:
    """The number of axes fixes the rank, even if they are known only at run time."""
    if x.node.op_type == "Squeeze" and (listed := x.attr("axes")):
        # Before opset 11, onnx takes them to be sorted.
        return tuple(
            d for i, d in enumerate(x.shape(0)) if i not in [a % len(x.shape(0)) for a in listed]
        )
    rank, axes = len(x.shape(0)), x.vector(1)
    if all(isinstance(axis, int) for axis in axes):
        raise UnknownError  # onnx knows best
    if x.node.op_type == "Unsqueeze":
        return (None,) * (rank + len(axes))
    keeps_rank = x.node.op_type != "Squeeze" and x.attr("keepdims", 1)
    return (None,) * (rank if keeps_rank else rank - len(axes))


TABLE: dict[str, Transfer] = {
    **dict.fromkeys((*REDUCTIONS, "Squeeze", "Unsqueeze"), _ranked_by_axes),
    "Concat": _concat,
    "ConstantOfShape": lambda x: x.vector(0),
    "DepthToSpace": _depth_to_space,
    "Flatten": _flatten,
    "NonZero": lambda x: [TensorType(TensorProto.INT64, (known(len(x.shape(0)) or None), None))],
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Tile": _tile,
    "TopK": _top_k,
    "Upsample": _resize,
}
