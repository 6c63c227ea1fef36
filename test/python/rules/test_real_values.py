"""The values and sizes that real models have, and that small samples do not."""

import numpy as np
import pytest

from models import floats, operators, parse
from numeric import (
    assert_form,
    assert_matches,
    assert_outputs,
    form,
    onnxruntime_outputs,
    random_feeds,
)
from onnx_importer import import_model
from onnx_importer._backends.toolchains import iree
from onnx_importer._support.worker import Worker
from processes import has_avx2

SPREAD = np.geomspace(1, 1e7, 4001) * np.resize([1, -1], 4001)
LOUD = np.full((1, 2, 64), 33) + floats(1, 2, 64)

FORMS = [
    form(
        "angles",
        """(float[N] x, double[M] wide)
            => (float[N] sine, float[N] cosine, double[M] s, double[M] c) {
            sine = Sin(x)
            cosine = Cos(x)
            s = Sin(wide)
            c = Cos(wide)
        }""",
        {"x": SPREAD, "wide": np.geomspace(1, 1e308, 999) * np.resize([1, -1], 999)},
        {"x": [0, 1e-20, np.inf, np.nan], "wide": [0, 2.0**20, 2.0**40, np.inf, np.nan]},
        opset=22,
        rtol=0,
        atol=2e-6,
    ),
    form(
        "whole powers",
        """(float[N] x, float[N] y, float[K] root)
            => (int64[N] any, int64[K] cubed, int64[K] halves) {
            a = Pow(x, y)
            any = Cast<to = 7>(a)
            cubes = Pow(root, three)
            b = Pow(cubes, third)
            cubed = Cast<to = 7>(b)
            squares = Mul(root, root)
            c = Pow(squares, sesqui)
            halves = Cast<to = 7>(c)
        }""",
        {"x": np.arange(1, 99) ** 2, "y": [0.5] * 98, "root": np.arange(1, 99)},
        {"x": [2] * 62, "y": range(62), "root": [0]},
        {
            "x": [10, 10, -3, 0.5, 0.25, 16, 81],
            "y": [7, 10, 15, -20, -1.5, 0.75, 0.25],
            "root": [1],
        },
        constants={"three": np.float32(3), "third": np.float32(1 / 3), "sesqui": np.float32(1.5)},
    ),
    form(
        "special powers",
        "(float[N, 1] x, float[M] y) => (float[N, M] z) { z = Pow(x, y) }",
        {
            "x": [[x] for x in (0, -0.0, 1, -1, 2.5, -2.5, 1e-9, np.inf, -np.inf, np.nan)],
            "y": [0, 1, -1, 2, 3, 0.5, -0.5, 2.5, 0.3, 63.5, 65, np.inf, -np.inf, np.nan],
        },
    ),
    form(
        "float16 that overflows on the way",
        """(float16[1, 2, 64] q, float16[1, 2, 64] v, int32[1] last, int32 total,
            float16[1, 2, 64] x, float16[64] gamma)
            => (float16[?, ?, ?] grouped, float16[?, ?, ?] heads, float16[?, ?, ?] normal,
                float16[?, ?, ?] scaled) {
            grouped, keys, values = com.microsoft.GroupQueryAttention<num_heads = 1,
                kv_num_heads = 1>(q, q, v, "", "", last, total)
            heads = com.microsoft.MultiHeadAttention<num_heads = 1>(q, q, v)
            normal = com.microsoft.SkipLayerNormalization(x, x, gamma)
            scaled = com.microsoft.FusedMatMul<alpha = 0.125, transB = 1>(q, q)
        }""",
        {"q": LOUD, "last": [1], "total": 2, "x": 40_000 + 5000 * floats(1, 2, 64)},
        rtol=2e-2,
        atol=2e-2,
    ),
]


@pytest.mark.parametrize("case", FORMS)
def test_result_is_onnx_runtimes(case):
    assert_form(case)


