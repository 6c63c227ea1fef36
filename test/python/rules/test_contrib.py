"""ONNX Runtime's own operators, against ONNX Runtime."""

import numpy as np
import pytest

from models import floats, messages, parse
from numeric import assert_form, assert_outputs, form, iree_outputs, onnxruntime_outputs
from onnx_importer import import_model

RNG = np.random.default_rng(0)
SCALES = {"s": np.float32(0.02), "t": np.float32(0.05), "z": np.uint8(120), "zi": np.int8(3)}


def ms(signature, node, *feeds, keeps=False, **settings):
    """Test one node, written without its domain."""
    results, _, call = node.partition(" = ")
    text = f"{signature} {{ {results} = com.microsoft.{call} }}"
    gone = "" if keeps else call.split("<")[0].split("(")[0]
    return form(call[:70], text, *feeds, gone=gone, **settings)


def legacy(call, opset=9):
    text = f"(float[2, 2, 4, 5] x) => (float[A, B, C, D] y) {{ y = {call}(x) }}"
    return form(call, text, opset=opset, gone=call.split("<")[0])


def random_bytes(*shape):
    return RNG.integers(0, 256, shape).astype(np.uint8)


UNARY = "(float[2, 3, 8] x, float[8] b) => (float[2, 3, 8] y)"
SKIP = "(float[B, 3, 8] x, float[B, 3, 8] k, float[8] g, float[8] b) => (float[] y, float[] t)"
PACKED = "(float[2, 3, 8] x, float[8, 24] w, float[24] b, {}) => (float[] y{})"
HEADS = "(float[2, 3, 8] q, float[2, 4, 8] k, float[2, 4, 8] v{}) => (float[] y{})"

