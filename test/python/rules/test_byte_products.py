"""Large products of bytes, with and without data tiling."""

import itertools
import platform

import numpy as np
import pytest

from models import floats, parse
from numeric import assert_matches
from onnx_importer import backend, import_model
from onnx_importer._backends.tuning import DATA_TILING

RNG = np.random.default_rng(0)
DEPTH, WIDTH = 301, 250
SIZES = [(1, 1), (2, 7), (1, 128), (1, 0)]


def codes(dtype, *shape):
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def rules(result):
    return {item.code for item in result.diagnostics}


def test_every_sign_and_zero_point_is_exact_in_tiles():
    constants = {f"w{kind}": codes(kind, DEPTH, WIDTH) for kind in ("int8", "uint8")}
    cases, body = [], ""
    for i, (a, w) in enumerate(itertools.product(("int8", "uint8"), repeat=2)):
        constants |= {f"p{i}": codes(a), f"q{i}": codes(w, *[WIDTH] * (i % 2))}
        for zeros in ("", f", p{i}, q{i}"):
            body += f"y{len(cases)} = MatMulInteger(x{a}, w{w}{zeros})\n"
            cases.append((a, w, *([constants[f"{x}{i}"] for x in "pq"] if zeros else [0, 0])))
    outputs = ", ".join(f"int32[] y{i}" for i in range(len(cases)))
    inputs = f"int8[B, S, {DEPTH}] xint8, uint8[B, S, {DEPTH}] xuint8"
    prepared = backend.prepare(parse(f"({inputs}) => ({outputs}) {{ {body} }}", **constants))
    assert "matmul-integer-signed" in rules(prepared)
    *_, command = (x.message for x in prepared.diagnostics if x.code == "command")
    assert (DATA_TILING in command) == (platform.machine() == "x86_64")
    for size in SIZES:
        feeds = {f"x{kind}": codes(kind, *size, DEPTH) for kind in ("int8", "uint8")}
        for actual, (a, w, p, q) in zip(prepared.run(feeds), cases, strict=True):
            wanted = (feeds[f"x{a}"].astype(int) - p) @ (constants[f"w{w}"].astype(int) - q)
            np.testing.assert_array_equal(actual, wanted)


def dequantized(product, shape=(DEPTH, WIDTH), axis=1, rows=f"M, {DEPTH}"):
    text = f"""(uint8[{rows}] x) => (float[] y) {{
        a = DequantizeLinear(x, s, p)  b = DequantizeLinear<axis = {axis}>(w, t, q)  y = {product}
    }}"""
    tables = {"t": floats(shape[axis]) / 500, "q": codes("int8", shape[axis]), "c": floats(WIDTH)}
    return parse(text, w=codes("int8", *shape), s=np.float32(0.02), p=np.uint8(99), **tables)


@pytest.mark.parametrize("externalize_params", [False, True])
@pytest.mark.parametrize(
    ("product", "shape", "axis", "is_flipped"),
    [
        ("MatMul(a, b)", (DEPTH, WIDTH), -1, False),
        ("Gemm<transB = 1, alpha = 0.5, beta = 2.0>(a, b, c)", (WIDTH, DEPTH), 0, False),
        ("Gemm<transA = 1>(a, b)", (DEPTH, WIDTH), 1, True),
    ],
)
@pytest.mark.sampled(2)
def test_a_dequantized_pair_is_multiplied_in_bytes(
    product, shape, axis, is_flipped, externalize_params
):
    model = dequantized(product, shape, axis, f"{DEPTH}, M" if is_flipped else f"M, {DEPTH}")
    feeds = [{"x": codes("uint8", *(n, DEPTH)[:: -1 if is_flipped else 1])} for n in (1, 7, 128)]
    result = assert_matches(model, *feeds, externalize_params=externalize_params)
    assert {"matmul-of-dequantized", "matmul-integer-signed"} <= rules(result)


def test_scales_along_the_sum_stay_in_floats():
    assert "matmul-of-dequantized" not in rules(import_model(dequantized("MatMul(a, b)", axis=0)))
