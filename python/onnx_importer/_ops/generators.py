"""Operators that make a tensor out of sizes and a few numbers."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Tensor
from onnx_importer._ops.decomposition import ANY_VALUE, decomposition


@decomposition("Range")
def by_counting(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = start.scalar(), limit.scalar(), delta.scalar()
    count = b.node.y.size(0) if b.node.y.is_static else _count(limit - start, delta)
    return b.arange(count).cast(start.dtype) * delta + start


def _count(distance: Tensor, delta: Tensor) -> Tensor:
    """ONNX Runtime divides in double. In float, an exact remainder tells the same."""
    quotient = distance / delta
    if distance.dtype == T.DOUBLE:
        return quotient.apply("Ceil").cast(T.INT64).apply("Max", 0)
    length, step = distance.apply("Abs"), delta.apply("Abs")
    rest = length.apply("Mod", step)
    count = ((length - rest) / step).apply("Round").cast(T.INT64) + (rest > 0).cast(T.INT64)
    return (quotient > 0).where(count, 0)


@decomposition("Range")
def without_negative_count(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """For integers. A Range that ends before it starts is made to end where it starts."""
    if b.node.y.shape == (0,):
        return start.like([])
    start, limit, delta = start.scalar(), limit.scalar(), delta.scalar()
    are_sizes = all(None not in (b.contents.vector(x.value) or [None]) for x in (start, limit))
    if are_sizes and delta.is_known and start.dtype == T.INT64:
        # Plain arithmetic keeps sizes on the host, where a Where would not.
        distance = limit - start if delta.as_int() > 0 else start - limit
        is_forward = (distance + (1 << 62)) // (1 << 62)
        end = start + (limit - start) * is_forward
    else:
        end = (limit > start).equals(delta > 0).where(limit, start)
    return b.op("Range", start, end, delta).vouched()


@decomposition("EyeLike", neutral={"dtype": ANY_VALUE})
def by_comparison(b: Builder, x: Tensor, *, k: int) -> Tensor:
    rows, columns = (b.arange(x.extent(axis)).along(axis, 2) for axis in (0, 1))
    return (rows + k).equals(columns).cast(b.node.y.dtype)


@decomposition("Trilu", since=14)
def triangle(b: Builder, x: Tensor, k: Tensor | None, *, upper: int) -> Tensor:
    diagonal = b.arange(x.extent(-1)) - b.arange(x.extent(-2)).unsqueeze(1)
    edge = b.const(0) if k is None else k.scalar()
    is_cleared = diagonal < edge if upper else diagonal > edge
    return x & ~is_cleared if x.dtype == T.BOOL else is_cleared.where(0, x)


@decomposition("OneHot")
def one_hot(b: Builder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    y, given = b.node.y, indices.cast(T.INT64).unsqueeze(axis)
    count = y.size(axis)
    is_hot = (given < 0).where(given + count, given).equals(b.arange(count).along(axis, y.rank))
    return is_hot.where(values.entry(1), values.entry(0))


@decomposition("Hardmax")
def mark_largest(b: Builder, x: Tensor, *, axis: int) -> Tensor:
    places = b.arange(x.extent(axis)).along(axis, x.rank)
    return b.op("ArgMax", x, axis=x.axis(axis)).equals(places).cast(x.dtype)


@decomposition("MelWeightMatrix", neutral={"output_datatype": ANY_VALUE})
def mel_triangles(
    b: Builder, bands: Tensor, length: Tensor, rate: Tensor, lowest: Tensor, highest: Tensor
) -> Tensor:
    """Each band is a triangle over three neighbouring points, evenly spaced on the mel scale."""
    count, size = (number.scalar().cast(T.INT64) for number in (bands, length))
    low, high = ((edge.scalar().cast(T.FLOAT) / 700 + 1).apply("Log") for edge in (lowest, highest))
    bins = b.arange(size // 2 + 1).cast(T.FLOAT).unsqueeze(1)

    def point(offset: int) -> Tensor:
        share = (b.arange(count) + offset).cast(T.FLOAT) / (count + 2).cast(T.FLOAT)
        hertz = ((low + (high - low) * share).apply("Exp") - 1) * 700
        place = hertz * (size + 1).cast(T.FLOAT) / rate.scalar().cast(T.FLOAT)
        return place.apply("Relu").apply("Floor")

    left, centre, right = map(point, range(3))
    slope = (bins < centre).where(
        (bins - left) / (centre - left), (right - bins) / (right - centre)
    )
    weights = bins.equals(centre).where(1, ((bins > left) & (bins < right)).where(slope, 0))
    return weights.cast(b.node.y.dtype)
