"""Rewrites with generated attributes. ONNX Runtime runs the model before and after, which is
quick enough for many examples; the other tests here take fixed forms through IREE."""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from models import floats, parse
from numeric import evaluator_outputs, legalized, onnxruntime_outputs, random_feeds

SIZES = st.integers(1, 5)
SMALL = st.integers(1, 3)
FLAGS = st.integers(0, 1)


def check(
    inputs, nodes, outputs="y", opset=21, feeds=None, reference=onnxruntime_outputs, **arrays
):
    """The results are float, and at least one node must be rewritten."""
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    model = parse(f"({inputs}) => ({results}) {{ {nodes} }}", opset, **arrays)
    rewritten, feeds = legalized(model), random_feeds(model, **feeds or {})
    assume(rewritten.graph.node != legalized(model, legalize=False).graph.node)
    for actual, expected in zip(reference(rewritten, feeds), reference(model, feeds), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4, strict=True)


def one_of(*words):
    return st.sampled_from(words)


@given(
    one_of("Softmax", "LogSoftmax", "Hardmax"),
    st.lists(SMALL, min_size=2, max_size=4),
    st.integers(-2, 1),
)
def test_softmax_upgrade(op_type, shape, axis):
    check(f"float{shape} x", f"h = {op_type}<axis = {axis}>(x) y = Softsign(h)", opset=11)


@given(
    st.integers(1, 9),
    st.integers(-2, 30),
    st.integers(1, 4),
    one_of("n", '""'),
    one_of("j", "next"),
)
def test_loops(trips, limit, stride, bound, tested):
    # ONNX Runtime cannot shape the scan output of a Loop that never runs.
    check(
        "int64 n, int64 limit, bool go, float[2] x",
        f"""k, y, z = Loop({bound}, go, zero, x) <body = b (int64 i, bool c, int64 j, float[2] v)
                => (bool d, int64 next, float[2] w, float[2] s) {{
            next = Add(j, stride)
            d = Less({tested}, limit)
            f = Cast<to = 1>(i)
            w = Add(v, f)
            s = Neg(w)
        }}>""",
        "y z",
        feeds={"n": trips, "limit": limit, "go": True},
        zero=0,
        stride=stride,
    )


@given(st.integers(-2, 1), st.integers(-2, 1), FLAGS, FLAGS, one_of("3", "N"))
def test_scans(in_axis, out_axis, backwards, prepends, size):
    check(
        f"float[3] s, float[{size}, {size}] x",
        f"""f, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [{in_axis}],
            scan_output_axes = [{out_axis}], scan_input_directions = [{backwards}],
            scan_output_directions = [{prepends}],
            body = b (float[3] v, float[3] e) => (float[3] w, float[3] o)
                {{ w = Add(v, e) o = Neg(w) }}>""",
        "f y",
    )


@given(st.integers(-2, 1), FLAGS, st.integers(-2, 1), FLAGS)
def test_sequences(split_axis, keeps, join_axis, stacks):
    assume(keeps or stacks or join_axis in (0, -1))
    check(
        "float[2, 3] x",
        f"""s = SplitToSequence<axis = {split_axis}, keepdims = {keeps}>(x)
            y = ConcatFromSequence<axis = {join_axis}, new_axis = {stacks}>(s)""",
    )


