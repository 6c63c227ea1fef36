"""The flags that a compile picks for speed, and the numbers that come of them."""

import itertools
import platform

import pytest

from models import floats, parse
from numeric import onnxruntime_outputs
from onnx_importer import ImportOptions, backend, import_model, reduce_model
from onnx_importer._backends.tuning import DATA_TILING
from onnx_importer._check.validate.comparison import compare

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only there are they tried")

LARGE = "h = MatMul(x, w)  y = Relu(h)"
SCORES = "q = MatMul(x, w)  k = Transpose<perm = [0, 2, 1]>(q)  s = MatMul(q, k)"


def model_of(body, sizes="B, S", inputs="", outputs="float[] y"):
    text = f"(float[{sizes}, 256] x{inputs}) => ({outputs}) {{ {body} }}"
    return parse(text, w=floats(256, 300) / 16, small=floats(256, 8))


def commands(prepared):
    """Return, for each compile that was tried, whether it had data tiling."""
    return [DATA_TILING in x.message.split() for x in prepared.diagnostics if x.code == "command"]


def assert_right(model, prepared, *sizes):
    for size in sizes:
        shapes = {v.name: v.type.tensor_type.shape.dim for v in model.graph.input}
        feeds = {
            name: floats(*(dim.dim_value or size for dim in dims), seed=seed)
            for seed, (name, dims) in enumerate(shapes.items())
        }
        for actual, wanted in zip(
            prepared.run(feeds), onnxruntime_outputs(model, feeds), strict=True
        ):
            assert compare(actual, wanted).matches


def test_large_products_are_tiled():
    model = model_of(f"{SCORES}  p = Softmax(s)  y = MatMul(p, q)")
    prepared = backend.prepare(model)
    assert commands(prepared) == [True]
    assert_right(model, prepared, 1, 3, 8, 21, 128)


@pytest.mark.parametrize(
    ("body", "settings"),
    [
        ("y = MatMul(x, small)", {}),
        (LARGE, {"options": ImportOptions(optimize=False)}),
        (LARGE, {"iree_flags": ["--iree-opt-level=O3"]}),
        (LARGE, {"iree_flags": [f"{DATA_TILING}=false"]}),
    ],
    ids=["small", "no-optimize", "another-level", "turned-off"],
)
def test_others_are_not(body, settings):
    assert commands(backend.prepare(model_of(body), **settings)) == [False]


@pytest.mark.parametrize("product", ["MatMul", "Gemm", 'Einsum<equation = "ij,jk->ik">'])
def test_a_row_of_dynamic_length_keeps_its_length(product):
    body = f"h = MatMul(x, w)  t = {product}(h, m)  y = Relu(t)"
    model = model_of(body, 1, ", float[300, N] m")
    prepared = backend.prepare(model)
    assert commands(prepared) == [False]
    assert_right(model, prepared, 1, 21)


@pytest.mark.parametrize(
    ("sizes", "body"),
    [
        ("B, S", "h = MatMul(x, w)  y = Softmax(h)"),
        ("B", "v = Transpose(t)  h = MatMul(x, v)  y = Relu(h)"),
        ("B", "y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, t, c)"),
    ],
    ids=["matmul", "transposed", "gemm"],
)
def test_a_perceptron_has_a_branch_for_one_sample(sizes, body):
    weights = {"w": floats(1030, 1030) / 32, "t": floats(1100, 1030) / 32, "c": floats(1100)}
    model = parse(f"(float[{sizes}, 1030] x) => (float[] y) {{ {body} }}", **weights)
    prepared = backend.prepare(model)
    assert "product-of-one-sample" in [item.code for item in prepared.diagnostics]
    assert commands(prepared) == [True]
    assert_right(model, prepared, 1, 2, 0, 17, 1)


@pytest.mark.parametrize(
    "body", ["h = MatMul(x, w)  p = Softmax(h)  y = Neg(p)", "y = Gemm(x, w, x)"]
)
def test_an_attention_or_a_bias_for_each_row_gets_no_branch(body):
    model = parse(f"(float[B, 1024] x) => (float[] y) {{ {body} }}", w=floats(1024, 1024))
    assert "product-of-one-sample" not in [item.code for item in import_model(model).diagnostics]


def test_a_module_that_cannot_be_tiled_still_compiles(work):
    masked = "t = Transpose<perm = [0, 2, 1]>(mask)  c = Greater(mask, t)  y = Where(c, s, mask)"
    model = model_of(f"{SCORES}  {masked}", "1, 5", ", float[1, 5, 5] mask")
    prepared = backend.prepare(model)
    assert commands(prepared) == [True, False]
    assert_right(model, prepared, 1)
    assert reduce_model(model, "least.onnx").files == ()


@pytest.mark.parametrize("batch", ["", "2, ", "B, "])
@pytest.mark.sampled(1)
def test_every_kind_of_size_is_right_in_tiles(batch):
    inputs, outputs, body = "", "float[] y", LARGE
    for i, (m, k, n) in enumerate(itertools.product((1, 3, "M"), (1, 13, "K"), (1, 20, "N"))):
        if batch or (m, n) != (1, "N"):
            inputs += f", float[{batch}{m}, {k}] a{i}, float[{batch}{k}, {n}] b{i}"
            outputs += f", float[] y{i}"
            body += f"  t{i} = MatMul(a{i}, b{i})  y{i} = Tanh(t{i})"
    model = model_of(body, "R", inputs, outputs)
    prepared = backend.prepare(model)
    assert commands(prepared) == [True]
    assert_right(model, prepared, 1, 3, 8, 21)
