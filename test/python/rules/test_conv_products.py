"""Convolutions that are large enough to become matrix products."""

import numpy as np
import pytest
from safetensors import safe_open

from models import floats, operators, parse
from numeric import assert_matches, random_feeds
from onnx_importer import ImportOptions, import_model

# The data's sizes but the batch, the kernel, and the attributes.
GEOMETRIES = [
    ((32, 14, 13), (3, 3), "pads = [1, 1, 1, 1]"),
    ((64, 15, 17), (1, 1), "group = 1"),
    ((64, 15, 17), (1, 1), "pads = [0, 2, 1, 0]"),
    ((128, 27, 28), (1, 1), "strides = [2, 2]"),
    ((16, 31, 29), (2, 5), "strides = [2, 1], dilations = [3, 2], pads = [4, 0, 1, 3]"),
    ((32, 20, 21), (4, 4), 'strides = [2, 3], auto_pad = "SAME_LOWER"'),
    ((32, 20, 21), (4, 2), 'auto_pad = "SAME_UPPER"'),
    ((3, 96, 100), (16, 16), 'strides = [16, 16], auto_pad = "VALID"'),
    ((2, 131, 131), (3, 3), "pads = [1, 1, 1, 1]"),
    ((40, 301), (5,), "strides = [2], pads = [2, 2]"),
    ((8, 7, 8, 9), (3, 2, 3), "strides = [1, 2, 1], pads = [1, 0, 1, 1, 1, 0]"),
]


def convolutions(geometries, batch="B"):
    inputs, nodes, constants = [], [], {}
    for i, (sizes, kernel, attributes) in enumerate(geometries):
        inputs.append(f"float[{batch}, {', '.join(map(str, sizes))}] x{i}")
        nodes.append(f"y{i} = Conv<{attributes}>(x{i}, w{i}{f', b{i}' * (i % 2)})")
        constants[f"w{i}"] = floats(70, sizes[0], *kernel) / 16
        constants |= {f"b{i}": floats(70)} if i % 2 else {}
    outputs = ", ".join(f"float[] y{i}" for i in range(len(nodes)))
    return parse(f"({', '.join(inputs)}) => ({outputs}) {{ {' '.join(nodes)} }}", **constants)


def batch_of(count, geometries):
    return {f"x{i}": floats(count, *sizes, seed=1) for i, (sizes, *_) in enumerate(geometries)}


def has_conv(result):
    return any(name.endswith("Conv") for name in operators(result.module))


@pytest.mark.parametrize(
    ("batch", "counts", "externalize_params"),
    [("B", [1, 3, 0], False), ("B", [2], True), (1, [1], False), (2, [2], True)],
)
@pytest.mark.sampled(1)
def test_numbers(batch, counts, externalize_params):
    feeds = (batch_of(count, GEOMETRIES) for count in counts)
    model = convolutions(GEOMETRIES, batch)
    assert not has_conv(assert_matches(model, *feeds, externalize_params=externalize_params))


def test_shared_operands_and_an_infinity_that_must_not_reach_the_padding():
    text = """(float[B, 32, 14, 14] x, float[32] given) => (float[] y, float[] z, float[] n) {
        v = Identity(w)  c = Identity(b)
        y = Conv<pads = [1, 1, 1, 1]>(x, v, c)
        z = Conv<pads = [2, 2, 2, 2]>(x, w, given)
        t = Mul(w, column)  n = ReduceSum<keepdims = 0>(t)
    }"""
    weights = np.abs(floats(32, 32, 3, 3)) / 16
    model = parse(text, w=weights, b=floats(32), column=floats(32, 1, 1))
    x = floats(2, 32, 14, 14, seed=1)
    x[0, 0, -1, -1] = np.inf
    assert not has_conv(assert_matches(model, random_feeds(model, x=x), atol=1e-3))


def test_a_large_weight_in_two_shapes_is_written_once(work):
    text = """(float[B, 512, 3, 3] x, float[B, 512, H, W] other) => (float[] y, float[] z) {
        y = Conv(x, w)  z = Conv(other, w)
    }"""
    model = parse(text, w=floats(512, 512, 1, 1) / 16)
    assert_matches(model).save("model.mlirbc")
    assert 1 << 20 < (work / "model.mlirbc").stat().st_size < 2 << 20


def test_a_parameter_keeps_its_key_and_shape(work):
    result = import_model(convolutions(GEOMETRIES[:1]), ImportOptions(externalize_params=True))
    result.save("model.mlir", parameters="model.safetensors")
    with safe_open("model.safetensors", "np") as file:
        assert {key: file.get_tensor(key).shape for key in file.offset_keys()} == {
            "w0": (70, 32, 3, 3)
        }


@pytest.mark.parametrize(
    "geometry",
    [
        ((32, "H", "W"), (3, 3), "group = 1"),
        ((4, 8, 8), (3, 3), "group = 1"),
        ((64, 301, 301), (3, 3), "group = 1"),
        ((8, 130, 130), (3, 3), "group = 1"),
    ],
    ids=["dynamic-plane", "little-work", "too-much-memory", "no-gain"],
)
def test_others_stay(geometry):
    result = import_model(convolutions([geometry]))
    assert has_conv(result)
    assert [item for item in result.diagnostics if item.severity == "warning"] == []


def test_the_module_grows_with_the_sides_of_a_plane_and_not_its_area(work):
    geometries = [((16, side, side), (3, 3), "pads = [1, 1, 1, 1]") for side in range(141, 161, 2)]
    result = import_model(convolutions(geometries), ImportOptions(externalize_params=True))
    result.save("model.mlirbc", parameters="model.irpa")
    assert not has_conv(result)
    assert (work / "model.mlirbc").stat().st_size < 100_000
