"""Forms of standard operators that the lowerings lack or get wrong."""

import ml_dtypes
import numpy as np
import pytest

from models import floats, operators, parse
from numeric import assert_form, assert_matches, evaluator_outputs, form

SCALES = {"s": np.float32(0.02), "t": np.float32(0.5), "z": np.uint8(120), "zi": np.int8(0)}
NIBBLES = (np.arange(256) * 7 % 16 - 8).reshape(8, 32).astype(ml_dtypes.int4)


def one(inputs, call, *feeds, results="float[] y", opset=22, **settings):
    names = ", ".join(result.split()[-1] for result in results.split(", "))
    text = f"({inputs}) => ({results}) {{ {names} = {call} }}"
    return form(f"{call} of {inputs}"[:110], text, *feeds, opset=opset, **settings)


def newest(inputs, call, *feeds, **settings):
    return one(inputs, call, *feeds, opset=29, reference=evaluator_outputs, **settings)


def recurrent(op_type, attributes, operands="", x="4, 2, 3", **settings):
    gates = {"RNN": 2, "GRU": 6, "LSTM": 8}[op_type]
    both = 2 if "bidirectional" in attributes else 1
    shapes = {"w": (gates, 3), "r": (gates, 2), "b": (2 * gates,), "h": (2, 2), "p": (6,)}
    constants = {k: floats(both, *s, seed=i) for i, (k, s) in enumerate(shapes.items())}
    return one(
        f"float[{x}] x",
        f"{op_type}<hidden_size = 2{attributes}>(x, w, r, b{operands})",
        results="float[] y, float[] last",
        constants=constants | {"n": np.int32([4, 2])},
        **settings,
    )


def resize(attributes, shape="1, 2, 5, 4", scales=None, sizes=None):
    operands, constants = (
        ('"", s', {"s": np.float32(scales)}) if scales else ('"", "", s', {"s": sizes})
    )
    call = f"Resize<{attributes}>(x, {operands})"
    return pytest.param(
        *one(f"float[{shape}] x", call, constants=constants).values,
        id=f"{call} {shape} {scales or sizes}",
    )


FUNCTIONS = [
    one("float[2, 4] x, float[4] g", "RMSNormalization(x, g)", opset=23, gone="RMSNormalization"),
    one("float[N, 4] x", "Swish<alpha = 0.5>(x)", opset=24, reference=evaluator_outputs),
    one(
        "float[B, 2, L, 4] q, float[B, 1, L, 4] k, float[B, 1, L, 4] v",
        "Attention<is_causal = 1>(q, k, v)",
        opset=23,
    ),
    one(
        "float[1, 2, 3, 4] x, float[1, 3, 2] c, float[1, 3, 2] s",
        "RotaryEmbedding(x, c, s)",
        opset=23,
        gone="RotaryEmbedding",
    ),
    one("float[2] x", "Softsign(x)", expand_all_functions=True, gone="Softsign"),
    one("float[2, 2, 3] a, float[3, 4] b", "Gemm(a, b)", opset=29, reference=evaluator_outputs),
    newest("float[1, 2, 4, 4] x", 'SpaceToDepth<blocksize = 2, mode = "CRD">(x)'),
    newest("float[2, 2, 2, 2] x", "MeanVarianceNormalization<epsilon = 0.5>(x)"),
    newest("", "HammingWindow<alpha = 0.6, beta = 0.4>(n)", constants={"n": 8}),
    one(
        "float[3, 4] x, float[4] w", "SoftmaxCrossEntropyLoss(x, t, w)", constants={"t": [1, 0, 3]}
    ),
    one("float[2, 4, 2] x", "NegativeLogLikelihoodLoss(x, t)", constants={"t": [[1, 0], [3, 3]]}),
]

ELEMENTWISE = [
    newest("float[6] x", "Log1p(x)", {"x": [1e-10, -1e-5, 0.24, 0.26, -0.9, 50]}, atol=0),
    newest("float[6] x", "Expm1(x)", {"x": [1e-10, -1e-5, 0.24, -0.26, -30, 5]}, atol=0),
    newest("int8[6] x", "BitCast<to = 2>(x)", results="uint8[] y"),
    one("float[6] x", "ai.onnx.ml.Binarizer<threshold = 0.1>(x)"),
    one("float[2, 3] x", "LpNormalization(x)", {"x": [[0, 0, 0], [1, 2, -2]]}),
    one("float[2, 3] x", 'Clip(x, low, "")', constants={"low": np.float32(0)}),
    one("float[4] x", "Cast<to = 5>(x)", {"x": [-300, 2, 7.5, 0]}, results="int16[] y"),
    form(
        "saturating cast to float8 and back",
        "(float16[4] x) => (float16[] y) { small = Cast<to = 17>(x) y = Cast<to = 10>(small) }",
        {"x": [1000, -1000, 0.3, np.nan]},
        opset=21,
    ),
]

