"""IREE's faults that take several nodes. No inner value is an output, since that hides them."""

import numpy as np
import pytest

from models import floats, operators, parse
from numeric import assert_form, form
from onnx_importer import import_model

WINDOWS = {
    "max": "MaxPool<kernel_shape = [1, 1], strides = [2, 2]>({})",
    "mean": "AveragePool<kernel_shape = [1, 1], strides = [1, 3], ceil_mode = 1>({})",
    "norm": "LpPool<kernel_shape = [1, 1], strides = [2, 1]>({})",
    "depthwise": 'Conv<group = 2, strides = [2, 2], auto_pad = "SAME_UPPER">({}, each)',
}


def pyramid(sizes):
    """Each window reads a value that a pool of its own reads too."""
    inputs = ", ".join(f"float[{sizes}] {name}" for name in WINDOWS)
    outputs = ", ".join(f"float[?, ?, ?, ?] {name}_{level}" for name in WINDOWS for level in "yz")
    body = "".join(
        f"""{name}_a = Neg({name})
        {name}_p = {window.format(f"{name}_a")}
        {name}_y = MaxPool<kernel_shape = [2, 2]>({name}_a)
        {name}_z = MaxPool<kernel_shape = [2, 2]>({name}_p)
        """
        for name, window in WINDOWS.items()
    )
    return f"({inputs}) => ({outputs}) {{ {body} }}"


def concats(length):
    return f"""(float[{length}] a, float[{length}] u, float[1, {length}, 2] m, int64[1] k)
        => (float[?] plain, float[?] repeated, float[?] constant, float[?, ?, ?] inner,
            float[?] third, float[?] sizes) {{
        n = Neg(u)
        p = Concat<axis = 0>(a, u)
        q = Concat<axis = 0>(a, n)
        plain = Sub(p, q)
        e = Exp(u)
        once = Relu(a)
        twice = Relu(a)
        r = Concat<axis = 0>(once, a, u)
        s = Concat<axis = 0>(twice, a, e)
        repeated = Sub(r, s)
        f = Abs(u)
        g = Concat<axis = 0>(zero, u)
        h = Concat<axis = 0>(nought, f)
        constant = Sub(g, h)
        t = Tanh(m)
        i = Concat<axis = 1>(m, m)
        j = Concat<axis = -2>(m, t)
        inner = Sub(i, j)
        v = Sigmoid(u)
        w = Concat<axis = 0>(a, v)
        third = Sub(p, w)
        size = Shape(a)
        more = Max(k, size)
        b = Concat<axis = 0>(size, k)
        c = Concat<axis = 0>(size, more)
        d = Sub(b, c)
        sizes = Cast<to = 1>(d)
    }}"""


EACH = {"each": floats(2, 1, 1, 1)}
ZEROS = {"zero": np.float32([0]), "nought": np.float32([0])}
FORMS = [
    form("windows", pyramid("1, 2, 9, 14"), constants=EACH),
    form(
        "dynamic windows",
        pyramid("1, 2, H, W"),
        *(dict.fromkeys(WINDOWS, floats(1, 2, *plane)) for plane in [(4, 6), (51, 67)]),
        constants=EACH,
    ),
    form("concats", concats(3), {"k": [1]}, constants=ZEROS),
    form(
        "dynamic concats",
        concats("N"),
        *({"a": floats(n), "u": -floats(n), "m": floats(1, n, 2), "k": [0]} for n in (1, 99)),
        constants=ZEROS,
    ),
]


@pytest.mark.parametrize("case", FORMS)
def test_result_is_onnx_runtimes(case):
    assert_form(case)


def test_concats_that_cannot_share_a_buffer_stay():
    model = parse(
        """(float[N, 4] x, float[N, 4] y, float[3] a, float[3] b)
            => (float[?, ?] p, float[?, ?] q, float[?] r, float[?] s,
                float[?, ?] t, float[?, ?] u) {
            n = Neg(x)
            p = Concat<axis = 1>(x, x)
            q = Concat<axis = 1>(x, n)
            r = Concat<axis = 0>(a, b)
            s = Concat<axis = 0>(b, a)
            rows = Shape<end = 1>(x)
            first = Concat<axis = 0>(rows, four)
            second = Concat<axis = 0>(rows, free)
            t = Reshape(x, first)
            u = Reshape(n, second)
        }""",
        four=[4],
        free=[-1],
    )
    assert "Slice" not in operators(import_model(model).module)


@pytest.mark.parametrize("opset", [17, 19])
def test_a_strided_pool_has_one_window_if_its_operand_is_a_little_short(opset):
    window = "kernel_shape = [3, 2], strides = [3, 2]"
    text = f"""(float[N, 2, H, W] x) => (float[] a, float[] b, float[] c, float[] d, int64[] e,
            int8[] f, float[] g, float[] h, float[] i) {{
        a = MaxPool<{window}>(x)
        b = AveragePool<{window}>(x)
        c = LpPool<{window}>(x)
        d, e = MaxPool<{window}>(x)
        g = AveragePool<{window}, count_include_pad = 1>(x)
        h = MaxPool<{window}, pads = [1, 0, 0, 0]>(x)
        i = AveragePool<{window}, pads = [1, 0, 1, 0], count_include_pad = 1>(x)
        whole = Cast<to = 3>(x)
        f = MaxPool<{window}>(whole)
    }}"""
    sizes = ((1, 1), (2, 5), (3, 2), (5, 1), (112, 113))
    feeds = ({"x": floats(2, 2, *size)} for size in sizes)
    assert_form(form("", text, *feeds, opset=opset).values[0])
