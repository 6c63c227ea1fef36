import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from models import floats, messages, operators, parse, text_of
from numeric import assert_matches, onnxruntime_outputs, random_feeds
from onnx_importer import ImportOptions, OnnxImportError, import_model

HEADS = """(float[batch, length, 12] x, float[batch, 1, 1, 1] gain) => (float[] y) {
    shape = Shape(x)
    leading = Slice(shape, zero, two)
    target = Concat<axis = 0>(leading, rest)
    heads = Reshape(x, target)
    y = Mul(heads, gain)
}"""


def heads():
    return parse(HEADS, 13, zero=[0], two=[2], rest=[3, -1])


def result_types(model, **options):
    line = re.search(r"return .* : (.*)", text_of(model, **options))[1]
    return re.findall(r"vtensor<(.*?\]|\*),", line)


def test_shape_arithmetic_with_dynamic_sizes():
    assert result_types(heads()) == ["[?,?,3,4]"]
    assert result_types(heads(), legalize=False) == ["[?,?,3,4]"]
    assert result_types(heads(), data_prop=False, legalize=False) != ["*"]


@pytest.mark.parametrize(
    "options",
    [
        {"dims": {"batch": 2, "length": 5}},
        {"input_shapes": {"x": (2, 5, 12)}},
        {"frozen_inputs": {"gain": np.ones((2, 1, 1, 1))}, "dims": {"length": 5}},
    ],
)
def test_fixed_sizes_reach_every_value(options):
    model = heads()
    model.graph.value_info.append(helper.make_tensor_value_info("heads", 1, ["a", "b", 3, "c"]))
    assert "?" not in text_of(model, **options)
    assert result_types(model, **options) == ["[2,5,3,4]"]


def test_frozen_input_is_a_constant():
    model = parse("(float[2, 6] x, int64[2] s) => (float[] y) { y = Reshape(x, s) }")
    feeds = {"x": floats(2, 6)}
    frozen = {"s": np.int32([3, 4])}
    assert_matches(
        model, feeds, frozen_inputs=frozen, reference=lambda *_: [feeds["x"].reshape(3, 4)]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dims": {"bach": 1}}, "no named input dimension 'bach'\nThe model has 'batch', 'length'"),
        ({"input_shapes": {"z": (1,)}}, "no input 'z'\nThe model has 'x', 'gain'"),
        (
            {"input_shapes": {"x": (1, 2, 3)}},
            r"does not fit input 'x', which is float\[batch,length,12\]",
        ),
        ({"input_shapes": {"x": (1, 2, 12)}, "dims": {"batch": 4}}, "does not fit"),
        ({"frozen_inputs": {"gain": np.full((1, 1, 1, 1), 0.1)}}, "cannot hold the given float64"),
        ({"dims": {"batch": -1}}, "-1 is not a size"),
    ],
)
def test_wrong_overrides(options, message):
    with pytest.raises(OnnxImportError, match=message):
        text_of(heads(), **options)


@pytest.mark.parametrize(
    ("nodes", "declared", "expected"),
    [
        ("y = Relu(x)", "float[7, 5]", "[?,4]"),
        ("y = Relu(x)", "float[1, 4]", "[?,4]"),
        ("y = Relu(x)", "int64[N, 4]", "[?,4]"),
        ("y = Reshape(x, pairs)", "float[2, 2]", "[?,2]"),
    ],
)
def test_declared_type_loses_with_a_warning(nodes, declared, expected):
    model = parse(f"(float[N, 4] x) => ({declared} y) {{ {nodes} }}", pairs=[-1, 2])
    assert result_types(model) == [expected]
    assert "'y' is declared as" in messages(import_model(model))


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("found = NonZero(x) y = Cast<to = 1>(found)", "[2,?]"),
        (
            """y = If(c) <then_branch = a () => (float[2, 2] r) { r = Neg(x) },
                else_branch = b () => (float[] r) { r = Concat<axis = 1>(x, x) }>""",
            "[2,?]",
        ),
        (
            """y = Loop(n, "", x) <body = b (int64 i, bool go, float[2, 2] v)
                => (bool on, float[2, 4] w) { on = Identity(go) w = Concat<axis = 1>(v, x) }>""",
            "[2,?]",
        ),
    ],
)
def test_declared_size_cannot_fix_what_varies_at_run_time(nodes, expected):
    model = parse(f"(float[2, 2] x, bool c, int64 n) => (float[2, 2] y) {{ {nodes} }}")
    assert result_types(model, legalize=False) == [expected]
    assert "[2,4]" not in text_of(model, legalize=False).partition('"onnx.Loop"')[2]


def test_lower_opset_keeps_large_weights():
    model = parse(
        "(float[2, 3000] x) => (float[] y) { h = Add(x, w) y = ReduceSum(h, a) }",
        w=floats(3000),
        a=[1],
    )
    assert "opset_version = 12" in str(assert_matches(model, opset_version=12).module)


