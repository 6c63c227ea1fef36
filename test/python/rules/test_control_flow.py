import numpy as np
import pytest

from models import parse
from numeric import assert_form, assert_outputs, form, iree_outputs
from onnx_importer import OnnxImportError, import_model

DOUBLE_UNTIL_100 = """<body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w {more}) {{
    w = Add(v, v)
    total = ReduceSum<keepdims = 0>(w)
    d = Less(total, limit)
    {nodes}
}}>"""
WHILE = DOUBLE_UNTIL_100.format(more="", nodes="")
WHILE_SCANNING = DOUBLE_UNTIL_100.format(
    more=", float[2] s", nodes="f = Cast<to = 1>(i) s = Add(w, f)"
)
LIMITS = {"limit": np.float32(100), "yes": True, "five": 5, "zero": 0, "one": 1, "first": [0]}
SMALL, LARGE = {"x": [1, 2]}, {"x": [40, 30]}
SUM_BODY = """body = b (float[2] v, float[2] e) => (float[2] w, float[2] o) {
    w = Add(v, e)
    o = Neg(w)
}"""


def loop(label, text, *feeds, **settings):
    return form(label, text, *feeds, constants=LIMITS, **settings)


LOOPS = [
    loop(
        "body condition with a constant bound",
        f"(float[2] x) => (float[2] y) {{ y = Loop(five, yes, x) {WHILE} }}",
        SMALL,
        LARGE,
        {"x": [0.1, 0.1]},
    ),
    loop(
        "body condition with dynamic sizes",
        f"(float[N] x) => (float[N] y) {{ y = Loop(five, yes, x) {WHILE.replace('[2]', '[N]')} }}",
        SMALL,
        {"x": [10, 20, 30]},
    ),
    loop(
        "no trip count",
        f'(bool go, float[2] x) => (float[2] y) {{ y = Loop("", go, x) {WHILE} }}',
        SMALL | {"go": True},
        SMALL | {"go": False},
    ),
    loop(
        "run-time bound and condition, with a scan output",
        f"""(int64 m, float[2] x) => (float[2] y, float[T, 2] z) {{
            y, z = Loop(m, yes, x) {WHILE_SCANNING}
        }}""",
        SMALL | {"m": 2},
        SMALL | {"m": 2**62},
        LARGE | {"m": 9},
    ),
    loop(
        "many iterations",
        """(float x) => (float y) {
            y = Loop("", yes, x) <body = b (int64 i, bool c, float v) => (bool d, float w) {
                step = Constant<value_float = 0.125>()
                w = Add(v, step)
                d = Less(w, limit)
            }>
        }""",
        {"x": 1},
    ),
    loop(
        "initial condition that the body passes on",
        """(bool go, float[2] x) => (float[2] y) {
            y = Loop(five, go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
                d = Identity(c)
                w = Add(v, x)
            }>
        }""",
        {"go": True},
        {"go": False},
    ),
    loop(
        "no condition, static scan outputs",
        """(float[2] x) => (float[5, 2] y, int64[5] z, bool[5] p) {
            y, z, p = Loop(five, "") <body = b (int64 i, bool c)
                    => (bool d, float[2] s, int64 j, bool q) {
                d = Identity(c)
                f = Cast<to = 1>(i)
                s = Mul(x, f)
                j = Add(i, five)
                q = Greater(i, one)
            }>
        }""",
    ),
    loop(
        "scan output of dynamic shape",
        """(int64 m, float[N, 2] x) => (float[T, N, 2] y) {
            y = Loop(m, yes) <body = b (int64 i, bool c) => (bool d, float[N, 2] s) {
                d = Identity(c)
                f = Cast<to = 1>(i)
                s = Mul(x, f)
            }>
        }""",
        {"m": 1},
        {"m": 4},
    ),
    loop(
        "carried value that grows",
        """(int64 m, float[2] x) => (float[N] y) {
            y = Loop(m, yes, x) <body = b (int64 i, bool c, float[K] v) => (bool d, float[L] w) {
                d = Identity(c)
                w = Concat<axis = 0>(v, x)
            }>
        }""",
        {"m": 0},
        {"m": 3},
    ),
    loop(
        "counter against a limit",
        """(int64 n, float[2] x) => (int64 k, float[2] y) {
            k, y = Loop("", yes, one, x) <body = b (int64 i, bool c, int64 j, float[2] v)
                    => (bool d, int64 next, float[2] w) {
                next = Add(j, five)
                d = Less(next, n)
                w = Add(v, x)
            }>
        }""",
        *({"n": n} for n in (-3, 6, 7, 22)),
        gone="If",
    ),
    *(
        loop(
            f"sequence of {piece} joined with {join}",
            f"""(int64 m, float[6, 2] x) => (float{shape} y) {{
                empty = SequenceEmpty()
                all = Loop(m, yes, empty) <body = b (int64 i, bool c, seq(float[]) s)
                        => (bool d, seq(float[]) t) {{
                    d = Identity(c)
                    count = Add(i, one)
                    end = Unsqueeze(count, first)
                    prefixes = Slice(x, first, end, first)
                    rows = Gather(x, end)
                    t = SequenceInsert(s, {piece})
                }}>
                y = ConcatFromSequence<{join}>(all)
            }}""",
            {"m": 1},
            {"m": 4},
            gone="SequenceInsert ConcatFromSequence",
        )
        for piece, join, shape in (
            ("prefixes", "axis = 0", "[A, 2]"),
            ("rows", "axis = 1", "[1, A]"),
            ("rows", "axis = -1, new_axis = 1", "[1, 2, A]"),
        )
    ),
    loop(
        "nested loops with scan outputs",
        """(float[2] x) => (float[5, 5, 2] y) {
            y = Loop(five, yes) <body = outer (int64 i, bool c) => (bool d, float[5, 2] rows) {
                d = Identity(c)
                rows = Loop(five, yes) <body = inner (int64 j, bool e) => (bool f, float[2] s) {
                    f = Identity(e)
                    k = Sub(i, j)
                    real = Cast<to = 1>(k)
                    s = Mul(x, real)
                }>
            }>
        }""",
    ),
]

