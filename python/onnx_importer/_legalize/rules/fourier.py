"""DFT and STFT as products with a matrix of sinusoids, since IREE has no general FFT."""

from __future__ import annotations

import math

from onnx import TensorProto as T

from onnx_importer._legalize.rule import rejects
from onnx_importer._legalize.rules.elementwise import at_least_float
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Size, Value

_NO_FFT = "have no general Fourier transform"


def _sinusoids(n: Site, inputs: Size, outputs: Size, length: Size, dtype: int) -> list[Value]:
    # Reducing the integer products first keeps the angles, and so the errors, small.
    turns = (n.arange(inputs).unsqueeze(1) * n.arange(outputs)).apply("Mod", length).cast(T.FLOAT)
    angles = turns * (2 * math.pi / (n.const(0) + length).cast(T.FLOAT))
    return [angles.apply(function).cast(dtype) for function in ("Cos", "Sin")]


def _transform(n: Site, signal: Value, length: Size, bins: Size, is_inverse: bool) -> Value:
    """Transform along the last axis but one. The last holds the real and imaginary parts."""
    cosines, sines = _sinusoids(n, signal.extent(-2), bins, length, signal.dtype)
    sines = sines if is_inverse else -sines
    first = signal.take(0, -1)
    real, imaginary = first @ cosines, first @ sines
    if signal.size(-1) == 2:
        second = signal.take(1, -1)
        real, imaginary = real - second @ sines, imaginary + second @ cosines
    return n.concat([real.unsqueeze(-1), imaginary.unsqueeze(-1)], real.rank)


def _length(value: Value) -> Size:
    return value.reshape([]).cast(T.INT64) if value.known is None else value.ints()[0]


@rejects("DFT", _NO_FFT)
def _dft(n: Site) -> Value:
    n.require_opset(20)
    x, given_length, given_axis = n.operands(3)
    axis = (given_axis.ints()[0] if given_axis else -2) % x.rank
    is_inverse, is_onesided = bool(n.attr("inverse", 0)), n.attr("onesided", 0)
    signal = at_least_float(x).move_axis(axis, -2)
    makes_real = is_inverse and is_onesided
    length = (x.extent(axis) - 1) * 2 if makes_real else x.extent(axis)
    if given_length:
        length = _length(given_length)
        signal = signal.slice(-2, 0, length // 2 + 1 if makes_real else length)
    if makes_real:
        # Each bin stands for its mirror image too, unless it is its own.
        is_own = (n.arange(signal.extent(-2)) * 2).apply("Mod", length).equals(0)
        signal *= is_own.where(signal.like(1), 2).unsqueeze(1)
    bins = length // 2 + 1 if is_onesided and not is_inverse else length
    result = _transform(n, signal, length, bins, is_inverse)
    if is_inverse:
        result /= (n.const(0) + length).cast(result.dtype)
    return (result.slice(-1, 0, 1) if makes_real else result).move_axis(-2, axis).cast(x.dtype)


@rejects("STFT", _NO_FFT)
def _stft(n: Site) -> Value:
    x, given_step, window, given_length = n.operands(4)
    signal = at_least_float(x if x.rank == 3 else x.unsqueeze(2))
    length, step = window.extent(0) if window else _length(given_length), _length(given_step)
    frames = n.y.shape[1]
    count = frames if isinstance(frames, int) else (signal.extent(1) - length) // step + 1
    framed = signal.take((n.arange(count) * step).unsqueeze(1) + n.arange(length), 1)
    if window:
        framed *= window.cast(framed.dtype).unsqueeze(1)
    bins = length // 2 + 1 if n.attr("onesided", 1) else length
    return _transform(n, framed, length, bins, is_inverse=False).cast(x.dtype)
