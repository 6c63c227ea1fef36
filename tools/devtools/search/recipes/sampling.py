"""Operators that sample images, and those on signals."""

from __future__ import annotations

from typing import Any

import numpy as np

from devtools.search.draft import FLOATS, Draft, Name, T
from devtools.search.recipes.book import recipe

_TRANSFORMS = "half_pixel asymmetric align_corners pytorch_half_pixel"


@recipe("Resize", weight=6)
def resize(d: Draft) -> list[Name]:
    mode = d.pick("nearest", "linear", "cubic" if d.opset >= 11 else "linear")
    spatial = [
        d.size(2, 6, grows=True) for _ in range(2 if mode == "cubic" else d.pick(1, 2, 2, 2, 3))
    ]
    dtype = d.dtype(among=(*FLOATS, T.UINT8, T.INT32) if mode == "nearest" else FLOATS)
    leading = [d.size(1, 2), d.size(1, 3)] if len(spatial) > 1 or mode == "nearest" else [d.size()]
    x = d.tensor([*leading, *spatial], dtype, "mild")
    scales = np.array(
        [1] * len(leading) + [d.pick(0.5, 0.75, 1, 1.5, 2, 2, 3) for _ in spatial], "f"
    )
    if d.opset < 11:
        return d.node(x, d.const(scales, T.FLOAT), mode=mode)
    transform = d.pick(*_TRANSFORMS.split(), *["half_pixel_symmetric"] * (d.opset >= 19))
    named: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transform}
    named |= {"antialias": None, "exclude_outside": None} if mode != "cubic" else {}
    if d.chance(0.6):  # as PyTorch writes it
        named |= {"antialias": None, "exclude_outside": None, "nearest_mode": "floor"}
        named |= {"cubic_coeff_a": -0.75}
        named |= {"coordinate_transformation_mode": "asymmetric"} if mode == "nearest" else {}
    named |= {"antialias": d.maybe(1, 0.3)} if mode == "linear" else {}
    nothing = d.const([], T.FLOAT) if d.opset < 13 else None
    if d.chance():
        return d.node(x, nothing, scales, keep_aspect_ratio_policy=None, **named)
    sizes = [d.between(1, 9) for _ in spatial]
    if d.opset >= 18 and d.chance(0.3):
        axes = list(range(len(leading), len(scales)))
        return d.node(x, None, None, sizes, axes=axes, **named)
    first = d.op("Slice", d.op("Shape", x), d.const([0]), d.const([len(leading)]))
    target = d.op("Concat", first, d.given(sizes), axis=0)
    return d.node(x, nothing, nothing, target, keep_aspect_ratio_policy=None, **named)


@recipe("Upsample", weight=0.5)
def upsample(d: Draft) -> list[Name]:
    d.opset = d.pick(7, 9)
    scales = np.array([1, 1, d.pick(1, 2, 3), d.pick(1.5, 2)], "f")
    x = d.tensor(d.shape(4, 4), T.FLOAT, "mild")
    return d.node(x, scales=scales, mode=d.pick("nearest", "linear"))


@recipe("GridSample", weight=2.5)
def grid_sample(d: Draft) -> list[Name]:
    count, batch, dtype = 3 if d.opset >= 20 and d.chance(0.2) else 2, d.size(1, 2), d.dtype()
    mode = d.pick("linear", "linear", "nearest", "cubic" if count == 2 else "linear")
    x = d.tensor(
        [batch, d.size(1, 2), *(d.size(2, 5) for _ in range(count))],
        dtype if dtype in FLOATS else T.FLOAT,
        "mild",
    )
    reach = d.pick(1, 1.3, 4)
    grid = d.tensor(
        [batch, *d.shape(count, count), count],
        dtype if dtype in FLOATS else T.FLOAT,
        (-reach, reach),
    )
    return d.node(x, grid, mode=f"bi{mode}" if d.opset < 20 and mode != "nearest" else mode)


@recipe("AffineGrid", weight=0.5)
def affine_grid(d: Draft) -> list[Name]:
    batch, count = d.size(1, 2), d.between(2, 3)
    theta = d.tensor([batch, count, count + 1], T.FLOAT, "mild")
    return d.node(theta, [batch.value, 1, *(d.between(2, 4) for _ in range(count))])


@recipe("RoiAlign MaxRoiPool", weight=0.5)
def regions(d: Draft) -> list[Name]:
    batch, count = d.size(1, 2), d.size(1, 3)
    x = d.tensor([batch, d.size(1, 2), d.size(6, 8), d.size(6, 8)], T.FLOAT, "mild")
    corners = d.numbers.uniform([0, 0, 3, 3], [2, 2, 6, 6], (count.value, 4))
    images = d.numbers.integers(0, batch.value, count.value)
    if d.op_type == "MaxRoiPool":
        return d.node(x, d.tensor([count, 5], T.FLOAT, np.c_[images, corners]), pooled_shape=[2, 2])
    operands = d.tensor([count, 4], T.FLOAT, corners), d.tensor([count], T.INT64, images)
    named = {"output_height": 2, "output_width": 3, "sampling_ratio": d.pick(0, 2, 2)}
    return d.node(x, *operands, mode=d.pick("avg", "avg", "max"), **named)


@recipe("BlackmanWindow HammingWindow HannWindow", weight=0.5)
def window(d: Draft) -> list[Name]:
    return d.node(
        d.given(d.between(2, 9), d.pick(T.INT32, T.INT64)), output_datatype=d.dtype("T2", FLOATS)
    )


@recipe("MelWeightMatrix", weight=0.3)
def mel_weights(d: Draft) -> list[Name]:
    sizes = (d.const(number) for number in (d.between(2, 6), d.pick(16, 32), 8000))
    return d.node(*sizes, d.const(d.pick(0, 300), T.FLOAT), d.const(3800, T.FLOAT))


@recipe("DFT")
def fourier(d: Draft) -> list[Name]:
    parts, axis = d.between(1, 2), d.pick(1, 2, -2)
    x = d.tensor([d.size(1, 2), d.size(2, 7), d.size(2, 7), parts], d.dtype(), "mild")
    named = {"inverse": d.between(0, 1)} if parts == 2 else {"onesided": d.between(0, 1)}
    return d.node(x, dft_length=d.maybe(d.between(3, 8), 0.3), axis=axis, **named)


@recipe("STFT", weight=0.7)
def short_time_fourier(d: Draft) -> list[Name]:
    length = d.between(3, 6)
    x = d.tensor([d.size(1, 2), d.size(8, 16), 1], T.FLOAT, "mild")
    window = d.weight([length], T.FLOAT) if d.chance() else None
    return d.node(x, d.between(1, 3), window, length, onesided=d.between(0, 1))
