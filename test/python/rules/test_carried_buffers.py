"""Ifs and Loops whose results have dynamic sizes, and so share buffers in IREE."""

import numpy as np
import pytest

from models import floats, parse
from numeric import assert_form, form
from onnx_importer import backend

NUMBERS = {"yes": True, "no": False, "zero": 0, "one": 1, "first": [0], "last": [-1], "end": [99]}
BOTH_WAYS = [{"x": floats(5, 7), "c": c} for c in (True, False)]


def case(label, text, *feeds):
    return form(label, text, *feeds, constants=NUMBERS)


CASES = [
    case(
        "an If that hands a computed value through",
        """(float[N, M] x, bool c) => (float[] z) {
            a = Relu(x)
            b = Softmax(x)
            y = If(c) <
                then_branch = t () => (float[] p) { p = Identity(b) },
                else_branch = e () => (float[] q) { q = Add(a, b) }
            >
            z = Neg(y)
        }""",
        *BOTH_WAYS,
    ),
    case(
        "an If with two results, which one branch does not compute",
        """(float[N, M] x, bool c) => (float[] y, float[] z) {
            y, z = If(c) <
                then_branch = t () => (float[] p, float[] q) { p = Relu(x) q = Softmax(x) },
                else_branch = e () => (float[] r, float[] s) { r = Identity(x) s = Identity(x) }
            >
        }""",
        *BOTH_WAYS,
        {"x": floats(301, 129), "c": True},
    ),
    case(
        "a kernel that writes the second part of the state, and runs again after the Loop",
        """(float[N, M] x, int64 steps) => (float[] y, float[] z) {
            grown, z = Loop("", yes, x, x) <
                body = b (int64 i, bool c, float[] u, float[] v) => (bool d, float[] w, float[] n) {
                    w = Concat<axis = 0>(u, x)
                    n = Neg(u)
                    rows = Shape(w)
                    count = Gather(rows, zero)
                    d = Less(count, steps)
                }
            >
            y = Neg(grown)
        }""",
        {"x": floats(1, 3), "steps": 0},
        {"x": floats(3, 67), "steps": 20},
    ),
    *(
        case(
            f"each iteration scatters into the same {size} elements",
            f"""(float[{size}] z, float[{size}] x, int64[2] at, float[2] u, int64 m) => (y) {{
                y = Loop(m, yes, z) <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {{
                    d = {condition}
                    places = Add(at, i)
                    s = ScatterElements<reduction = "add">(x, places, u)
                    w = Add(s, v)
                }}>
            }}""",
            {"z": floats(5), "x": floats(5, seed=1), "at": [0, 1], "m": 3},
        )
        for size, condition in (("5", "Identity(c)"), ("N", "Greater(m, i)"))
    ),
    *(
        case(
            f"a Loop that does not run, and whose first value of {size} elements is returned",
            f"""(float[{size}] x, int64 m, bool go) => (y, s) {{
                s = Neg(x)
                l = Loop(m, {start}, s) <body = b (int64 i, bool c, float[] v) => (bool d, w) {{
                    w = Add(v, x)
                    d = {condition}
                }}>
                y = Tanh(l)
            }}""",
            {"m": 0, "go": False},
            {"m": 5, "go": True},
        )
        for size, start, condition in (("3", "yes", "Identity(c)"), ("N", "go", "Less(i, one)"))
    ),
    case(
        "a search whose condition reads the tokens that it carries",
        """(int64[B, 3, 1] start, float[B, 3] scores, int64 stop) => (int64[] y, float[] z) {
            y, z = Loop("", yes, start, scores) <
                body = b (int64 i, bool c, int64[] t, float[] s) => (bool d, int64[] u, float[] r) {
                    newest = Slice(t, last, end, last)
                    token = Add(newest, one)
                    u = Concat<axis = 2>(t, token)
                    r = Softmax(s)
                    beams = Slice(u, first, end, first)
                    ends = Gather<axis = 2>(beams, last)
                    going = Less(ends, stop)
                    flags = Cast<to = 7>(going)
                    count = ReduceSum<keepdims = 0>(flags)
                    d = Greater(count, zero)
                }
            >
        }""",
        {"start": np.arange(6).reshape(2, 3, 1), "scores": floats(2, 3), "stop": 9},
        {"start": np.arange(39).reshape(13, 3, 1), "scores": floats(13, 3), "stop": 40},
    ),
]


@pytest.mark.parametrize("case", CASES)
def test_numbers(case):
    assert_form(case)


def test_a_loop_draws_anew_in_each_iteration():
    text = """(float[N] x, int64 steps) => (float[] u, float[] n) {
        u, n = Loop(steps, yes) <body = b (int64 i, bool c) => (bool d, float[] p, float[] q) {
            d = Identity(c)
            p = RandomUniformLike<low = 2.0, high = 4.0>(x)
            q = RandomNormalLike<mean = 1.0, scale = 3.0>(x)
        }>
    }"""
    uniform, normal = backend.run_model(parse(text, yes=True), [floats(20_000), np.array(3)])
    assert 2 <= uniform.min() < 2.01 < 3.99 < uniform.max() <= 4
    np.testing.assert_allclose([uniform.mean(), normal.mean(), normal.std()], [3, 1, 3], atol=0.1)
    # No iteration, node or neighbouring element follows from another.
    rows = [*uniform, *normal, np.roll(uniform[0], 1)]
    np.testing.assert_allclose(np.corrcoef(rows), np.eye(7), atol=0.06)