@given(SIZES, SIZES, st.integers(2, 4), st.integers(-2, 1))
def test_blocked_quantization(rows, columns, block, axis):
    blocks = [rows, columns]
    blocks[axis] = -(-blocks[axis] // block)
    attributes = f"<axis = {axis}, block_size = {block}>"
    check(
        f"float[{rows}, {columns}] x, int8{blocks} z",
        f"q = QuantizeLinear{attributes}(x, s, z) y = DequantizeLinear{attributes}(q, s, z)",
        s=np.abs(floats(*blocks)) / 50 + 0.003,
    )


@given(
    one_of("nearest", "linear", "cubic"),
    one_of(
        "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"
    ),
    one_of("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    st.lists(one_of(0.5, 0.75, 1, 1.5, 2, 2.25), min_size=2, max_size=2),
    FLAGS,
)
def test_resize(mode, transform, rounding, scales, antialias):
    check(
        "float[1, 2, 5, 4] x",
        f"""y = Resize<axes = [2, 3], mode = "{mode}",
            coordinate_transformation_mode = "{transform}",
            nearest_mode = "{rounding}",
                antialias = {antialias * (mode != "nearest")}>(x, "", s)""",
        reference=evaluator_outputs,
        s=np.float32(scales),
    )


@given(one_of("nearest", "linear", "cubic"), one_of("zeros", "border", "reflection"), FLAGS, SIZES)
def test_grid_sample(mode, padding, aligns, width):
    check(
        f"float[2, 2, 3, {width + 1}] x, float[2, 2, 3, 2] g",
        f'y = GridSample<mode = "{mode}", padding_mode = "{padding}", '
        f"align_corners = {aligns}>(x, g)",
    )


@given(SMALL, SMALL, SMALL, st.integers(0, 2), st.integers(0, 2), SMALL, one_of(1, 2))
def test_conv_transpose(kernel, stride, dilation, before, after, extra, outputs):
    check(
        f"float[1, 2, 5] x, float[2, {outputs}, {kernel}] w",
        f"""y = ConvTranspose<group = 2, strides = [{stride}], dilations = [{dilation}],
            pads = [{before}, {after}], output_padding = [{extra % stride}]>(x, w)""",
    )


@given(
    one_of("MaxPool", "AveragePool", "LpPool"),
    SMALL,
    SMALL,
    one_of("UPPER", "LOWER"),
    st.integers(3, 7),
)
def test_pools_of_dynamic_size(op_type, kernel, stride, side, size):
    assume(stride <= kernel)
    check(
        "float[1, 2, L] x",
        f"y = {op_type}<kernel_shape = [{kernel}], strides = [{stride}], "
        f'auto_pad = "SAME_{side}">(x)',
        feeds={"x": floats(1, 2, size)},
    )


@given(one_of("edge", "reflect", "wrap"), st.lists(st.integers(0, 2), min_size=4, max_size=4))
def test_pad(mode, pads):
    check("float[3, N] x", f'y = Pad<mode = "{mode}">(x, p)', p=pads)


@given(st.integers(-7, 7), st.integers(-7, 7), st.integers(-3, -1), SIZES)
def test_backward_slice(start, end, step, size):
    bounds = {"a": [start], "b": [end], "axes": [0], "c": [step]}
    check("float[N] x", "y = Slice(x, a, b, axes, c)", feeds={"x": floats(size)}, **bounds)


@given(st.integers(2, 9), FLAGS, FLAGS, one_of(1, 2))
def test_dft(length, is_inverse, is_onesided, parts):
    assume(not is_onesided or parts == 1 + is_inverse)
    nodes = f"y = DFT<inverse = {is_inverse}, onesided = {is_onesided}>(x)"
    check(f"float[2, {length}, {parts}] x", nodes, reference=evaluator_outputs)


@given(
    one_of("RNN", "GRU", "LSTM"),
    one_of("forward", "reverse", "bidirectional"),
    st.lists(st.integers(0, 3), min_size=2, max_size=2),
)
def test_recurrent_layers(op_type, direction, lengths):
    count, gates = 1 + (direction == "bidirectional"), {"RNN": 2, "GRU": 6, "LSTM": 8}[op_type]
    assume(max(lengths) == 3)
    check(
        f"float[3, 2, 3] x, float[{count}, {gates}, 3] w, float[{count}, {gates}, "
        f"2] r, float[{count}, 2, 2] h",
        f'y, last = {op_type}<hidden_size = 2, direction = "{direction}">(x, w, r, "", n, h)',
        "y last",
        n=np.int32(lengths),
    )


@given(SIZES, st.integers(0, 99))
def test_determinant(order, seed):
    matrix = np.random.default_rng(seed).integers(-1, 2, (2, order, order))
    check(f"float[2, {order}, {order}] x", "y = Det(x)", feeds={"x": matrix})


@given(SIZES, st.integers(-2, 1), FLAGS, FLAGS)
def test_cumulative_product(size, axis, is_exclusive, is_reversed):
    nodes = f"y = CumProd<exclusive = {is_exclusive}, reverse = {is_reversed}>(x, a)"
    check(f"float[{size}, 3] x", nodes, opset=26, reference=evaluator_outputs, a=axis)


@given(one_of("Log1p", "Expm1"), st.floats(-0.875, 20, width=32))
def test_series(op_type, value):
    check(
        "float[1] x",
        f"y = {op_type}(x)",
        opset=29,
        feeds={"x": [value]},
        reference=evaluator_outputs,
    )


@given(
    one_of("max", "min"), st.integers(-2, 1), st.lists(st.integers(-3, 2), min_size=4, max_size=4)
)
def test_scatter(reduction, axis, indices):
    nodes = f'y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, i, u)'
    check("float[3, 3] x, float[2, 2] u", nodes, i=np.reshape(indices, (2, 2)))


@given(st.integers(1, 70), SMALL, one_of(16, 32))
def test_n_bit_matmul(depth, width, block):
    blocks = -(-depth // block)
    check(
        f"float[2, {depth}] x, uint8[{width}, {blocks}, {block // 2}] w, "
        f"uint8[{width * -(-blocks // 2)}] z",
        f"y = com.microsoft.MatMulNBits<K = {depth}, N = {width}, bits = 4, "
        f"block_size = {block}>(x, w, s, z)",
        s=floats(width * blocks) / 16,
    )


@given(one_of(1, 2, 4), FLAGS, SIZES)
def test_attention(heads, is_causal, length):
    check(
        f"float[2, {length}, 8] x, float[8, 24] w, float[24] b",
        f"y = com.microsoft.Attention<num_heads = {heads}, unidirectional = {is_causal}>(x, w, b)",
    )
