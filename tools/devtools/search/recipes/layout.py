"""Operators that move elements, or make tensors of a shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx.numpy_helper import from_array

from devtools.search.draft import DTYPES_OF_DATA, FLOATS, Draft, Name, Size, T, values_of
from devtools.search.recipes.book import recipe
from onnx_importer._ir.tensors.arrays import numpy_dtype


def _data(d: Draft, shape: list[Size]) -> Name:
    return d.tensor(shape, d.dtype(among=(*DTYPES_OF_DATA, T.FLOAT8E4M3FN)))


@recipe("Reshape", weight=4)
def reshape(d: Draft) -> list[Name]:
    factors = [d.size(1, 4, grows=True).value for _ in range(d.between(1, 5))]

    def grouped() -> list[int]:
        cuts = sorted(d.random.sample(range(1, len(factors)), d.between(0, len(factors) - 1)))
        ends = zip([0, *cuts], [*cuts, len(factors)], strict=True)
        return [math.prod(factors[start:stop]) for start, stop in ends]

    old, new = grouped(), grouped()
    x = _data(d, list(map(d.sized, old)))
    free = d.between(0, len(new))
    entries = [-1 if axis == free else size for axis, size in enumerate(new)]
    if d.chance() or d.opset < 11:
        copies = old[0] == entries[0] and d.chance()
        return d.node(x, [0, *entries[1:]] if copies else entries)
    # As exporters write it: some sizes come from another tensor's shape.
    sizes = d.op("Shape", d.tensor(list(map(d.sized, new)), T.FLOAT))
    parts = [
        d.op("Gather", sizes, d.const([axis])) if entry > 0 and d.chance(0.7) else d.const([entry])
        for axis, entry in enumerate(entries)
    ]
    return d.node(x, d.op("Concat", *parts, axis=0), allowzero=d.maybe(1, 0.2))


@recipe("Flatten")
def flatten(d: Draft) -> list[Name]:
    shape = d.shape(may_be_empty=True)
    return d.node(_data(d, shape), axis=d.pick(d.axis(len(shape)), len(shape)))


@recipe("Squeeze", weight=1.5)
def squeeze(d: Draft) -> list[Name]:
    shape = d.shape()
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = d.sized(1)
    is_static = not any(size.name for size in shape)
    return d.node(_data(d, shape), axes=None if is_static and d.chance(0.3) else axes)


@recipe("Unsqueeze", weight=1.5)
def unsqueeze(d: Draft) -> list[Name]:
    shape, count = d.shape(0, 3, may_be_empty=True), d.between(1, 2)
    rank = len(shape) + count
    axes = [d.signed(axis, rank) for axis in d.random.sample(range(rank), count)]
    return d.node(_data(d, shape), axes=axes)


@recipe("Transpose")
def transpose(d: Draft) -> list[Name]:
    shape = d.shape(1, 5, may_be_empty=True)
    return d.node(
        _data(d, shape), perm=d.maybe(d.random.sample(range(len(shape)), len(shape)), 0.8)
    )


@recipe("Expand", weight=2)
def expand(d: Draft) -> list[Name]:
    shape = d.shape(may_be_empty=True)
    x, target = _data(d, d.broadcastable(shape)), d.broadcastable(shape) or [Size(1)]
    return d.node(x, values_of(target) if d.chance() else d.op("Shape", d.tensor(target, T.FLOAT)))


@recipe("Tile")
def tile(d: Draft) -> list[Name]:
    shape = d.shape(1, 3)
    return d.node(_data(d, shape), [d.between(1, 3) for _ in shape])


@recipe("Concat", weight=2)
def concat(d: Draft) -> list[Name]:
    shape, dtype = d.shape(), d.dtype()
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.between(1, 3)):
        own = list(map(d.alike, shape))
        own[axis] = d.size(may_be_empty=True)
        parts.append(d.tensor(own, dtype, constant=0.2 if parts else 0))
    return d.node(*parts, axis=axis)


@recipe("Split", weight=2)
def split(d: Draft) -> list[Name]:
    shape, count = d.shape(), d.between(1, 3)
    axis, is_even = d.axis(len(shape)), d.chance()
    lengths = [d.between(1, 3)] * count if is_even else [d.between(1, 3) for _ in range(count)]
    short = int(is_even and d.opset >= 18 and count > 1 and lengths[0] > 1 and d.chance())
    shape[axis] = d.sized(sum(lengths) - short)
    named: dict[str, Any] = {"num_outputs": count} if is_even else {"split": lengths}
    return d.node(_data(d, shape), axis=axis, results=count, **named)


@recipe("Slice", weight=4)
def slice_(d: Draft) -> list[Name]:
    shape = d.shape()
    axes = d.axes(len(shape)) if d.chance(0.8) else None
    count = len(axes) if axes else d.between(1, len(shape))
    steps = [d.pick(1, 1, 2, 3, -1, -2) if d.opset >= 10 else 1 for _ in range(count)]
    starts = [d.pick(0, 0, 1, -2, -9) if step > 0 else d.pick(-1, -1, 2, 9) for step in steps]
    ends = [d.pick(2**63 - 1, 9, 3, -1) if step > 0 else d.pick(-(2**63), -9, 0) for step in steps]
    omits = set(steps) == {1} and d.chance()
    return d.node(
        _data(d, shape), starts=starts, ends=ends, axes=axes, steps=None if omits else steps
    )


@recipe("Pad", weight=3)
def pad(d: Draft) -> list[Name]:
    mode = d.pick("constant", "constant", "reflect", "edge", "wrap" if d.opset >= 19 else "edge")
    shape, dtype = [d.size(3) for _ in range(d.between(1, 4))], d.dtype()
    axes = d.axes(len(shape)) if d.opset >= 18 and d.chance(0.3) else None
    low = -1 if mode == "constant" and d.chance(0.3) else 0
    pads = [d.pick(0, d.between(low, 2)) for _ in range(2 * len(axes or shape))]
    if mode != "constant" and axes is None and len(shape) > 2 and d.chance(0.7):
        pads = [0, 0, *(d.between(1, 2) for _ in shape[2:])] * 2  # an image's borders
    fill = d.maybe(np.array(3).astype(numpy_dtype(dtype))) if mode == "constant" else None
    named = {"constant_value": fill} if d.opset >= 11 else {"value": fill}
    return d.node(d.tensor(shape, dtype), pads=pads, mode=mode, axes=axes, **named)


@recipe("CenterCropPad")
def center_crop_pad(d: Draft) -> list[Name]:
    shape = d.shape(2, 3)
    axes = d.maybe(d.axes(len(shape)))
    return d.node(_data(d, shape), [d.between(1, 6) for _ in axes or shape], axes=axes)


@recipe("DepthToSpace SpaceToDepth", weight=1.5)
def blocks(d: Draft) -> list[Name]:
    block = d.between(2, 3)
    factors = (1, block**2, 1, 1) if d.op_type == "DepthToSpace" else (1, 1, block, block)
    shape = [d.sized(d.between(1, 3) * factor) for factor in factors]
    return d.node(_data(d, shape), blocksize=block, mode=d.pick(None, "DCR", "CRD"))


@recipe("Trilu")
def trilu(d: Draft) -> list[Name]:
    return d.node(
        _data(d, d.shape(2, may_be_empty=True)), d.maybe(d.given(d.between(-3, 3), constant=0.5))
    )


@recipe("EyeLike")
def eye_like(d: Draft) -> list[Name]:
    dtype = d.dtype()
    x, given = (dtype, None) if d.chance() else (d.dtype(), dtype)
    return d.node(d.tensor(d.shape(2, 2), x), k=d.maybe(d.between(-2, 2)), dtype=given)


@recipe("Shape Size", weight=0.7)
def shape_of(d: Draft) -> list[Name]:
    x = _data(d, d.shape(may_be_empty=True))
    return d.node(x, start=d.maybe(d.between(-5, 1)), end=d.maybe(d.pick(-1, 2, 9)))


@recipe("ConstantOfShape")
def constant_of_shape(d: Draft) -> list[Name]:
    fill, shape = np.array([3]).astype(numpy_dtype(d.dtype("T2"))), d.shape(may_be_empty=True)
    sizes = d.op("Shape", d.tensor(shape, T.FLOAT)) if d.chance() else values_of(shape)
    is_default = d.chance(0.2) and fill.dtype == np.float32
    return d.node(sizes, value=None if is_default else from_array(fill))


@recipe("Range", weight=1.5)
def range_(d: Draft) -> list[Name]:
    dtype, step = d.dtype(), d.pick(1, 2, -1, -3)
    start, scale = d.between(-3, 3), d.pick(0.25, 1, 1) if dtype in FLOATS else 1
    bounds = (start, start + step * d.between(-1, 5) + d.between(0, 1), step)
    if d.chance(0.3) and d.plan.sizes != "static":  # as exporters write it
        size = d.op("Size", d.tensor([d.size()], T.FLOAT))
        return d.node(d.const(0, dtype), d.op("Cast", size, to=dtype), d.const(abs(step), dtype))
    return d.node(*(d.given(bound * scale, dtype, constant=0.4) for bound in bounds))


@recipe("ReverseSequence")
def reverse_sequence(d: Draft) -> list[Name]:
    shape, time = d.shape(2), d.between(0, 1)
    lengths = d.tensor([shape[1 - time]], T.INT64, (1, shape[time].value + 1), constant=0.3)
    return d.node(_data(d, shape), lengths, time_axis=time, batch_axis=1 - time)


@recipe("Pack Unpack", weight=0.3)
def packing(d: Draft) -> list[Name]:
    bits, rows = d.pick(2, 4), d.size()
    if d.op_type == "Pack":
        return d.node(d.tensor([rows, 8], T.UINT8, (0, 1 << bits)), bits=bits)
    return d.node(d.tensor([rows, bits], T.UINT8), d.const(8), bits=bits)


@recipe("Bernoulli RandomNormal RandomNormalLike RandomUniform RandomUniformLike", weight=0.2)
def random_numbers(d: Draft) -> list[Name]:
    d.is_random, shape = True, d.shape()
    dtype = d.dtype("T" if d.op_type in ("RandomNormal", "RandomUniform") else "T2")
    if d.op_type in ("RandomNormal", "RandomUniform"):
        return d.node(shape=values_of(shape), dtype=dtype)
    return d.node(d.tensor(shape, dtype if dtype in FLOATS else T.FLOAT, (0, 1)), dtype=dtype)