QUANTIZED = [
    one("int8[2, 3] x", "DequantizeLinear(x, s)", constants=SCALES),
    one("float[2, 3] x", "QuantizeLinear(x, s)", results="uint8[] y", constants=SCALES),
    one("int32[3] x, float[3] c", "DequantizeLinear<axis = 0>(x, c)"),
    one("int8[2, 3] x, float[3] c, int8[3] o", "DequantizeLinear<axis = -1>(x, c, o)"),
    one("uint8[2, 5] x, float[2, 3] c, uint8[2, 3] o", "DequantizeLinear<block_size = 2>(x, c, o)"),
    one(
        "float[2, 4] x",
        "QuantizeLinear<block_size = 2, output_dtype = 3>(x, c)",
        results="int8[] y",
        constants={"c": np.float32([[0.01, 0.1], [0.002, 1]])},
    ),
    one(
        "float[8, 2] c",
        "DequantizeLinear<block_size = 16>(w, c, o)",
        constants={"w": NIBBLES, "o": NIBBLES[:, :2].copy()},
        externalize_params=True,
    ),
    one(
        "uint8[2, 2, 4] a, uint8[2, 4, 3] b",
        "QLinearMatMul(a, s, z, b, s, z, t, z)",
        results="uint8[] y",
        constants=SCALES,
    ),
    one(
        "uint8[2, 4] a, int8[4, 3] b",
        "QLinearMatMul(a, s, z, b, s, zi, t, z)",
        results="uint8[] y",
        constants=SCALES,
    ),
    one(
        "uint8[1, 2, 4, 4] x, int8[3, 2, 2, 2] w, int32[3] b",
        "QLinearConv<pads = [1, 1, 1, 1]>(x, s, z, w, c, o, t, z, b)",
        results="uint8[] y",
        constants=SCALES | {"c": np.float32([0.01, 0.02, 0.03]), "o": np.int8([0, 0, 0])},
    ),
    one(
        "uint8[1, 2, 4, 4] x, uint8[3, 2, 2, 2] w",
        'ConvInteger<auto_pad = "SAME_LOWER">(x, w, z, z)',
        results="int32[] y",
        constants=SCALES,
    ),
    one(
        "uint8[2, 4] a, int8[4, 3] b, int8[3] o",
        "MatMulInteger(a, b, z, o)",
        results="int32[] y",
        constants=SCALES,
    ),
]

WINDOWS = [
    *(
        one(f"float[1, 4, {sizes}] x, float[4, 2, 3, 2] w", f"ConvTranspose<{attributes}>(x, w)")
        for sizes, attributes in (
            ("H, W", "group = 2, strides = [2, 3], output_padding = [1, 0], dilations = [1, 2]"),
            ("3, 3", 'auto_pad = "SAME_UPPER", strides = [2, 2]'),
            ("3, 3", "pads = [3, 0, 1, 1], strides = [2, 2]"),
            ("3, 3", "output_shape = [6, 5], strides = [2, 2]"),
        )
    ),
    one(
        "float[1, 1, H, 5] x, float[2, 1, 2, 3] w",
        'Conv<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)',
    ),
    one(
        "float[1, 1, H, W] x",
        'MaxPool<auto_pad = "SAME_UPPER", kernel_shape = [2, 3], strides = [2, 2]>(x)',
    ),
    one("float[1, 1, H, W] x", 'AveragePool<auto_pad = "SAME_LOWER", kernel_shape = [2, 2]>(x)'),
    one("float[1, 1, 4, 5] x", "AveragePool<kernel_shape = [2, 3], pads = [0, 2, 1, 0]>(x)"),
    one(
        "float[1, 1, 4, 5] x",
        "AveragePool<kernel_shape = [3, 2], pads = [1, 0, 0, 1], count_include_pad = 1>(x)",
    ),
    one(
        "float[1, 1, 2, 2] x",
        "AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [3, 3], "
        "ceil_mode = 1>(x)",
    ),
    one("float[1, 1, 5, 5] x", "LpPool<kernel_shape = [2, 2], dilations = [2, 1], p = 3>(x)"),
    one(
        "float[1, 2, 4, 6] x",
        "MaxPool<kernel_shape = [2, 2], strides = [2, 2], storage_order = 1>(x)",
        results="float[] y, int64[] i",
    ),
    one(
        "float[1, 1, 2] x",
        "MaxUnpool<kernel_shape = [2], strides = [2]>(x, i)",
        constants={"i": [[[1, 2]]]},
    ),
]

