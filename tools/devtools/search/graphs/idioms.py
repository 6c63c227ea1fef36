"""Steps whose shapes are computed, as exporters write them. Each takes a value with an axis."""

from __future__ import annotations

from onnx import helper

from devtools.search.draft import Name, T
from devtools.search.graphs.growth import Growth


def _axis(g: Growth, x: Name) -> int:
    return g.between(0, g.arrays[x].ndim - 1)


def _size(g: Growth, x: Name, axis: int) -> Name:
    return g.op("Gather", g.op("Shape", x), g.const([axis]))


def _dtype(g: Growth, x: Name) -> int:
    return int(helper.np_dtype_to_tensor_dtype(g.arrays[x].dtype))


def _any_size(g: Growth, x: Name) -> Name:
    other = g.pick(x, *(name for name in g.pool if g.arrays[name].ndim))
    size = _size(g, other, _axis(g, other))
    return g.op(g.pick("Div", "Sub", "Add", "Mod"), size, g.const([2])) if g.chance() else size


def reshaped(g: Growth, x: Name) -> Name:
    parts = [_size(g, x, _axis(g, x)), g.const([-1]), g.const([g.pick(1, 2)])]
    return g.op("Reshape", x, g.op("Concat", *g.random.sample(parts, 3), axis=0))


def viewed_as(g: Growth, x: Name) -> Name:
    others = (name for name in g.pool if g.arrays[name].size == g.arrays[x].size)
    return g.op("Reshape", x, g.op("Shape", g.pick(*others)))


def expanded_as(g: Growth, x: Name) -> Name:
    small = g.pick(g.const(1, _dtype(g, x)), *g.pool)
    return g.op("Expand", small, g.op("Shape", x))


def with_positions(g: Growth, x: Name) -> Name:
    count = g.op("Squeeze", _size(g, x, g.arrays[x].ndim - 1), g.const([0]))
    return g.op(
        "Add", x, g.op("Cast", g.op("Range", g.const(0), count, g.const(1)), to=_dtype(g, x))
    )


def narrowed(g: Growth, x: Name) -> Name:
    size = _any_size(g, x)
    bounds = g.pick((g.const([0]), size), (size, g.const([2**63 - 1])))
    return g.op("Slice", x, *bounds, g.const([_axis(g, x)]))


def padded(g: Growth, x: Name) -> Name:
    place, count = g.between(0, 2 * g.arrays[x].ndim - 1), 2 * g.arrays[x].ndim
    sides = g.const([0] * place), _any_size(g, x), g.const([0] * (count - place - 1))
    return g.op("Pad", x, g.op("Concat", *sides, axis=0))


def masked(g: Growth, x: Name) -> Name:
    """The size follows from the data."""
    flat = g.op("Reshape", x, g.const([-1]))
    mask = g.op("Greater", flat, g.const(0, _dtype(g, x)))
    if g.chance():
        return g.op("Compress", flat, mask, axis=0)
    return g.op("GatherND", flat, g.op("Transpose", g.op("NonZero", mask)))


def filled(g: Growth, x: Name) -> Name:
    zeros = g.op("Cast", g.op("ConstantOfShape", g.op("Shape", x)), to=_dtype(g, x))
    return g.op("Concat", *g.random.sample([x, zeros], 2), axis=_axis(g, x))


def scaled_by_size(g: Growth, x: Name) -> Name:
    return g.op("Mul", x, g.op("Cast", _any_size(g, x), to=_dtype(g, x)))


def centred(g: Growth, x: Name) -> Name:
    mean = g.op(g.pick("ReduceMean", "ReduceMax"), x, axes=[_axis(g, x)], keepdims=1)
    return g.op("Sub", x, mean)


def attended(g: Growth, x: Name) -> Name:
    order = list(range(g.arrays[x].ndim))
    scores = g.op("MatMul", x, g.op("Transpose", x, perm=[*order[:-2], *order[:-3:-1]]))
    return g.op("MatMul", g.op("Softmax", g.op("Mul", scores, g.const(0.2, T.FLOAT))), x)


IDIOMS = (
    reshaped,
    viewed_as,
    expanded_as,
    with_positions,
    narrowed,
    padded,
    masked,
    filled,
    scaled_by_size,
    centred,
    attended,
)
