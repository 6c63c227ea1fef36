"""The forms that only large operands get."""

import math
import re

import numpy as np
import pytest
from onnx import TensorProto, helper
from safetensors.numpy import load_file

from models import operators, parse
from numeric import assert_form, assert_matches, evaluator_outputs, form, random_feeds
from onnx_importer import ImportOptions, import_model

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.standard_normal(shape, np.float32)


def packed(bits, zeros="", dtype="float", rows="B, L", depth=250):
    """The last block is not full."""
    blocks, kind = -(-depth // 32), np.float16 if dtype == "float16" else np.float32
    arrays = {
        "w": RNG.integers(0, 256, (300, blocks, 4 * bits), np.uint8),
        "s": (floats(300 * blocks) / 2**bits / 16).astype(kind),
        "z": RNG.integers(0, 256, 300 * blocks * bits // 8, np.uint8),
        "f": floats(300 * blocks).astype(kind),
    }
    text = f"""({dtype}[{rows}, {depth}] x) => ({dtype}[] y) {{
        y = com.microsoft.MatMulNBits<K = {depth}, N = 300, bits = {bits}, block_size = 32>
            (x, w, s{zeros})
    }}"""
    shapes = [(1, 1), (2, 3), (1, 0)] if rows == "B, L" else [(1, 1)]
    feeds = ({"x": floats(*shape, depth)} for shape in shapes)
    label = f"packed-{bits}{zeros[2:]}-{dtype}-{rows[0]}"
    tolerance = 1e-2 if dtype == "float16" else 1e-4
    return form(label, text, *feeds, constants=arrays, gone="MatMulNBits", atol=tolerance)


def blocked(kind, has_zeros=False, is_by_output=False, dtype="float", rows="B, L"):
    def nibbles(name, *shape):
        data = RNG.bytes(math.prod(shape) // 2)
        return helper.make_tensor(name, getattr(TensorProto, kind), shape, data, raw=True)

    order = -1 if is_by_output else 1
    text = f"""({dtype}[{rows}, 256] x) => ({dtype}[] y) {{
        d = DequantizeLinear<axis = {int(is_by_output)}, block_size = 32>(w, s{", z" * has_zeros})
        {"v = Transpose(d)  y = MatMul(x, v)" if is_by_output else "y = MatMul(x, d)"}
    }}"""
    scales = (floats(*(8, 300)[::order]) / 64).astype("e" if dtype == "float16" else "f")
    model = parse(text, opset=21, s=scales)
    model.graph.initializer.append(nibbles("w", *(256, 300)[::order]))
    model.graph.initializer.extend([nibbles("z", *scales.shape)] * has_zeros)
    shapes = [(1, 1), (2, 3), (1, 0)] if rows == "B, L" else [(1, 1)]
    feeds = [random_feeds(model, x=floats(*shape, 256)) for shape in shapes]
    return pytest.param(model, feeds, id=f"{kind}-{has_zeros}-{is_by_output}-{dtype}-{rows[0]}")


def experts(bits, blocks=(), has_zeros=False, rows="L"):
    arrays = {}
    for name, outputs in (("a", 512), ("b", 256)):
        scales = (3, outputs, *blocks)
        arrays[name] = RNG.integers(0, 256, (3, outputs, 32 * bits), np.uint8)
        arrays[f"s{name}"], arrays[f"c{name}"] = floats(*scales) / 2**bits / 8, floats(3, outputs)
        if has_zeros:
            arrays[f"z{name}"] = RNG.integers(0, 256, (*scales[:2], scales[2] // 2), np.uint8)
    block_size = f", block_size = {256 // blocks[0]}" if blocks else ""
    zeros = ', "", "", "", za, zb' * has_zeros
    text = f"""(float[{rows}, 256] x, float[{rows}, 3] router) => (float[] y) {{
        y = com.microsoft.QMoE<k = 2, activation_type = "swiglu", swiglu_fusion = 1,
            expert_weight_bits = {bits}{block_size}>(x, router, a, sa, ca, b, sb, cb{zeros})
    }}"""
    label = f"experts-{bits}-{blocks}-{has_zeros}-{rows}"
    feeds = routings(3)[: None if rows == "L" else 1]
    return form(label, text, *feeds, constants=arrays, gone="QMoE", atol=1e-3)


def float_experts(routed="L"):
    text = f"""(float[L, 256] x, float[{routed}, 6] router) => (float[] y) {{
        y = com.microsoft.MoE<k = 2, activation_type = "relu">(x, router, a, ca, b, cb)
    }}"""
    arrays = {name: floats(6, 256, 256) / 16 for name in "ab"}
    arrays |= {name: floats(6, 256) for name in ("ca", "cb")}
    feeds = (given for given in routings(6) if routed in ("L", len(given["x"])))
    return form(f"float-experts-{routed}", text, *feeds, constants=arrays, gone="MoE", atol=1e-3)


def routings(count):
    """One token, a few, many, and many that all choose the same experts."""
    routers = [*(floats(n, count) for n in (1, 2, 37)), np.tile(floats(count), (9, 1))]
    return [{"x": floats(len(router), 256), "router": router} for router in routers]


def decoder(label, depth=256, is_tied=False, cache="present", width=300):
    """A float product beside an attention, whose cache makes the model a decoder."""
    product = "v = Transpose(w)  y = MatMul(x, v)" if is_tied else "y = MatMul(x, w)"
    weights = floats(width, depth) if is_tied else floats(depth, width)
    text = f"""(float[B, L, {depth}] x, float[1, 2, 8] t, float[2, 1, 2, 3, 4] past)
        => (float[] y, float[] {cache}) {{
        {product}
        attended, present = com.microsoft.Attention<num_heads = 2>(t, qkv, bias, "", past)
    }}"""
    arrays = {"w": weights / 16, "qkv": floats(8, 24) / 4, "bias": floats(24)}
    feeds = ({"x": floats(*rows, depth)} for rows in [(1, 1), (2, 3), (1, 0)])
    return form(label, text, *feeds, constants=arrays, atol=1e-4)


def uneven(left, right, *batches):
    text = f"(float[{left}] x, float[{right}] w) => (float[] y) {{ y = MatMul(x, w) }}"
    feeds = (
        {k: floats(*map(int, v.replace("B", n).split(","))) for k, v in (("x", left), ("w", right))}
        for n in batches or ["1"]
    )
    return form(f"uneven-{left}-by-{right}", text, *feeds, atol=1e-4)


def fourier(length, parts, attributes="", given=None, rows="B"):
    text = f"""(float[{rows}, {"N" if given else length}, {parts}] x) => (float[] y) {{
        y = DFT<{attributes or "inverse = 0"}>(x, n)
    }}"""
    feeds = ({"x": floats(2, size, parts)} for size in given or [length])
    label = f"fourier-{length}-{parts}-{attributes}"
    settings = {"reference": evaluator_outputs, "atol": 1e-5 * length**0.5}
    return form(label, text, *feeds, opset=20, constants={"n": np.int64(length)}, **settings)


def looping(trips, *counts, width=2):
    given = ", int64 n" if counts else ""
    text = f"""(float[{width}] x{given}) => (float[] last, float[] a, int64[] b) {{
        last, a, b = Loop(n, "", x) <body = body (int64 i, bool c, float[{width}] s)
            => (bool d, float[{width}] t, float[{width}] row, int64 number) {{
            d = Identity(c)  t = Add(s, x)  row = Neg(t)  number = Mul(i, i)
        }}>
    }}"""
    constants = {} if counts else {"n": np.int64(trips)}
    return form(f"loop-{trips}", text, *({"n": n} for n in counts), constants=constants, atol=1e-3)


def following_links():
    """One step too many would read outside both tables."""
    text = """(int64[N] links, float[N] values) => (int64[] last, float[] seen) {
        n = Size(links)
        last, seen = Loop(n, "", first) <body = body (int64 i, bool c, int64 at)
            => (bool d, int64 next, float value) {
            d = Identity(c)  next = Gather(links, at)  value = Gather(values, i)
        }>
    }"""
    feeds = ({"links": np.r_[1:n, 10**12], "values": floats(n)} for n in (1, 5, 8, 70))
    return form("loop-of-links", text, *feeds, constants={"first": np.int64(0)})


def growing(*counts):
    text = """(float[2] x, int64 n) => (float[] a, float[] b) {
        a, b = Loop(n, "", x, x) <body = body (int64 i, bool c, float[] s, float[] t)
            => (bool d, float[] u, float[] v) {
            d = Identity(c)  u = Concat<axis = 0>(s, x)  w = Neg(t)  v = Concat<axis = 0>(x, x, w)
        }>
    }"""
    return form("growing-states", text, *({"n": n} for n in counts))


def both_ways(hidden, *steps):
    """Its chunks are copied by kernels that the two directions share."""
    state = f"float[2, 1, {hidden}]"
    text = f"""(float[T, 1, 8] x, {state} h, {state} c) => (float[] y) {{
        y = LSTM<direction = "bidirectional", hidden_size = {hidden}>(x, w, r, b, "", h, c)
    }}"""
    shapes = {"w": (2, 4 * hidden, 8), "r": (2, 4 * hidden, hidden), "b": (2, 8 * hidden)}
    constants = {name: floats(*shape) / 8 for name, shape in shapes.items()}
    feeds = ({"x": floats(count, 1, 8)} for count in steps)
    return form(f"lstm-{hidden}", text, *feeds, constants=constants, atol=1e-4)


FORMS = [
    packed(4),
    packed(4, ", z"),
    packed(4, ", f", depth=256),
    packed(4, ", z", "float16"),
    packed(4, rows="1, 1"),
    packed(2, ", z"),
    packed(8, ", z"),
    experts(4, [8]),
    experts(4, [8], has_zeros=True),
    experts(4, rows="1"),
    experts(8),
    float_experts(),
    float_experts(routed=9),
    decoder("one-row"),
    decoder("one-row-without-bands", 250),
    decoder("one-row-in-tall-bands", 240),
    decoder("one-row-in-bands-twice", 128, width=65 * 1024),
    decoder("one-row-tied", is_tied=True),
    uneven("1, 197, 96", "96, 64"),
    uneven("2, 97, 96", "96, 101"),
    uneven("B, 64, 96", "96, 257", "1", "3", "0"),
    uneven("B, 4, 197, 32", "B, 1, 32, 197", "1", "2"),
    uneven("197, 96", "3, 96, 64"),
    fourier(1024, 1, "onesided = 1"),
    fourier(600, 2, "inverse = 1", given=[500, 700]),
    fourier(2 * 521, 2, rows="2"),
    fourier(128 * 1024, 2),
    looping("any", 1, 7, 8, 9, 64, 65, 512, 513, 1100),
    looping("wide", 1, 15, 16, 17, 256, 257, 700, width=2100),
    following_links(),
    looping(300),
    growing(1, 14, 100),
    both_ways(37, 5, 70, 131),
]


@pytest.mark.parametrize("case", FORMS)
@pytest.mark.sampled(4)
def test_numbers(case):
    assert_form(case)


def test_a_product_with_a_branch_may_be_an_output_and_an_operand():
    text = """(float[1, L, 384] x) => (float[] y, float[] p) {
        p = com.microsoft.MatMulNBits<K = 384, N = 256, bits = 4, block_size = 32>(x, w, s)
        y = Relu(p)
    }"""
    model = parse(text, w=RNG.integers(0, 256, (256, 12, 16), np.uint8), s=floats(3072) / 256)
    assert_matches(model, *({"x": floats(1, rows, 384)} for rows in (1, 5)), atol=1e-4)


@pytest.mark.parametrize(("target", "branches"), [(None, True), ("iree", True), ("tosa", False)])
def test_only_iree_gets_a_branch_for_one_row(target, branches):
    text, opset, constants, *_ = packed(4).values[0]
    result = import_model(parse(text, opset, **constants), ImportOptions(target=target))
    assert any(name.endswith("If") for name in operators(result.module)) == branches


@pytest.mark.parametrize(("cache", "branches"), [("present", True), ("attended", False)])
def test_only_a_decoders_float_product_gets_a_branch(cache, branches):
    text, opset, constants, *_ = decoder("any", cache=cache).values[0]
    result = import_model(parse(text, opset, **constants))
    assert any(name.endswith("If") for name in operators(result.module)) == branches


@pytest.mark.parametrize(
    ("left", "right", "padded"),
    [
        ("1, 197, 96", "96, 101", "[200,112]"),
        ("B, 197, 96", "96, 101", "[?,197,112]"),
        ("8, 197, 96", "96, 64", None),
        ("1, 4096", "4096, 257", None),
        ("37, 8", "8, 37", None),
    ],
)
def test_only_a_large_product_without_good_tiles_is_padded(left, right, padded):
    text, *_ = uneven(left, right).values[0]
    module = import_model(parse(text)).module
    assert ("Pad" in operators(module)) == bool(padded)
    assert not padded or f"-> !torch.vtensor<{padded},f32>" in str(module)


def test_integer_sums_beyond_a_floats_precision_are_exact():
    text = """(uint8[M, 3001] a, uint8[3001, 2] b, uint8 za, uint8 zb) => (int32[] y) {
        y = MatMulInteger(a, b, za, zb)
    }"""
    model = parse(text)
    extremes = [
        random_feeds(model, a=np.full((2, 3001), a), b=np.full((3001, 2), 255), za=255 - a, zb=0)
        for a in (0, 255)
    ]
    assert_matches(model, *extremes, random_feeds(model), rtol=0, atol=0)


BLOCKED = [
    blocked("INT4"),
    blocked("UINT4", has_zeros=True),
    blocked("INT4", has_zeros=True, dtype="float16"),
    blocked("UINT4", rows="1, 1"),
    blocked("INT4", has_zeros=True, is_by_output=True),
    blocked("UINT4", is_by_output=True),
]


@pytest.mark.parametrize("externalize_params", [False, True])
@pytest.mark.parametrize(("model", "feeds"), BLOCKED)
@pytest.mark.sampled(2)
def test_blocked_weights_stay_packed(model, feeds, externalize_params):
    atol = 1e-2 if feeds[0]["x"].dtype == np.float16 else 1e-4
    result = assert_matches(model, *feeds, atol=atol, externalize_params=externalize_params)
    assert "matmul-blocked-weights" in [item.code for item in result.diagnostics]


def tied_table():
    text = """(int64[B, L] tokens) => (float[] y) {
        rows = Constant<value_ints = [300, 128]>()
        table = Reshape(w, rows)
        x = com.microsoft.GatherBlockQuantized<block_size = 32>(table, tokens, s)
        y = com.microsoft.MatMulNBits<K = 256, N = 300, bits = 4, block_size = 32>(x, w, s)
    }"""
    return parse(text, w=RNG.integers(0, 256, (300, 8, 16), np.uint8), s=floats(300, 8) / 64)


@pytest.mark.parametrize("externalize_params", [False, True])
def test_a_tied_table_is_read_as_words_only_where_that_copies_nothing(externalize_params):
    feeds = [{"tokens": np.array(tokens)} for tokens in ([[7]], [[0, 299], [5, 5]])]
    result = assert_matches(tied_table(), *feeds, atol=1e-4, externalize_params=externalize_params)
    assert ("ui16" in str(result.module)) == externalize_params


def test_a_parameter_file_has_bytes_and_not_words(tmp_path):
    text, opset, constants, *_ = packed(4).values[0]
    codes, file = constants["w"], tmp_path / "weights.safetensors"
    options = ImportOptions(externalize_params=True, num_elements_threshold=codes.size)
    result = import_model(parse(text, opset, **constants), options)
    result.save(tmp_path / "model.mlir", parameters=file)
    assert "ui16" in (tmp_path / "model.mlir").read_text()
    np.testing.assert_array_equal(load_file(file)["w"], codes, strict=True)


def test_a_module_in_memory_has_a_weight_in_two_shapes(tmp_path):
    text = """(float[1, 64, 8, 8] x, float[1, 64, H, W] z) => (float[] a, float[] b) {
        a = Conv(x, w)  b = Conv(z, w)
    }"""
    result = import_model(parse(text, w=floats(64, 64, 3, 3)))
    constants = re.findall(r"dense_resource<w\w*> : tensor<(\w+)xf32>", str(result.module))
    assert sorted(constants) == ["64x576", "64x64x3x3"]
