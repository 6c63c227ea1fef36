"""Operators that make a tensor out of sizes or a few numbers."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND
from onnx_importer._ir import sizes
from onnx_importer._ir.tensors.arrays import from_array, to_array
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import Dim
from onnx_importer._ops.formulas.axes import positive_part
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, by_result, form
from onnx_importer._rewrite.rules import decomposition, workaround
from onnx_importer._rewrite.view import is_float, is_integer


def _has_doubtful_count(n: NodeView) -> bool:
    """The lowering's count is ONNX Runtime's where no step of it rounds."""
    if n.x.dtype not in (T.FLOAT, T.DOUBLE):
        return False
    start, limit, delta = (operand.known for operand in n.operands)
    if start is None or delta is None or start % 1 or delta % 1:
        return True
    if limit is not None:
        return bool(limit % 1) or n.y.shape == (0,)
    cast = n.operand(1).producer("Cast")
    size = None if cast is None else _entry(cast.x, n)
    counts_up_to_size = size is not None and sizes.at_least(size, 0) and start == 0 < delta
    return n.x.dtype == T.DOUBLE or not counts_up_to_size


def _entry(x: Tensor, n: NodeView) -> Dim:
    return (n.builder.contents.vector(x.value) or (None,))[0]


def _may_run_backwards(n: NodeView) -> bool:
    if not DTYPES[n.x.dtype].is_integer or n.y.value.is_vouched:
        return False
    start, limit, delta = (_entry(operand, n) for operand in n.operands)
    if start is None or limit is None or not isinstance(delta, int):
        return True
    return not (sizes.at_least(limit, start) if delta > 0 else sizes.at_least(start, limit))


@decomposition(op.Range, when=is_float)
def range_by_counting(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = (number.scalar().promoted() for number in (start, limit, delta))
    count = b.node.y.size(0) if b.node.y.is_static else _count(limit - start, delta)
    return (b.arange(count).cast(start.dtype) * delta + start).cast(b.node.y.dtype)


def _count(distance: Tensor, delta: Tensor) -> Tensor:
    """ONNX Runtime divides in double. In float, an exact remainder tells the same."""
    quotient = distance / delta
    if distance.dtype == T.DOUBLE:
        return quotient.apply("Ceil").cast(T.INT64).apply("Max", 0)
    length, step = distance.apply("Abs"), delta.apply("Abs")
    rest = length.apply("Mod", step)
    count = ((length - rest) / step).apply("Round").cast(T.INT64) + (rest > 0).cast(T.INT64)
    return (quotient > 0).where(count, 0)


@workaround(
    op.Range,
    when=_may_run_backwards,
    seen_in=EVERY_BACKEND,
    fails="a negative count overruns the result's buffer",
)
def range_backwards(b: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    """For integers. A Range that ends before it starts is made to end where it starts."""
    if b.node.y.shape == (0,):
        return start.like([])
    start, limit, delta = start.scalar(), limit.scalar(), delta.scalar()
    are_sizes = all(None not in (b.contents.vector(x.value) or [None]) for x in (start, limit))
    if are_sizes and delta.is_known and start.dtype == T.INT64:
        is_rising = delta.as_int() > 0
        end = (
            start + positive_part(limit - start)
            if is_rising
            else start - positive_part(start - limit)
        )
    else:
        end = (limit > start).equals(delta > 0).where(limit, start)
    return b.op("Range", start, end, delta).vouched()


@decomposition(op.EyeLike, neutral={"dtype": ANY})
def eye_like_by_comparison(b: Builder, x: Tensor, *, k: int) -> Tensor:
    rows, columns = (b.arange(x.extent(axis)).along(axis, 2) for axis in (0, 1))
    return (rows + k).equals(columns).cast(b.node.y.dtype)


@decomposition(op.Trilu, since=14)
def trilu_as_where(b: Builder, x: Tensor, k: Tensor | None, *, upper: int) -> Tensor:
    diagonal = b.arange(x.extent(-1)) - b.arange(x.extent(-2)).unsqueeze(1)
    edge = b.const(0) if k is None else k.scalar()
    is_cleared = diagonal < edge if upper else diagonal > edge
    return x & ~is_cleared if x.dtype == T.BOOL else is_cleared.where(0, x)


@decomposition(op.OneHot)
def one_hot_by_comparison(
    b: Builder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int
) -> Tensor:
    y, given = b.node.y, indices.cast(T.INT64).unsqueeze(axis)
    count = y.size(axis) if isinstance(y.shape[axis], int) else depth.scalar().cast(T.INT64)
    is_hot = (given < 0).where(given + count, given).equals(b.arange(count).along(axis, y.rank))
    return is_hot.where(values.entry(1), values.entry(0))


@decomposition(op.MelWeightMatrix, neutral={"output_datatype": ANY})
def mel_matrix_by_formula(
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


@decomposition(op.ConstantOfShape, when=lambda n: n.attr("value") is not None)
def constant_of_shape_as_expand(b: Builder, shape: Tensor, *, value: T) -> Tensor:
    if (number := to_array(value)).dtype.kind == "u":  # which must not fold to a literal
        signed = from_array(number.astype("int64"))
        return b.op("ConstantOfShape", shape, value=signed).cast(value.data_type)
    return b.op("Expand", b.const(number.reshape(()), value.data_type), shape)


def _has_other_coefficients(n: NodeView) -> bool:
    given = n.attr("alpha", 0.54), n.attr("beta", 0.46)
    is_hamming = n.op_type == "HammingWindow" and n.opset >= 29
    return is_hamming and not np.allclose(given, (25 / 46, 21 / 46), 1e-6, 0)


FORMS = [
    form(op.Range, apart={"range-of-floats": _has_doubtful_count}, promote=is_integer),
    form(op.ConstantOfShape, value=ANY, typed_by=by_result),
    form(
        op.OneHot,
        axis=ANY,
        where=lambda n: {n.x.dtype, n.operand(1).dtype} <= {T.INT32, T.INT64},
        typed_by=by_result,
    ),
    form(op.Trilu, upper=ANY),
    form(
        op.BlackmanWindow,
        op.HammingWindow,
        op.HannWindow,
        alpha=ANY,
        beta=ANY,
        output_datatype=ANY,
        periodic=ANY,
        apart={"hamming-coefficients": _has_other_coefficients},
        typed_by=by_result,
    ),
    form(op.MelWeightMatrix, output_datatype=ANY, typed_by=by_result),
]
RULES = [
    range_by_counting,
    range_backwards,
    eye_like_by_comparison,
    trilu_as_where,
    one_hot_by_comparison,
    mel_matrix_by_formula,
    constant_of_shape_as_expand,
]