def in_doubles(_, feeds):
    """ONNX Runtime's own sums drift too, if less."""
    x = feeds["x"].astype(float)
    mean, flat = x.mean((2, 3), keepdims=True), x.reshape(len(x), -1)
    normal = (x - mean) / np.sqrt(x.var((2, 3), keepdims=True) + 1e-5)
    powers = np.exp(flat - flat.max())
    softmax = powers / powers.sum(1, keepdims=True) * flat.shape[1]
    results = [
        mean,
        x.sum((0, 2, 3)),
        np.sqrt((x * x).sum()),
        normal,
        normal,
        softmax,
        flat @ flat.T,
    ]
    return [np.float32(result) for result in results]


@pytest.mark.parametrize("sizes", ["N, 1, H, W", "1, 1, 1021, 1031"])
def test_long_sums_do_not_drift(sizes):
    model = parse(
        f"""(float[{sizes}] x) => (float[?, ?, ?, ?] pooled, float[?] sums, float norm,
            float[?, ?, ?, ?] instance, float[?, ?, ?, ?] layer, float[?, ?] shares,
            float[?, ?] gram) {{
            pooled = GlobalAveragePool(x)
            sums = ReduceSum<keepdims = 0>(x, apart)
            norm = ReduceL2<keepdims = 0>(x)
            instance = InstanceNormalization(x, one, zero)
            layer = LayerNormalization<axis = 2>(x, one)
            flat = Flatten(x)
            softmax = Softmax(flat)
            length = Shape<start = 1>(flat)
            count = Cast<to = 1>(length)
            shares = Mul(softmax, count)
            columns = Transpose(flat)
            gram = MatMul(flat, columns)
        }}""",
        apart=[0, 2, 3],
        one=np.float32([1]),
        zero=np.float32([0]),
    )
    shapes = (
        [(1, 1, 1021, 1031), (2, 1, 1, 1 << 20), (3, 1, 2, 3)]
        if "H" in sizes
        else [(1, 1, 1021, 1031)]
    )
    feeds = [{"x": np.resize(np.float32([0.7, 0.7, 0.9]), shape)} for shape in shapes]
    assert_matches(model, *feeds, reference=in_doubles, rtol=3e-4, atol=3e-4)


def test_what_is_proved_safe_is_left_alone():
    model = parse(
        """(float[B, L, 64] x, float[B, 64, 128, 128] image, int64[N] counts)
            => (float[?, ?, ?] y, float[?, ?, ?, ?] pooled, float[?, ?, ?] cosine,
                int64[N] halves, int64[?] steps) {
            keys = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(x, keys)
            weights = Softmax(scores)
            y = MatMul(weights, x)
            pooled = GlobalAveragePool(image)
            bounded = Tanh(x)
            cosine = Cos(bounded)
            halves = Div(counts, two)
            size = Size(counts)
            steps = Range(zero, size, two)
        }""",
        two=2,
        zero=0,
    )
    assert operators(import_model(model).module) == [node.op_type for node in model.graph.node]


@pytest.mark.skipif(not has_avx2(), reason="the fault is in code for AVX2")
def test_integers_divide_at_every_length(tmp_path):
    model = parse(
        """(int64[N] a, int64[N] b, int64[3, N] rows, int32[N] c, int32[N] d,
            int64[2, 6] e, int64[6] f)
            => (int64[N] quotient, int64[N] rest, int64[3, N] spread, int32[N] narrow,
                int64[2, 6] fixed) {
            quotient = Div(a, b)
            rest = Mod(a, b)
            spread = Mod<fmod = 1>(rows, b)
            narrow = Div(c, d)
            fixed = Div(e, f)
        }"""
    )
    module, binary = tmp_path / "module.mlirbc", tmp_path / "module.vmfb"
    import_model(model).save(module)
    iree.compile_module(module, binary, flags=["--iree-llvmcpu-target-cpu=haswell"])
    worker = Worker()  # a division by zero ends the process
    try:
        for length in (1, 2, 3, 5, 6, 9, 18):
            numbers = np.arange(length) * 7 - 20
            given = {"a": numbers * 9, "b": numbers, "c": numbers * 9, "d": numbers}
            feeds = random_feeds(model, rows=[numbers * 5] * 3, f=range(1, 7), **given)
            results = worker.call(iree.run_module, binary, list(feeds.values()))
            assert_outputs(results, onnxruntime_outputs(model, feeds))
    finally:
        worker.close()
