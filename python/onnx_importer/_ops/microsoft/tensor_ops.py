"""Small operators that converters emit where the standard had none."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, ms
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.rules import Results, decomposition


@decomposition(ms.CDist)
def distances(b: Builder, left: Tensor, right: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    if metric not in ("sqeuclidean", "euclidean"):
        raise unsupported(b.node, f"the metric {metric}")
    differences = left.unsqueeze(1) - right
    squares = (differences * differences).reduce("Sum", [2], keep=False)
    return squares.apply("Sqrt") if metric == "euclidean" else squares


@decomposition(ms.MatMulInteger16)
def matmul_integer_16(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    return left.cast(T.INT32) @ right.cast(T.INT32)


@decomposition(ms.Pad)
def contrib_pad(
    b: Builder, x: Tensor, pads: Tensor, fill: Tensor | None, *, mode: str = ""
) -> Tensor:
    amounts = pads.reshape([2 * x.rank])
    return b.op("Pad", x, amounts, None if fill is None else fill.scalar(), mode=mode or None)


@decomposition(ms.Range)
def contrib_range(b: Builder, start: Tensor, limit: Tensor, delta: Tensor | None) -> Tensor:
    return start.scalar().apply("Range", limit.scalar(), 1 if delta is None else delta.scalar())


@decomposition(ms.Unique)
def contrib_unique(b: Builder, x: Tensor) -> Results:
    values, _, inverse, counts = b.ops(4, "Unique", x, sorted=0)
    return [values, inverse, counts]


@decomposition(ms.UnfoldTensor)
def unfold(b: Builder, x: Tensor, *, size: int, dim: int = -1, step: int = 1) -> Tensor:
    if min(size, step) < 1:
        raise InvalidNodeError("size and step must be positive")
    starts = b.arange((x.extent(dim) - size) // step + 1) * step
    return x.take(starts.unsqueeze(1) + b.arange(size), dim).move_axis(x.axis(dim) + 1, -1)


@decomposition(ms.Inverse)
def inverse(b: Builder, x: Tensor) -> Tensor:
    """Gauss-Jordan elimination with partial pivoting, beside the identity."""
    order, matrix = x.extent(-1), x.promoted()
    rows = b.arange(order).unsqueeze(1)
    identity = rows.equals(b.arange(order)).cast(matrix.dtype).expand(x.extents())

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        (both,), at = state, index.unsqueeze(0)
        sizes = (rows < index).where(-1, both.take(at, -1).apply("Abs"))
        is_best = rows.equals(sizes.apply("ArgMax", axis=both.rank - 2))
        pivot_row = is_best.where(both, 0).reduce("Sum", [-2])
        pivot_row /= pivot_row.take(at, -1)
        swapped = is_best.where(both.take(at, -2), both)
        return [rows.equals(index).where(pivot_row, swapped - swapped.take(at, -1) * pivot_row)]

    first = b.concat([matrix, identity], -1)
    (last,) = counted_loop(b, order, [first], [first.type], step)
    return last.slice(-1, order).reshape(x.extents()).cast(x.dtype)


@decomposition(ms.CropAndResize)
def crop_and_resize(
    b: Builder,
    x: Tensor,  # [batch, channels, height, width]
    rois: Tensor,  # [regions, 4]: top, left, bottom, right, from 0 to 1
    batch_indices: Tensor,
    crop_size: Tensor,
    *,
    extrapolation_value: float = 0.0,
    mode: str = "bilinear",
) -> Tensor:
    """Interpolate the rows, and then the columns, by a matrix of weights for each region."""
    result, inside = x.take(batch_indices, 0), []
    for side in (0, 1):
        count, size = crop_size.entry(side).cast(T.INT64), x.extent(2 + side)
        start, end = (rois.take(corner, 1).unsqueeze(1, 2, 3) for corner in (side, side + 2))
        last, gaps = b.as_tensor(size - 1).cast(x.dtype), (count - 1).cast(x.dtype)
        steps = b.arange(count).cast(x.dtype).unsqueeze(1)
        spread = start * last + steps * ((end - start) * last / gaps.apply("Max", 1))
        place = (gaps > 0).where(spread, (start + end) * last * 0.5)  # [regions, 1, count, 1]
        inside.append(~((place < 0) | (place > last)))
        place = (place + 0.5).apply("Floor") if mode.lower() == "nearest" else place
        weights = (1 - (place - b.arange(size).cast(x.dtype)).apply("Abs")).apply("Relu")
        result = (weights @ result).transpose([0, 1, 3, 2])
    return (inside[0] & inside[1].transpose([0, 1, 3, 2])).where(result, extrapolation_value)