def test_declared_type_fills_what_inference_cannot_know():
    model = parse(
        "(float[2] x) => (float[] y) <float[3, 4] h> { h = custom.Op(x) y = Transpose(h) }"
    )
    assert result_types(model) == ["[4,3]"]


def test_types_pass_through_contrib_operators():
    model = parse(
        """(uint8[N, 2, 4, 4] x) => (uint8[] y) {
            a = com.microsoft.QLinearAdd(x, s, z, x, s, z, s, z)
            b = com.microsoft.QLinearGlobalAveragePool(a, s, z, s, z)
            c = com.microsoft.QLinearSigmoid(b, s, z, s, z)
            y = Flatten(c)
        }""",
        s=np.float32(1),
        z=np.uint8(0),
    )
    assert result_types(model, legalize=False) == ["[?,2]"]


def test_no_size_is_assumed_to_be_large():
    model = parse(
        """(float[N, 8] x) => (float[] y, float[] z) {
            g = com.microsoft.Gelu(x)
            y = Slice(g, zero, five)
            z = Squeeze(g)
        }""",
        zero=[0, 0],
        five=[5, 5],
    )
    assert result_types(model, legalize=False) == ["[?,5]", "*"]


def test_long_chain_in_which_each_shape_needs_the_last():
    steps = (
        f"s{i} = Shape(v{i}) t{i} = Abs(s{i}) v{i + 1} = Reshape(v{i}, t{i})" for i in range(1200)
    )
    model = parse(f"(float[2, 3] v0) => (float[] v1200) {{ {' '.join(steps)} }}")
    assert result_types(model) == ["[2,3]"]


def test_folding_has_a_size_cap():
    model = parse(
        """(float[4] x) => (float[] y) {
            huge = Range(zero, many, one)
            count = ReduceMax(huge)
            y = Tile(x, count)
        }""",
        zero=0,
        one=1,
        many=10**12,
    )
    assert "Range" in operators(text_of(model))


STEPS = st.sampled_from(
    [
        "Add({}, one)",
        "Mul({}, pair)",
        "Div({}, two)",
        "Sub({}, negative)",
        "Gather({}, swap)",
        "Slice({}, last, lowest, zero, negative)",
        "Max({}, two)",
        "Cast<to = 7>({})",
    ]
)


@given(st.lists(STEPS, max_size=4), st.sampled_from(["4, 3", "N, 3", "N, M"]))
def test_inferred_sizes_are_those_at_run_time(steps, dims):
    nodes = " ".join(f"v{i + 1} = {step.format(f'v{i}')}" for i, step in enumerate(steps))
    constants = {"one": [1], "two": [2], "pair": [1, 3], "swap": [1, 0], "zero": [0]}
    model = parse(
        f"(float[{dims}] x) => (float[] y) {{ v0 = Shape(x) "
        f"{nodes} y = ConstantOfShape(v{len(steps)}) }}",
        **constants | {"negative": [-1], "last": [5], "lowest": [-9]},
    )
    (actual,) = onnxruntime_outputs(model, random_feeds(model))
    (inferred,) = result_types(model)
    sizes = inferred.strip("[]").split(",")
    assert all(size in ("?", str(real)) for size, real in zip(sizes, actual.shape, strict=True))
    assert "N" in dims or "?" not in inferred


def test_plain_shape_arithmetic_is_folded_only_for_fixed_sizes():
    static = parse(
        HEADS.replace("batch", "2").replace("length", "5"), zero=[0], two=[2], rest=[3, -1]
    )
    assert operators(text_of(static)) == ["Shape", "Slice", "Concat", "Reshape", "Mul"]
    assert operators(text_of(heads(), dims={"batch": 2, "length": 5})) == ["Reshape", "Mul"]


def test_working_model_keeps_its_operators_and_opset():
    model = parse(
        "(float[2, 3] x) => (float[] y) { h = Gemm(x, w) y = Relu(h) }", 11, w=floats(3, 4)
    )
    assert text_of(model) == text_of(model, legalize=False)
    assert "opset_version = 11" in text_of(model)


@pytest.mark.parametrize(
    ("text", "options", "warning"),
    [
        ("y = custom.Op(x)", {}, r"no lowering for custom.Op \(1 node: 'y'\)"),
        ("y = Squeeze(x)", {"target": "tosa"}, r"unknown rank at Squeeze \(1 node: 'y'\); dims"),
        (
            "s = Cast<to = 8>(x) y = Cast<to = 1>(s)",
            {},
            r"unsupported dtype string at Cast \(1 node: 's'\)",
        ),
        ("y = Softsign(x)", {"opset_version": 17}, "too old to lower Softsign.*opset_version 22"),
        ("y = com.microsoft.Gelu(x)", {"legalize": False}, "try without legalize=False"),
        ("y = LpNormalization(x)", {"legalize": False}, "the result would be wrong"),
    ],
)
def test_forecast(text, options, warning):
    model = parse(f"(float[N, 2] x) => (float[] y) {{ {text} }}")
    assert re.search(warning, messages(import_model(model, ImportOptions(**options))))
