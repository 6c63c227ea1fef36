"""DFT and STFT, as products with matrices of sinusoids."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from onnx import TensorProto as T

from onnx_importer._rewrite import Builder, Extent, Tensor, is_number, op, product
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition

_DIRECT_LENGTH = 512  # up to which one product is quickest
_Complex = list[Tensor]  # the real part and, unless that is all, the imaginary one


@decomposition(op.DFT, since=20)
def dft_as_matmuls(
    b: Builder,
    x: Tensor,
    dft_length: Tensor | None,
    axis: Tensor | None,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    along = x.axis(-2 if axis is None else axis.as_int())
    signal = x.promoted().move_axis(along, -2)
    makes_real = inverse and onesided
    length = (x.extent(along) - 1) * 2 if makes_real else x.extent(along)
    if dft_length is not None:
        length = _as_extent(dft_length)
        signal = signal.slice(-2, 0, length // 2 + 1 if makes_real else length)
    if makes_real:
        # Each bin stands for its mirror image too, unless it is its own.
        is_own = (b.arange(signal.extent(-2)) * 2).apply("Mod", length).equals(0)
        signal *= is_own.where(signal.like(1), 2).unsqueeze(1)
    bins = length // 2 + 1 if onesided and not inverse else length
    result = _transform(b, signal, length, bins, bool(inverse))
    if inverse:
        result /= b.as_tensor(length).cast(result.dtype)
    return (result.slice(-1, 0, 1) if makes_real else result).move_axis(-2, along).cast(x.dtype)


@decomposition(op.STFT)
def stft_as_matmuls(
    b: Builder,
    signal: Tensor,  # [batch, samples, parts], or without the last axis if it is real
    frame_step: Tensor,
    window: Tensor | None,
    frame_length: Tensor | None,
    *,
    onesided: int,
) -> Tensor:
    x = (signal if signal.rank == 3 else signal.unsqueeze(2)).promoted()
    length = x.extent(1) if frame_length is None else _as_extent(frame_length)
    length, step = length if window is None else window.extent(0), _as_extent(frame_step)
    frames = b.node.y.shape[1]
    count = frames if isinstance(frames, int) else (x.extent(1) - length) // step + 1
    framed = x.take((b.arange(count) * step).unsqueeze(1) + b.arange(length), 1)
    if window is not None:
        framed *= window.cast(framed.dtype).unsqueeze(1)
    bins = length // 2 + 1 if onesided else length
    return _transform(b, framed, length, bins, is_inverse=False).cast(signal.dtype)


def _as_extent(number: Tensor) -> Extent:
    return number.as_int() if number.is_known else number.scalar().cast(T.INT64)


def _transform(
    b: Builder, signal: Tensor, length: Extent, bins: Extent, is_inverse: bool
) -> Tensor:
    """Transform along the last axis but one. The last holds the real and imaginary parts."""
    parts = [signal.take(index, -1) for index in range(2 if signal.size(-1) == 2 else 1)]
    if isinstance(length, int) and _factor(length):
        *outer, given = parts[0].extents()
        if not is_number(given, length):
            zeros = b.full([*outer, length - given], 0, signal.dtype)
            parts = [b.concat([part, zeros], len(outer)) for part in parts]
        rows = [part.reshape([product(outer), length]) for part in parts]
        parts = [p.reshape([*outer, length]) for p in _by_factors(b, rows, length, is_inverse)]
        parts = [part if is_number(bins, length) else part.slice(-1, 0, bins) for part in parts]
    else:
        roots = _roots(b, parts[0], parts[0].extent(-1), bins, length, is_inverse)
        parts = _multiply(parts, roots, operator.matmul)
    return b.concat([part.unsqueeze(-1) for part in parts], parts[0].rank)


def _factor(length: int) -> int:
    """Return the largest factor by which it pays to split a length, or 0."""
    factors = range(_DIRECT_LENGTH // 4, 1, -1) if length > _DIRECT_LENGTH else ()
    return next((f for f in factors if length % f == 0 and f * f <= length), 0)


def _by_factors(b: Builder, parts: _Complex, length: int, is_inverse: bool) -> _Complex:
    """Transform [rows, length] after Cooley and Tukey: down the columns, turn, then along."""
    if not (height := _factor(length)):
        return _multiply(
            parts, _roots(b, parts[0], length, length, length, is_inverse), operator.matmul
        )
    rows, width = parts[0].extent(0), length // height
    columns = [part.reshape([rows, height, width]).transpose([0, 2, 1]) for part in parts]
    columns = _multiply(
        columns, _roots(b, parts[0], height, height, height, is_inverse), operator.matmul
    )
    turned = _multiply(
        columns, _roots(b, parts[0], width, height, length, is_inverse), operator.mul
    )
    lines = [part.transpose([0, 2, 1]).reshape([rows * height, width]) for part in turned]
    return [
        part.reshape([rows, height, width]).transpose([0, 2, 1]).reshape([rows, length])
        for part in _by_factors(b, lines, width, is_inverse)
    ]


def _roots(
    b: Builder, like: Tensor, rows: Extent, columns: Extent, length: Extent, is_inverse: bool
) -> _Complex:
    """Return the roots of unity for each product of a row's number and a column's."""
    # Reducing the integer products first keeps the angles, and so the errors, small.
    turns = (b.arange(rows).unsqueeze(1) * b.arange(columns)).apply("Mod", length)
    angles = turns.cast(T.FLOAT) * (2 * math.pi / b.as_tensor(length).cast(T.FLOAT))
    cosines, sines = (
        angles.apply(function).vouched().cast(like.dtype) for function in ("Cos", "Sin")
    )
    return [cosines, sines if is_inverse else -sines]


def _multiply(x: _Complex, y: _Complex, times: Callable[[Tensor, Tensor], Tensor]) -> _Complex:
    real, imaginary = times(x[0], y[0]), times(x[0], y[1])
    if len(x) == 2:
        real, imaginary = real - times(x[1], y[1]), imaginary + times(x[1], y[0])
    return [real, imaginary]


FORMS = [form(op.DFT, op.STFT, name="fourier-transform", inverse=ANY, onesided=ANY)]
RULES = [dft_as_matmuls, stft_as_matmuls]