SAMPLING = [
    resize('mode = "nearest"', scales=[1, 1, 1.5, 0.7]),
    resize(
        'mode = "nearest", coordinate_transformation_mode = "align_corners"', sizes=[1, 2, 7, 3]
    ),
    resize('mode = "linear"', scales=[1, 1, 1.3, 0.6]),
    resize('mode = "linear"', "1, 2, L", scales=[1, 1, 0.5]),
    resize('mode = "linear"', "N, 2, H, W", scales=[1, 1, 2, 2]),
    resize('mode = "linear"', "1, 3, 3, 2", scales=[1, 2, 2, 1]),
    resize('mode = "linear", antialias = 1', sizes=[1, 2, 2, 3]),
    resize('mode = "linear", axes = [2, 3], keep_aspect_ratio_policy = "not_larger"', sizes=[9, 9]),
    resize('mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1', scales=[1, 1, 2, 2]),
    *(
        one("float[1, 2, 3, 4] x, float[1, 3, 2, 2] g", f"GridSample<{attributes}>(x, g)")
        for attributes in (
            'mode = "nearest"',
            'padding_mode = "reflection"',
            'mode = "cubic", padding_mode = "border", align_corners = 1',
        )
    ),
    one("float[1, 6, 2] x", "DFT<inverse = 1>(x, n)", constants={"n": 8}),
    one(
        "float[1, L, 1] x, float[4] w",
        "STFT(x, step, w)",
        {"x": floats(1, 11, 1)},
        constants={"step": 3},
    ),
]

INDEXING = [
    *(
        one("float[3, N, 4] x", f'Pad<mode = "{mode}">(x, p)', constants={"p": [2, 0, 1, 1, 2, -1]})
        for mode in ("edge", "reflect", "wrap")
    ),
    one(
        "float[3, 2] x, float[2, 2] u",
        'ScatterElements<reduction = "max">(x, i, u)',
        constants={"i": [[1, -1], [1, 0]]},
    ),
    newest(
        "float[3, 2] x, float[2, 2] u",
        'ScatterND<reduction = "mean">(x, i, u)',
        constants={"i": [[1], [1]]},
    ),
    newest(
        "float[2, 4, 3] x, float[2, 2, 3] u",
        'TensorScatter<mode = "circular">(x, u, i)',
        constants={"i": [3, 1]},
    ),
    newest(
        "float[2, 5] x, int64 a", "CumProd<reverse = 1, exclusive = 1>(x, a)", {"a": 0}, {"a": -1}
    ),
    one(
        "float[2, 2, 3] x, int64[1] a",
        "ReduceSum<keepdims = 0>(x, a)",
        {"a": [0]},
        {"a": [-2]},
        results="float[2,3] y",
    ),
    one("float[4, 3] x", "ReverseSequence(x, n)", constants={"n": [4, 1, 2]}),
    one("float[4, 3] x", 'Slice(x, a, b, "", c)', constants={"a": [3], "b": [0], "c": [-2]}),
    one("float[B, L, 3, 4] x", "Reshape(x, s)", constants={"s": [-1, 12]}),
    one("float[B, L] x", "Reshape(x, s)", constants={"s": [-1, 1]}),
    one("float[B, L, 4] x", "Reshape(x, s)", constants={"s": [4, -1]}),
    one("float[N, 2, L] x, float[2] g", "InstanceNormalization(x, g, g)"),
    one("float[N, 2, H, W] x", "SpaceToDepth<blocksize = 2>(x)", {"x": floats(1, 2, 4, 6)}),
    one("float[N, M, 2] x", "Squeeze(x, a)", {"x": floats(1, 3, 2)}, constants={"a": [0]}),
    one("float[H, W] x", "CenterCropPad(x, s)", constants={"s": [2, 6]}),
    *(
        one(
            f"float[{shape}] x",
            "Slice(x, a, b, axes, c)",
            constants={"a": [20, 1], "b": [-(2**63), 9], "axes": [0, 1], "c": [-2, 1]},
        )
        for shape in ("5, 3", "N, 3")
    ),
    one("float[3] a, float[2, 3, 4] b", "MatMul(a, b)"),
    one("float[2, 4, 4] x", "Det(x)", {}, {"x": [np.eye(4)[::-1], np.zeros((4, 4))]}),
    one("float a, float b", 'Einsum<equation = ",->">(a, b)'),
    newest("int8[2, 9] a, int8[9, 3] b", 'Einsum<equation = "ij,jk->i">(a, b)', results="int8[] y"),
]