FORMS = [
    *(ms(UNARY, f"y = {call}") for call in ("Gelu(x)", "BiasGelu(x, b)", "FastGelu(x, b)")),
    ms(UNARY, "y = QuickGelu<alpha = 1.5>(x)"),
    ms("(float[2, 3] x) => (float[] y)", "y = Trilu<upper = 0>(x)", keeps=True),
    ms("(float[2, 3] x) => (float[] y)", "y = ExpandDims(x, a)", constants={"a": np.int32(-1)}),
    ms(
        "(float[1, 2, 4, 4] x, float[3, 2, 3, 3] w, float[3] b) => (float[] y)",
        'y = FusedConv<activation = "LeakyRelu", activation_params = [0.2]>(x, w, b)',
    ),
    ms(
        "(float[2, 3] x, float[4, 3] w, float[4] b) => (float[] y)",
        'y = FusedGemm<transB = 1, activation = "LeakyRelu", activation_alpha = 0.3>(x, w, b)',
    ),
    ms(
        "(float[2, 4, 3] a, float[2, 4, 5] b) => (float[] y)",
        "y = FusedMatMul<transA = 1, alpha = 0.5>(a, b)",
    ),
    ms(
        "(float[2, 3, 4] a, float[2, 5, 4] b) => (float[] y)",
        "y = FusedMatMul<transB = 1>(a, b)",
        keeps=True,
    ),
    ms(
        "(float[3, 2, 4] a, float[2, 4, 5] b) => (float[] y)",
        "y = FusedMatMul<transBatchA = 1>(a, b)",
    ),
    legacy("Affine<alpha = 2.0, beta = 0.5>"),
    legacy("Scale<scale = 2.0>"),
    legacy("ScaledTanh<alpha = 2.0, beta = 0.5>"),
    legacy("ParametricSoftplus<alpha = 2.0, beta = 0.5>"),
    legacy("ImageScaler<scale = 2.0, bias = [1.0, -1.0]>"),
    legacy("Crop<border = [1, 0, 2, 1]>"),
    legacy("MeanVarianceNormalization<across_channels = 0, normalize_variance = 1>", opset=8),
    form(
        "LayerNormalization before opset 17",
        f"{UNARY} {{ y = LayerNormalization(x, b, b) }}",
        opset=12,
    ),
    form("SimplifiedLayerNormalization", f"{UNARY} {{ y = SimplifiedLayerNormalization(x, b) }}"),
    form(
        "SimplifiedLayerNormalization over two axes",
        """(float[2, 3, 8] x, float[3, 8] g) => (float[] y) {
            y = SimplifiedLayerNormalization<axis = 1, epsilon = 0.01>(x, g)
        }""",
    ),
    ms(SKIP, 'y, "", "", t = SkipLayerNormalization<epsilon = 0.01>(x, k, g, b, g)'),
    ms(
        SKIP,
        'y, "", "", t = SkipSimplifiedLayerNormalization<epsilon = 0.01>(x, k, g, b)',
        keeps=True,
    ),
    ms(SKIP, 'y, "", "", t = SkipSimplifiedLayerNormalization(x, k, g)', keeps=True),
    ms(
        SKIP.replace(", float[] t", ""), "y = SkipSimplifiedLayerNormalization(x, k, g)", keeps=True
    ),
    ms(
        "(int32[2, 3] ids, int32[2, 3] kinds, int32[2, 3] mask, float[4] g) "
        "=> (float[] y, int32[] n)",
        "y, n = EmbedLayerNormalization(ids, kinds, words, places, segments, g, g, mask)",
        {"ids": [[1, 4, 2], [0, 3, 3]], "kinds": [[0, 0, 1]] * 2, "mask": [[1, 1, 0], [1, 1, 1]]},
        constants={
            "words": floats(5, 4),
            "places": floats(6, 4, seed=1),
            "segments": floats(2, 4, seed=2),
        },
    ),
    ms(
        PACKED.format("int32[2, 3] m", ""),
        "y = Attention<num_heads = 2>(x, w, b, m)",
        {"m": [[1, 1, 0], [1, 1, 1]]},
    ),
    ms(
        PACKED.format("int32[2] m", ""),
        "y = Attention<num_heads = 4, scale = 0.1>(x, w, b, m)",
        {"m": [2, 3]},
    ),
    ms(
        PACKED.format("float[2, 2, 2, 5, 4] past", ", float[] now"),
        'y, now = Attention<num_heads = 2, unidirectional = 1>(x, w, b, "", past)',
    ),
    ms(
        HEADS.format(", float[24] b, int32[2, 4] m, float[1, 2, 3, 4] e", ""),
        "y = MultiHeadAttention<num_heads = 2>(q, k, v, b, m, e)",
        {"m": [[1, 1, 0, 0], [1, 1, 1, 1]]},
    ),
    ms(
        HEADS.format(", float[2, 2, 5, 4] p", ", float[] keys, float[] values").replace(
            "4, 8", "3, 8"
        ),
        "y, keys, values = MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, "
        'k, v, "", "", "", p, p)',
    ),
    *(
        ms(
            "(float[1, 3, 16] x, float[6, 4] c, float[6, 4] s) => (float[] y)",
            f"y = RotaryEmbedding<interleaved = {interleaved}>(x, p, c, s)",
            constants={"p": [[4, 0, 2]]},
            keeps=True,
        )
        for interleaved in (0, 1)
    ),
    *(
        ms(
            f"""(float[2, {new}, 64] q, float[2, {new}, 32] k, float[2, {new}, 32] v,
                float[2, 2, 4, 16] past, int32[2] last, int32 total, float[9, 8] c, float[9, 8] s)
                => (float[] y, float[] keys, float[] values)""",
            f"y, keys, values = GroupQueryAttention<{attributes}, num_heads = 4, kv_num_heads = 2>"
            "(q, k, v, past, past, last, total, c, s)",
            {"last": last, "total": max(last) + 1},
        )
        for new, last, attributes in (
            (1, [4, 2], "do_rotary = 1"),
            (3, [2, 2], "local_window_size = 2, softcap = 2.0"),
        )
    ),
    *(
        ms(
            "(uint8[1, 2, 3, 4] x) => (uint8[] y)",
            f"y = {call}(x, s, z, t, z)",
            constants=SCALES,
            keeps=True,
        )
        for call in (
            "QLinearGlobalAveragePool",
            "QLinearGlobalAveragePool<channels_last = 1>",
            "QLinearAveragePool<kernel_shape = [1, 3], channels_last = 1>",
        )
    ),
    ms(
        "(uint8[2, 3, 4] a, int8[4, 5] b, float[5] c, float[5] bias) => (float[] y)",
        "y = MatMulIntegerToFloat(a, b, s, c, z, zi, bias)",
        constants=SCALES | {"zi": np.int8([3, 0, -2, 1, 5])},
    ),
    ms(
        "(float[2, 4] a, int8[4, 5] b) => (float[] y)",
        "y = DynamicQuantizeMatMul(a, b, s, zi)",
        constants=SCALES,
    ),
    ms(
        "(uint8[2, 4] a, int8[5, 4] b, int32[5] c) => (uint8[] y)",
        "y = QGemm<transB = 1>(a, s, z, b, s, zi, c, t, z)",
        constants=SCALES,
    ),
    ms(
        "(uint8[2, 4] x) => (uint8[] y)",
        "y = QLinearSoftmax<axis = -1, opset = 13>(x, s, z, step, none)",
        constants=SCALES | {"step": np.float32(1 / 256), "none": np.uint8(0)},
    ),
    ms(
        "(bool[4] c, uint8[4] a, uint8[4] b) => (uint8[] y)",
        "y = QLinearWhere(c, a, s, z, b, t, z, t, z)",
        constants=SCALES,
    ),
    ms(
        "(uint8[2, 4] a, uint8[2, 4] b) => (uint8[] y)",
        "y = QLinearAdd(a, s, z, b, t, z, t, z)",
        constants=SCALES,
        keeps=True,
    ),
    *(
        ms(
            "(float[2, 40] x) => (float[] y)",
            f"y = MatMulNBits<K = 40, N = 5, bits = {bits}, block_size = 16>(x, w, s{zeros})",
            constants={
                "w": random_bytes(5, 3, 2 * bits),
                "s": floats(15) / 2**bits,
                "z": random_bytes(5 * -(-3 * bits // 8)),
            },
        )
        for bits, zeros in ((4, ""), (4, ", z"), (8, ", z"), (2, ""))
    ),
]


def gelu(x):
    import math

    return x * 0.5 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))).astype(np.float32)


