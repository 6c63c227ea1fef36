"""Layers of real width in each setting. What has no device here is only compiled."""

import subprocess
import sys
import zlib

import numpy as np
import pytest

from devtools.bench.gpu import count_launches
from devtools.settings import SETTINGS
from devtools.support.main import source_digest
from models import floats, parse, write
from numeric import assert_outputs, iree_outputs, onnxruntime_outputs, random_feeds
from onnx_importer import (
    ImportOptions,
    OnnxImportError,
    compile_model,
    import_model,
    validate_model,
)
from onnx_importer._backends.toolchains import iree

BLOCK = """(float[{0}, {1}, 384] x, float[{0}, {1}, 384] skip, float[1, {2}, 384] places,
        float[384] scale) => (float[] sum, float[] y) {{
    placed = Add(x, places)
    first = LayerNormalization(placed, scale)
    sum = Add(first, skip)
    y = LayerNormalization(sum, scale)
}}"""


def rows(batch, length):
    return [(batch, length, 384), (batch, length, 384), (1, length, 384), (384,)]


# Each model has the shapes of its inputs, as a function of the batch and the length.
MODELS = {
    "dynamic-norms": (BLOCK.format("B", "S", "T"), rows),
    "batched-norms": (BLOCK.format("B", 128, 128), lambda b, _: rows(b, 128)),
    "static-norms": (BLOCK.format(1, 128, 128), lambda *_: rows(1, 128)),
    "masked-attention": (
        """(float[B, 4, S, S] scores, float[B, 1, 1, T] mask, float[B, 4, S, 32] values)
            => (float[] y) {
            masked = Add(scores, mask)
            weights = Softmax(masked)
            y = MatMul(weights, values)
        }""",
        lambda b, s: [(b, 4, s, s), (b, 1, 1, s), (b, 4, s, 32)],
    ),
    "greedy-choice": (
        """(float[B, 32000] logits, float[B, S] mask) => (int64[] token, int64[] count)
            <float zero = {0}, int64[1] axes = {1}> {
            token = ArgMax<axis = 1>(logits)
            is_set = Greater(mask, zero)
            ones = Cast<to = 7>(is_set)
            count = ReduceSum(ones, axes)
        }""",
        lambda b, s: [(b, 32000), (b, s)],
    ),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("setting_name", list(SETTINGS)[1:])
def test_a_layer_is_right_or_compiles(setting_name, name, work, request):
    """Without --whole, each setting takes one of the models, which rotates with the source."""
    drawn = zlib.crc32(f"{setting_name} {source_digest()}".encode()) % len(MODELS)
    if name != list(MODELS)[drawn] and not request.config.getoption("--whole"):
        return
    (text, shapes), setting = MODELS[name], SETTINGS[setting_name]
    model, options = parse(text, 17), ImportOptions(target=setting.target)
    if not setting.runs:
        compile_model(model, "model.vmfb", options, iree_flags=setting.further)
        assert (work / "model.vmfb").stat().st_size
        return
    rng, names = np.random.default_rng(0), [value.name for value in model.graph.input]
    inputs = [
        {
            x: rng.standard_normal(shape, np.float32)
            for x, shape in zip(names, shapes(*sizes), strict=True)
        }
        for sizes in ((1, 1), (1, 128), (2, 7), (3, 33), (8, 64), (1, 257))
    ]
    result = validate_model(model, options, inputs=inputs, iree_flags=setting.further)
    assert result.passed, result.message


CACHED_ATTENTION = """(float[B, L, 32] q, float[B, L, 16] k, float[B, 2, P, 8] past, int32[B] last,
        int32 total, float[X, Y, 32] skip) => (float[] y, float[] keys, float[] values) {
    a, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>
        (q, k, k, past, past, last, total)
    y = Add(a, skip)
}"""


def attention_step(batch, length, past):
    return {
        "q": floats(batch, length, 32),
        "k": floats(batch, length, 16, seed=1),
        "past": floats(batch, 2, past, 8, seed=2),
        "last": np.full(batch, past + length - 1, np.int32),
        "total": np.array(past + length, np.int32),
        "skip": floats(1, length, 32, seed=3),
    }


STEPS = [attention_step(*sizes) for sizes in ((1, 7, 0), (2, 5, 0), (3, 1, 5), (1, 1, 300))]


def test_a_cpu_copies_the_cache_and_does_not_gather_it():
    notes = import_model(parse(CACHED_ATTENTION)).diagnostics
    assert "concat-of-data-slice" not in [item.code for item in notes]


def test_the_forms_for_a_gpu_are_right_on_the_cpu(work):
    model = parse(CACHED_ATTENTION)
    import_model(model, ImportOptions(target="iree-hip")).save(module := work / "model.mlirbc")
    iree.compile_module(module, binary := work / "model.vmfb")
    for feeds in STEPS:
        results = iree.run_module(binary, list(feeds.values()))
        assert_outputs(results, onnxruntime_outputs(model, feeds))
    # Only the total length is read back.
    assert count_launches(write(model, work / "model.onnx"), "ours").waits == 1


@pytest.mark.parametrize("name", ["cache", "bytes"])
@pytest.mark.sampled(1)
def test_vulkan_takes_buffers_of_any_length(name):
    if not SETTINGS["iree-vulkan"].runs:
        pytest.skip("there is no Vulkan device")
    text = """(float[N] x) => (float[] y) <int64[3] last = {-1, -3, -2}> {
        narrow = Cast<to = 3>(x)  picked = Gather(narrow, last)  y = Cast<to = 1>(picked)
    }"""
    ramps = [{"x": np.arange(1, length + 1, dtype="f")} for length in (5, 6, 7, 8)]
    text, inputs = (CACHED_ATTENTION, STEPS) if name == "cache" else (text, ramps)
    result = validate_model(parse(text), ImportOptions(target="iree-vulkan"), inputs=inputs)
    assert result.passed, result.message


MISREAD = {
    "int16": "(int16[3, 1] x, int16[3] k) => (int16[] y) { y = Max(x, k) }",
    "bools-that-a-sum-shares": "(float[B, N, N] x) => (float[] y) { y = com.microsoft.Inverse(x) }",
    "gathered": """(uint8[3, 6] x) => (float[] y) <int64[2] last = {5, 4}> {
        wide = Cast<to = 1>(x)  y = Gather<axis = 1>(wide, last)
    }""",
    "across-a-wait": """(uint8[2, 5, 7] x) => (uint8[] y) <int64[3] last = {0, 5, 6}> {
        sum = Add(x, x)  y = Gather<axis = 2>(sum, last)
    }""",
    "pooled": "(uint8[3, 2, 5, 7] x) => (uint8[] y) { y = MaxPool<kernel_shape = [2, 2]>(x) }",
    "arg-max-of-columns": "(float[37, 3] x) => (int64[] y) { y = ArgMax(x) }",
    "arg-max": "(uint8[A, 2, B, C] x) => (int64[] y) { y = ArgMax<axis = 2>(x) }",
}


@pytest.mark.parametrize("name", MISREAD)
@pytest.mark.sampled(1)
def test_vulkan_is_right_for_narrow_elements_and_columns(name):
    if not SETTINGS["iree-vulkan"].runs:
        pytest.skip("there is no Vulkan device")
    model = parse(MISREAD[name])
    options = ImportOptions(target="iree-vulkan")
    result = validate_model(model, options, inputs=[random_feeds(model)])
    assert result.passed, result.message


def test_vulkan_refuses_bfloat16_whose_constants_it_misreads():
    text = "(bfloat16[N, 2] x) => (bfloat16[] y) <bfloat16[2] k = {16016, 16236}> { y = Add(x, k) }"
    with pytest.raises(OnnxImportError, match="vulkan-other-floats"):
        import_model(parse(text), ImportOptions(target="iree-vulkan"))


def test_vulkan_gives_each_call_its_own_sizes(work):
    if not SETTINGS["iree-vulkan"].runs:
        pytest.skip("there is no Vulkan device")
    text = (
        "(int32[N, 2] x, int64[2] lengths) => (int32[] y, int32[] z) { y, z = Split(x, lengths) }"
    )
    compile_model(parse(text, 17), "model.vmfb", ImportOptions(target="iree-vulkan"))
    script = """if True:
        import numpy as np
        from onnx_importer import backend
        model, x = backend.load("model.vmfb"), np.arange(10, dtype=np.int32).reshape(5, 2)
        print([model.run([x, np.array([n, 5 - n])])[1][0, 0].item() for n in (2, 1, 4)])
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[4, 2, 8]\n"


def test_vulkan_carries_int64_beside_floats_and_divides_sizes_from_int32():
    if not SETTINGS["iree-vulkan"].runs:
        pytest.skip("there is no Vulkan device")
    text = """(float[N, 6] x, int64[N] k, int64 n) => (float[] a, int64[] b, float[] flat) {
        a, b = Loop(n, "", x, k) <body = body (int64 i, bool c, float[] s, int64[] t)
            => (bool d, float[] u, int64[] v) { d = Identity(c)  u = Tanh(s)  v = Sub(t, i) }>
        sizes = Shape(x)  narrow = Cast<to = 6>(sizes)  count = ReduceProd(narrow)
        shape = Cast<to = 7>(count)  flat = Reshape(x, shape)
    }"""
    numbers = np.int64([0, -1, 2**22, -(2**44) - 1, 2**52 + 12345, 2**63 - 1, 9 - 2**63])
    inputs = [{"x": floats(7, 6), "k": numbers, "n": np.array(n)} for n in (0, 3)]
    result = validate_model(parse(text, 17), ImportOptions(target="iree-vulkan"), inputs=inputs)
    assert result.passed, result.message


@pytest.mark.parametrize("target", ["iree-cuda", "iree-hip", "iree-vulkan"])
@pytest.mark.sampled(1)
def test_a_gpu_keeps_a_grouped_conv_with_a_dynamic_batch(target, work):
    text = "(float[B, 32, 28, 28] x) => (float[] y) { y = Conv<group = 4, strides = [2, 2]>(x, w) }"
    model, options = parse(text, w=floats(64, 8, 3, 3)), ImportOptions(target=target)
    result = import_model(model, options)
    assert "conv-by-patches" not in [item.code for item in result.diagnostics]
    compile_model(model, "model.vmfb", options)
    feeds = {"x": floats(3, 32, 28, 28)}
    assert_outputs(iree_outputs(result, feeds), onnxruntime_outputs(model, feeds))


def test_a_softmax_of_static_rows_with_a_transposed_mask_is_right_at_o3():
    text = """(float[B, N, 4, 128, 384] x, int64[B, 1, N, 128, 384] mask, float[4, 128, 384] bias)
        => (float[] y) <int64 zero = {0}, float kept = {0}, float lost = {-1e10}> {
        is_kept = Greater(mask, zero)  terms = Where(is_kept, kept, lost)
        moved = Transpose<perm = [0, 2, 1, 3, 4]>(terms)
        biased = Add(bias, moved)  scores = Add(x, biased)  y = Softmax(scores)
    }"""
    result = validate_model(parse(text), iree_flags=SETTINGS["O3"].further)
    assert result.passed, result.message


@pytest.mark.parametrize("width", [4, 384, 5000])
@pytest.mark.parametrize("order", ["0, 2, 1, 3", "0, 1, 3, 2"])
@pytest.mark.sampled(1)
def test_a_softmax_of_static_rows_takes_in_a_transpose_at_o3(order, width):
    text = f"""(float[B, S, 12, {width}] x) => (float[] y) {{
        moved = Transpose<perm = [{order}]>(x)  y = Softmax(moved)
    }}"""
    result = validate_model(parse(text), iree_flags=SETTINGS["O3"].further)
    assert result.passed, result.message
    assert "softmax-apart" not in [item.code for item in result.diagnostics]


def test_a_gpu_moves_an_attentions_heads_inside_its_products(work):
    text = """(float[B, S, 12, 32] x, float[B, S, 12, 32] z) => (float[] y) {
        h = Add(x, z)
        q = Transpose<perm = [0, 2, 1, 3]>(h)  k = Transpose<perm = [0, 2, 3, 1]>(h)
        scores = MatMul(q, k)  weights = Softmax(scores)  mixed = MatMul(weights, q)
        y = Transpose<perm = [0, 2, 1, 3]>(mixed)
    }"""
    model = parse(text)
    result = import_model(model, ImportOptions(target="iree-hip"))
    assert "onnx.MatMul" not in str(result.module)
    assert count_launches(write(model, work / "model.onnx"), "ours").dispatches == 4
    for sizes in ((1, 1), (2, 7), (3, 130)):
        feeds = {name: floats(*sizes, 12, 32, seed=i) / 4 for i, name in enumerate("xz")}
        assert_outputs(iree_outputs(result, feeds), onnxruntime_outputs(model, feeds))


COLUMNS = [
    "y = Softmax<axis = 1>(x)",
    "y = LogSoftmax<axis = 2>(x)",
    "y = LpNormalization<axis = 1>(x)",
    "y = MeanVarianceNormalization<axes = [2]>(x)",
    "y, m, v = BatchNormalization<training_mode = 1>(x, p, q, r, s)",
    *(f"r = Reduce{kind}<axes = [1]>(x)  y = Sub(x, r)" for kind in ("L2", "LogSumExp", "Prod")),
    "r = ReduceSum<keepdims = 0>(x, one)  s = Tanh(r)  y = Transpose(s)",
    "r = ReduceMax<axes = [3], keepdims = 0>(x)  s = Sigmoid(r)  y = Transpose(s)",
    'r = Einsum<equation = "abcd->acd">(x)  u = Unsqueeze(r, one)  y = Sub(x, u)',
]


@pytest.mark.parametrize("sizes", ["B, 4, 4, N", "2, 4, 4, 35"])
@pytest.mark.parametrize("body", COLUMNS)
@pytest.mark.sampled(2)
def test_vulkan_normalizes_along_any_axis(body, sizes):
    if not SETTINGS["iree-vulkan"].runs:
        pytest.skip("there is no Vulkan device")
    text = f"(float[{sizes}] x) => (float[] y) {{ {body} }}"
    vectors = {name: np.float32([1, 2, 3, 4]) for name in "pqrs" if "Batch" in body}
    model = parse(text, 17, one=np.int64([1]), **vectors)
    inputs = [{"x": floats(2, 4, 4, 35)}]
    result = validate_model(model, ImportOptions(target="iree-vulkan"), inputs=inputs)
    assert result.passed, result.message


def test_an_attention_stays_whole_behind_the_reshapes_that_keep_it_apart():
    text = """(float[B, 4, S, T] x, float[B, 1, S, T] mask, float[B, 4, T, 8] v) => (float[] y) {
        masked = Add(x, mask)  p = Softmax(masked)  q = Cast<to = 1>(p)  r = Cast<to = 1>(q)
        y = MatMul(r, v)
    }"""
    codes = {item.code for item in import_model(parse(text)).diagnostics}
    assert "softmax-apart" in codes
    assert not codes & {"matmul-in-blocks", "softmax-by-reductions"}
