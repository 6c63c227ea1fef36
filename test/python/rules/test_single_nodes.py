"""Single nodes whose type, attribute, size or values no lowering gets right."""

import numpy as np
import pytest

from numeric import assert_form, form

_LENGTHS = [(20, 6), (14, 10), (7, 26), (26, 22), (41, 37), (10, 46), (3, 1), (58, 38), (22, 13)]
_NEAREST = [
    f'coordinate_transformation_mode = "{place}", nearest_mode = "{rounding}"'
    for place in ("half_pixel", "asymmetric")
    for rounding in ("round_prefer_ceil", "round_prefer_floor", "floor", "ceil")
]
_RESULTS = ", ".join(f"float[?, ?, ?, ?] y{i}" for i in range(len(_NEAREST)))
_RESIZES = "\n".join(f'y{i} = Resize<{x}>(x, "", "", s)' for i, x in enumerate(_NEAREST))
_NEAR_POLES = np.float32(np.pi / 2) * np.arange(-9, 10) + 1e-5

CASES = [
    form(
        "nearest ties",
        f"(float[1, 1, 1, W] x, int64[4] s) => ({_RESULTS}) {{ {_RESIZES} }}",
        *({"x": [[[range(old)]]], "s": [1, 1, 1, new]} for old, new in _LENGTHS),
    ),
    form(
        "resize",
        """(float[1, H, W, 3] x, float[1, 1, 4, 4] small, uint8[1, 1, 1, 8] edge)
        => (float[?, ?, ?, ?] y, float[?, ?, ?, ?] same, uint8[?, ?, ?, ?] clamped)
        <int64[4] twice = {1, 2, 2, 1}, float[2] slight = {1.1, 1.2}, int64[4] six = {1, 1, 1, 6}> {
            shape = Shape(x)
            sizes = Mul(shape, twice)
            y = Resize<mode = "linear">(x, "", "", sizes)
            same = Resize<mode = "cubic", axes = [2, 3]>(small, "", slight)
            clamped = Resize<mode = "cubic", antialias = 1>(edge, "", "", six)
        }""",
        {"edge": [[[[255] * 4 + [0] * 4]]]},
        opset=18,
    ),
    form(
        "types",
        """(uint8[3] x, uint8[3] u, double[2, 3] far, float[5] places, int32[N] large)
        => (uint8[3] most, double[2, 3] normal, float[5, 4] hot, int32[1] mean)
        <int64[3, 1] i = {2, 0, 1}, double[3] s = {1, 2, 3}, float depth = {4},
         float[2] values = {0, 1}> {
            most = ScatterND<reduction = "max">(x, i, u)
            normal = LayerNormalization(far, s)
            hot = OneHot(places, depth, values)
            mean = ReduceMean(large)
        }""",
        {
            "x": [1, 200, 130],
            "u": [7, 250, 5],
            "far": 1e8 + np.arange(6).reshape(2, 3),
            "places": [2.9, -1.2, -0.5, -4.5, 4.2],
            "large": [2_000_000_000] * 3,
        },
        opset=18,
    ),
    form(
        "extremes",
        """(float16[2] h, float[N] x, float[2, 2] a, float[2] c, float[2, 2, 3, 3] tiny)
        => (float16[2] p, float[N] q, float[N] r, float[2, 2] s, float[2, 2, 3, 3] t) {
            p = Acosh(h)
            q = Sinh(x)
            r = Cosh(x)
            s = Gemm<beta = 0.0>(a, a, c)
            t = MeanVarianceNormalization(tiny)
        }""",
        {
            "h": [900, 1.5],
            "x": [89.2, -88.8, 1],
            "c": [np.inf, np.nan],
            "tiny": np.sin(np.arange(36)).reshape(2, 2, 3, 3) * 1e-5,
        },
        opset=18,
    ),
    form(
        "angles",
        "(float[N] x) => (float[N] y, float[N] z) { y = Sin(x) z = Tan(x) }",
        {"x": [-2e-7, -3e-5, 1e-6]},
        {"x": [-0.03, 0.032, 0.5]},
        {"x": _NEAR_POLES[::2]},
    ),
    form(
        "attributes",
        """(float[1, 2, 7] x, float[3, 1] column, float[4] s, float[2, 4] rows, uint8[1, 1, W] q)
        => (float[?, ?, ?] y, float[3, 1] z, float[2, 4] n, float[2, 1] mean, uint8[?, ?, ?] p)
        <int64[1] last = {1}, float scale = {0.1}, uint8 zero = {0}> {
            y = LpPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)
            z = ReduceL2(column, last)
            n, mean = LayerNormalization(rows, s)
            p = com.microsoft.QLinearAveragePool<
                kernel_shape = [2], strides = [2], auto_pad = "SAME_LOWER"
            >(q, scale, zero, scale, zero)
        }""",
        {"q": [[[12, 24, 36, 48]]]},
        opset=18,
    ),
    form(
        "old opset",
        """(float[5] x, int64[2] j, float[2] u, float[1, H, W, 3] image)
        => (float[5] y, float[?, ?, ?, ?] z) <float[4] s = {1, 2, 3, 1}> {
            y = Scatter(x, j, u)
            z = Upsample(image, s)
        }""",
        {"j": [-2, 0]},
        opset=9,
    ),
]


@pytest.mark.sampled(3)
@pytest.mark.parametrize("case", CASES)
def test_a_node_matches(case):
    assert_form(case)