def group_norm_swish(x, g):
    groups = x.reshape(2, 4, 2, 2)
    normal = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
        groups.var((1, 3), keepdims=True) + 1e-5
    )
    y = normal.reshape(x.shape) * g + g
    return y / (1 + np.exp(-y))


# ONNX Runtime has these only for GPUs.
BY_FORMULA = [
    ms(UNARY, "y = MemcpyToHost(x)", reference=lambda _, feeds: [feeds["x"]]),
    ms(UNARY, "y = BiasAdd(x, b, x)", reference=lambda _, f: [2 * f["x"] + f["b"]]),
    ms(
        UNARY.replace("8] y", "4] y"),
        "y = BiasSplitGelu(x, b)",
        reference=lambda _, f: [(f["x"] + f["b"])[..., :4] * gelu((f["x"] + f["b"])[..., 4:])],
    ),
    ms(
        "(float[2, 2, 2, 4] x, float[4] g) => (float[] y)",
        "y = GroupNorm<groups = 2, activation = 1>(x, g, g)",
        reference=lambda _, feeds: [group_norm_swish(**feeds)],
    ),
]


@pytest.mark.parametrize("case", FORMS + BY_FORMULA)
@pytest.mark.sampled(14)
def test_numbers(case):
    assert_form(case)


@pytest.mark.parametrize(
    ("call", "advice"),
    [("com.microsoft.BeamSearch", "decoder"), ("com.microsoft.nchwc.ReorderInput", "optimi")],
)
def test_an_operator_that_is_no_computation_names_the_file_to_import(call, advice):
    warning = messages(
        import_model(parse(f"(int32[1, 4] x) => (int32[1, 4] y) {{ y = {call}(x) }}"))
    )
    assert "will not compile" in warning
    assert "import the" in warning
    assert advice in warning


def test_zero_points_beside_group_indices_are_ignored_as_in_onnxruntime():
    text = """(float[B, 32] x) => (float[] y) {
        y = com.microsoft.MatMulNBits<K = 32, N = 3, bits = 4, block_size = 16>(x, w, s, z, g)
    }"""
    arrays = {"w": random_bytes(3, 2, 8), "s": floats(6), "z": random_bytes(3)}
    model, feeds = parse(text, g=np.int32([0, 1] * 16), **arrays), {"x": floats(2, 32)}
    result = import_model(model)
    assert "zero-points-ignored" in [item.code for item in result.diagnostics]
    assert_outputs(iree_outputs(result, feeds), onnxruntime_outputs(model, feeds))
