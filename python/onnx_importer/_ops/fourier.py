"""DFT and STFT, as products with a matrix of sinusoids."""

from __future__ import annotations

import math

from onnx import TensorProto as T

from onnx_importer._builder import Builder, Extent, Tensor
from onnx_importer._ops.decomposition import decomposition


@decomposition("DFT", since=20)
def dft(
    b: Builder,
    x: Tensor,
    dft_length: Tensor | None,
    axis: Tensor | None,
    *,
    inverse: int,
    onesided: int,
) -> Tensor:
    along = x.axis(-2 if axis is None else axis.as_int())
    signal = x.widened().move_axis(along, -2)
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


@decomposition("STFT")
def stft(
    b: Builder,
    signal: Tensor,  # [batch, samples, parts], or without the last axis if it is real
    frame_step: Tensor,
    window: Tensor | None,
    frame_length: Tensor | None,
    *,
    onesided: int,
) -> Tensor:
    x = (signal if signal.rank == 3 else signal.unsqueeze(2)).widened()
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
    # Reducing the integer products first keeps the angles, and so the errors, small.
    turns = (b.arange(signal.extent(-2)).unsqueeze(1) * b.arange(bins)).apply("Mod", length)
    angles = turns.cast(T.FLOAT) * (2 * math.pi / b.as_tensor(length).cast(T.FLOAT))
    cosines, sines = (angles.apply(function).cast(signal.dtype) for function in ("Cos", "Sin"))
    sines = sines if is_inverse else -sines
    first = signal.take(0, -1)
    real, imaginary = first @ cosines, first @ sines
    if signal.size(-1) == 2:
        second = signal.take(1, -1)
        real, imaginary = real - second @ sines, imaginary + second @ cosines
    return b.concat([real.unsqueeze(-1), imaginary.unsqueeze(-1)], real.rank)