RECURRENT = [
    recurrent("LSTM", ', direction = "bidirectional"', ', "", h, h'),
    recurrent("LSTM", ', direction = "bidirectional"', ", n, h, h, p"),
    recurrent("LSTM", ', direction = "reverse", clip = 0.5, input_forget = 1'),
    recurrent("LSTM", "", x="T, B, 3"),
    recurrent("GRU", ', direction = "bidirectional", linear_before_reset = 1', ', "", h'),
    recurrent("GRU", ", linear_before_reset = 1", ', "", h'),
    recurrent(
        "GRU",
        ', activations = ["HardSigmoid", "Softsign"], activation_alpha = [0.3], '
        "activation_beta = [0.4]",
        ", n",
    ),
    recurrent("RNN", ', direction = "reverse", activations = ["Relu"]', ", n"),
]


@pytest.mark.parametrize(
    "case", [*FUNCTIONS, *ELEMENTWISE, *QUANTIZED, *WINDOWS, *SAMPLING, *INDEXING, *RECURRENT]
)
@pytest.mark.sampled(24)
def test_numbers(case):
    assert_form(case)


@pytest.mark.parametrize("divisor", ["four", "minus_three", "short"])
def test_negative_sizes_are_divided_as_onnx_says(divisor):
    text = f"""(float[N] x, float[M] z) => (float[] y) {{
        n = Shape(x) m = Shape(z) a = Sub(n, ten) short = Sub(m, ten)
        q = Div(a, {divisor}) r = Mod(a, {divisor}) t = Mod<fmod = 1>(a, {divisor})
        all = Concat<axis = 0>(q, r, t) size = Add(all, ten) y = ConstantOfShape(size)
    }}"""
    model = parse(text, ten=[10], four=[4], minus_three=[-3])
    lengths = [(3, 7), (15, 7), (3, 14), (15, 14), (10, 8)]
    assert_matches(model, *({"x": floats(n), "z": floats(m)} for n, m in lengths))


def test_sizes_in_floats_become_integers():
    text = """(float[N] x) => (float[] y)
    <float three = {3}, float half = {0.5}, float more = {1.5}> {
        n = Shape(x) f = Cast<to = 1>(n)
        third = Div(f, three) up = Ceil(third) padded = Mul(up, three) a = Cast<to = 7>(padded)
        halved = Mul(f, half) down = Floor(halved) grown = Mul(down, more) b = Cast<to = 7>(grown)
        size = Concat<axis = 0>(a, b) y = ConstantOfShape(size)
    }"""
    result = assert_matches(parse(text), *({"x": floats(n)} for n in (2, 3, 7, 10)))
    assert not {"Ceil", "Floor"} & set(operators(result.module))


def test_size_that_a_conv_needs_to_be_one_stays_whole_elsewhere():
    text = """(float[N, 2, H, W] x) => (float[] y, float[] z) <int64[3] flat = {0, 3, -1}> {
        p = AveragePool<kernel_shape = [3, 2], strides = [3, 2]>(x)
        a = Conv<pads = [0, 1, 0, 1]>(p, wide) b = Sigmoid(a) c = Conv(b, point) d = Sigmoid(c)
        e = Reshape(d, flat) t = Transpose<perm = [0, 2, 1]>(e)
        mean = ReduceMean<axes = [-1]>(t) y = Sub(t, mean)
        plane = Transpose<perm = [0, 2, 1, 3]>(p) z = Conv(plane, single)
    }"""
    weights = {
        "wide": floats(3, 2, 1, 3),
        "point": floats(3, 3, 1, 1),
        "single": floats(2, 1, 1, 1),
    }
    assert_matches(parse(text, **weights), {"x": floats(2, 2, 3, 10)}, {"x": floats(1, 2, 5, 7)})


def filled_twice(inputs, second):
    return parse(f"""({inputs}) => (float[] y, float[] z) <int64[1] first = {{0}}> {{
        a = Shape(x) b = Gather(a, first) y = ConstantOfShape(b)
        other = Relu({second}) c = Shape(other) d = Gather(c, first) z = ConstantOfShape(d)
    }}""")


def test_repeated_size_arithmetic_is_done_once():
    result = assert_matches(filled_twice("float[N, 2] x", "x"), {"x": floats(5, 2)})
    assert [name for name in operators(result.module) if name != "Constant"] == [
        *("Shape", "Gather", "ConstantOfShape", "ConstantOfShape")
    ]


def test_sizes_that_only_share_a_name_are_read_apart():
    model = filled_twice("float[N, 2] x, float[N, 2] w", "w")
    assert_matches(model, {"x": floats(5, 2), "w": floats(3, 2)})