OTHERS = [
    form(
        "scan directions and axes",
        f"""(float[2] s, float[2, 3] x) => (float[2] f, float[2, 3] y) {{
            f, y = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1],
                scan_input_directions = [1], scan_output_directions = [1], {SUM_BODY}>
        }}""",
    ),
    form(
        "reversed scan of dynamic length",
        f"""(float[2] s, float[T, 2] x) => (float[2] f, float[T, 2] y) {{
            f, y = Scan(s, x) <num_scan_inputs = 1, scan_input_directions = [1], {SUM_BODY}>
        }}""",
        gone="Scan",
    ),
    form(
        "scan of opset 8",
        f"""(float[2, 2] s, float[2, 3, 2] x) => (float[2, 2] f, float[2, 3, 2] y) {{
            f, y = Scan("", s, x) <num_scan_inputs = 1, directions = [1], {SUM_BODY}>
        }}""",
        opset=8,
    ),
    loop(
        "branches of different ranks, decided by a shape",
        """(float[1, 3] x) => (float[3] y) {
            shape = Shape(x)
            size = Gather(shape, zero)
            is_one = Equal(size, one)
            chosen = If(is_one) <
                then_branch = a () => (float[] squeezed) { squeezed = Squeeze(x, first) },
                else_branch = b () => (float[] same) { same = Identity(x) }>
            y = Relu(chosen)
        }""",
        gone="If",
    ),
    form(
        "branches with a matrix as their condition",
        """(bool[1, 1] c, float[3] x) => (float[3] y) {
            y = If(c) <then_branch = a () => (float[3] r) { r = Relu(x) },
                       else_branch = b () => (float[3] r) { r = Neg(x) }>
        }""",
        {"c": [[True]]},
        {"c": [[False]]},
    ),
    loop(
        "sequence edits",
        """(float[2] a, float[3] b) => (float[5] y, int64 n, float[3] last) {
            s = SequenceConstruct(a, a)
            t = SequenceInsert(s, b, one)
            u = SequenceErase(t)
            y = ConcatFromSequence<axis = 0>(u)
            n = SequenceLength(t)
            last = SequenceAt(u, one)
        }""",
        gone="SequenceConstruct",
    ),
    form(
        "elements of a split",
        """(float[2, 5] x, int64 i) => (float[2, 1] y, float[2] z) {
            s = SplitToSequence<axis = 1>(x, two)
            y = SequenceAt(s, two)
            t = SplitToSequence<axis = 1, keepdims = 0>(x)
            z = SequenceAt(t, i)
        }""",
        {"i": 3},
        {"i": -1},
        constants={"two": 2},
        gone="SplitToSequence",
    ),
    form(
        "map over a sequence",
        """(float[2] a, float[3] b) => (float[5] y) {
            s = SequenceConstruct(a, b)
            t = SequenceMap(s) <body = f (float[N] e) => (float[N] r) { r = Neg(e) }>
            y = ConcatFromSequence<axis = 0>(t)
        }""",
        gone="SequenceMap",
    ),
]


@pytest.mark.parametrize("case", LOOPS + OTHERS)
@pytest.mark.sampled(7)
def test_numbers(case):
    assert_form(case)


def test_an_assumed_branch_is_checked_at_run_time():
    text = """(float[N, M] x) => (float[N] y) <int64[1] one = {1}> {
        width = Shape<start = 1>(x)
        is_column = Equal(width, one)
        z = If(is_column) <
            then_branch = t() => (a) { a = Squeeze(x, one) },
            else_branch = e() => (b) { b = Identity(x) }>
        y = Relu(z)
    }"""
    result = import_model(parse(text))
    assert_outputs(iree_outputs(result, {"x": np.float32([[1], [-2]])}), [np.float32([1, 0])])
    with pytest.raises(OnnxImportError, match="If node 'z': it takes a branch"):
        iree_outputs(result, {"x": np.ones((2, 3), np.float32)})
