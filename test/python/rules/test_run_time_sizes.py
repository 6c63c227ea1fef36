"""Sizes that the model does not guarantee: the module gets them right, or stops and says why."""

import numpy as np
import pytest

from models import messages, operators, parse
from numeric import (
    assert_form,
    assert_outputs,
    form,
    onnxruntime_outputs,
    random_feeds,
)
from onnx_importer import ImportOptions, OnnxImportError, import_model
from onnx_importer._backends.toolchains import iree

END = 2**63 - 1


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 1


@pytest.fixture
def compiled(tmp_path):
    """Give a function of inputs that runs a model, and requires ONNX Runtime's results."""

    def compile_model(model, **options):
        import_model(model, ImportOptions(**options)).save(tmp_path / "module.mlirbc")
        iree.compile_module(tmp_path / "module.mlirbc", tmp_path / "module.vmfb")

        def run(**given):
            feeds = random_feeds(model, **given)
            results = iree.run_module(tmp_path / "module.vmfb", list(feeds.values()))
            assert_outputs(results, onnxruntime_outputs(model, feeds))

        return run

    return compile_model


def stops(message):
    return pytest.raises(Exception, match=message)


FORMS = [
    form(
        "declared",
        """(float[8] x, int64[1] start, int64[1] count, int64 trips, float[4] scales, int64[1] axes)
            => (float[4] cut, float[2] best, int64[2] places, float[16] tiled, int64[2] steps,
                float[2, 8] rows, float[1, 1, 1, 4] resized, float[1, 4] sums) <float[4] inner> {
            inner = Slice(x, start, eight)
            cut = Relu(inner)
            best, places = TopK(x, count)
            tiled = Tile(x, count)
            steps = Range(zero, trips, one)
            rows = Loop(trips, yes) <body = b(int64 i, bool go) => (bool on, float[8] row) {
                on = Identity(go)
                row = Neg(x)
            }>
            image = Reshape(x, line)
            resized = Resize(image, "", scales)
            matrix = Reshape(x, grid)
            sums = ReduceSum(matrix, axes)
        }""",
        {"start": [4], "count": [2], "trips": 2, "scales": [1, 1, 1, 0.5], "axes": [0]},
        {"start": [1], "count": [3], "trips": 5, "scales": [1, 1, 1, 1.5], "axes": [1]},
        opset=18,
        constants={
            **{"eight": [8], "zero": 0, "one": 1, "yes": True},
            **{"line": [1, 1, 1, 8], "grid": [2, 4]},
        },
    ),
    form(
        "one name for two sizes",
        """(float[N] a, float[N] b)
            => (int64[1] gap, float[?] rest, float[?] joined, float[?] picked) {
            first = Shape(a)
            second = Shape(b)
            gap = Sub(first, second)
            rest = Slice(a, second, first)
            joined = Concat<axis = 0>(a, b)
            same = Equal(first, second)
            picked = If(same) <
                then_branch = t() => (float[?] kept) { kept = Relu(a) },
                else_branch = e() => (float[?] negated) { negated = Neg(a) }>
        }""",
        {},
        {"a": ramp(5), "b": ramp(2)},
    ),
    form(
        "zeros that copy",
        """(float[N, 6] x, float[M] other, int64[1] given) => (float[?, ?] y, float[?, ?, ?] z) {
            size = Shape(other)
            shape = Concat<axis = 0>(size, free)
            y = Reshape(x, shape)
            rows = Shape<end = 1>(x)
            mixed = Concat<axis = 0>(rows, given, free)
            z = Reshape(x, mixed)
        }""",
        {"x": ramp(2, 6), "other": [], "given": [0]},
        {"x": ramp(2, 6), "other": ramp(4), "given": [3]},
        constants={"free": [-1]},
    ),
    form(
        "bounds and cuts past the end",
        """(float[N] x, int64[3] v, int64[1] i, int64[2] amounts)
            => (float[?] window, float[?] padded, float[?] given, float[?] back, int64[?] sizes) {
            j = Add(i, one)
            k = Add(j, one)
            starts = Slice(v, i, j)
            ends = Slice(v, j, k)
            window = Slice(x, starts, ends)
            padded = Pad(x, cut)
            given = Pad(x, amounts)
            back = Slice(v4, last, far, zero, last)
            shape = Shape(x)
            both = Concat<axis = 0>(shape, one)
            sizes = Slice(both, last, far, zero, last)
        }""",
        {"x": ramp(6), "v": [1, 2, 4], "i": [1], "amounts": [1, -2]},
        {"x": ramp(1), "v": [1, 2, 4], "i": [3], "amounts": [5, -4]},
        constants={
            **{"one": [1], "zero": [0], "last": [-1], "far": [END]},
            **{"cut": [-2, 3], "v4": ramp(4)},
        },
    ),
    form(
        "resize of opset 10",
        """(float[1, 1, 7, 10] x, float[4] scales) => (float[?, ?, ?, ?] y) {
            y = Resize(x, scales)
        }""",
        {"scales": [1, 1, 2, 0.6]},
        {"scales": [1, 1, 0.75, 1.5]},
        opset=10,
    ),
    form(
        "ranges",
        """(float start, float limit, float step, int32 from, int32 to, int32 by, float[N] x)
            => (float[?] reals, int32[?] given, int64[?] up, int64[?] down, int64[?] none) {
            reals = Range(start, limit, step)
            given = Range(from, to, by)
            size = Size(x)
            up = Range(four, size, one)
            down = Range(four, size, back)
            none = Range(four, one, one)
        }""",
        *(
            {"start": 0, "limit": limit, "step": step, "from": 3, "to": to, "by": by, "x": ramp(n)}
            for limit, step, to, by, n in [
                (1, 0.1, 9, 2, 2),
                (0.7, 0.1, -900, 2, 9),
                (0.6, 0.2, -9, -2, 4),
                (2.7, 0.3, 900, -2, 1),
                (-0.9, -0.3, 3, 1, 1),
                (-1, 0.5, 4, 1, 1),
            ]
        ),
        constants={"four": 4, "one": 1, "back": -1},
    ),
    form(
        "counted as the kernels do",
        """(float[1, 1, 6, 100] x, float[1, 1, 3, 3] w, float[3, 2] m, float[N] other)
            => (float[?, ?, ?, ?] resized, float[?, ?, ?, ?] conv, float[?, ?, ?, ?] pooled,
                float[?] row, float[?, ?] wrapped) {
            resized = Resize<mode = "linear">(x, "", scales)
            conv = Conv<auto_pad = "", pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
            pooled = AveragePool<kernel_shape = [2, 2], dilations = [2, 2], strides = [2, 2],
                ceil_mode = 1, count_include_pad = 1>(x)
            rows = SplitToSequence<keepdims = 0>(m, one)
            first = SequenceAt(rows, one)
            row = Softmax<axis = 0>(first)
            size = Shape(other)
            byte = Cast<to = 3>(size)
            start = Cast<to = 7>(byte)
            wrapped = Slice(m, start, far)
        }""",
        {"other": ramp(257)},
        {"other": ramp(255)},
        opset=19,
        constants={"scales": np.float32([1, 1, 1, 0.9]), "one": 1, "far": [END]},
    ),
    form(
        "grams",
        """(int32[B, L] x, int64[7] v)
            => (float[?, ?] counts, float[?] weighed, float[?, ?] flags) {
            counts = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 3,
                max_skip_count = 2, ngram_counts = [0, 2, 6], ngram_indexes = [4, 0, 1, 1, 6],
                pool_int64s = [3, 5, 3, 5, 5, 3, 3, 3, 5]>(x)
            weighed = TfIdfVectorizer<mode = "TFIDF", min_gram_length = 2, max_gram_length = 2,
                max_skip_count = 0, ngram_counts = [0, 1], ngram_indexes = [0, 2, 1],
                pool_int64s = [3, 3, 5, 5, 3], weights = [0.5, 2.0, 3.0]>(v)
            flags = TfIdfVectorizer<mode = "IDF", min_gram_length = 1, max_gram_length = 1,
                max_skip_count = 1, ngram_counts = [0], ngram_indexes = [1, 0],
                pool_int64s = [3, 5], weights = [0.5, 2.0]>(x)
        }""",
        {"x": [[3, 3, 5, 3, 7, 5, 5], [5, 7, 3, 3, 3, 3, 5]], "v": [3, 5, 3, 5, 7, 5, 3]},
        {"x": [[3]]},
        gone="TfIdfVectorizer",
    ),
]


@pytest.mark.parametrize("case", FORMS)
def test_result_is_onnx_runtimes(case):
    assert_form(case)


MASKED = """(float[batch, seq, 4] q, float[batch, 4, seq] k, float[batch, seq, seq] mask)
    => (float[?, ?, ?] y) {
    scores = MatMul(q, k)
    y = Add(scores, mask)
}"""


def test_a_broadcast_of_namesakes_stops_and_names_the_flag(compiled):
    run = compiled(parse(MASKED))
    run()
    message = "input 'q' and axis 1 of input 'mask' are both named 'seq'.*--distinct-dim 'seq'"
    with stops(message):
        run(mask=ramp(3, 1, 3))
    run = compiled(parse(MASKED), distinct_dims=["seq"])
    run()
    run(mask=ramp(3, 1, 3))


def test_namesakes_are_checked_only_where_they_meet(compiled):
    model = parse(
        """(bool adds, float[N] a, float[N] b, float[N, 2] c, float[N] like)
            => (float[?] y, float[?, ?] z, float[?] expanded) {
            y = If(adds) <
                then_branch = t() => (float[?] sum) { sum = Add(a, b) },
                else_branch = e() => (float[?] negated) { negated = Neg(a) }>
            z = Relu(c)
            shape = Shape(like)
            expanded = Expand(a, shape)
        }"""
    )
    run = compiled(model)
    run(adds=True, c=ramp(7, 2))
    run(adds=False, b=ramp(1), like=ramp(1))
    with stops("Add node 'sum': axis 0 of input 'a' and axis 0 of input 'b'"):
        run(adds=True, b=ramp(1))


def test_an_einsum_checks_the_namesakes_that_it_sums_over(compiled):
    text = """(float[2, N] a, float[N, 4] b) => (float[2, 4] y) {
        y = Einsum<equation = "ij,jk->ik">(a, b)
    }"""
    run = compiled(parse(text))
    run()
    with stops("axis 1 of input 'a' and axis 0 of input 'b'"):
        run(b=ramp(1, 4))


def test_declared_ranks_are_checked(compiled):
    model = parse(
        """(float[N, 1, 4] x, int64[K] shape, int64[J] wanted)
            => (float[?, ?] squeezed, float[?, ?] reshaped, float[?, ?, ?] expanded) {
            squeezed = Squeeze(x)
            reshaped = Reshape(x, shape)
            expanded = Expand(x, wanted)
        }"""
    )
    run = compiled(model)
    run(shape=[2, -1], wanted=[5, 1])
    with stops("Reshape node 'reshaped': its result does not have the rank 2"):
        run(shape=[2, -1, 2], wanted=[1])
    with stops("Squeeze node 'squeezed': its result does not have the rank 2"):
        run(x=ramp(1, 1, 4), shape=[2, -1], wanted=[1])


def test_a_name_stays_text_in_a_check():
    model = parse("(float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }")
    for value in model.graph.input:
        value.type.tensor_type.shape.dim[0].dim_param = 'a"\\\n} %s'
    assert r"""named 'a\22\\\\n} %s'""" in str(import_model(model).module)


def test_distinct_dims_are_fixed_one_by_one():
    model = parse("(float[N] a, float[N] b) => (float[?] y) { y = Add(a, b) }")
    shapes = {"a": [3], "b": [1]}
    with pytest.raises(OnnxImportError, match="distinct_dims"):
        import_model(model, ImportOptions(input_shapes=shapes))
    result = import_model(model, ImportOptions(input_shapes=shapes, distinct_dims=["N"]))
    assert operators(result.module) == ["Add"]
    with pytest.raises(OnnxImportError, match="there is no named input dimension 'M'"):
        import_model(model, ImportOptions(distinct_dims=["M"]))


def test_a_known_wrong_result_is_an_error_unless_rewrites_are_off():
    model = parse("(float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }", opset=11)
    with pytest.raises(OnnxImportError, match=r"would be wrong.*'y'.*opset_version 13") as caught:
        import_model(model, ImportOptions(opset_version=11))
    assert caught.value.code == "wrong-result"
    assert "would be wrong" in messages(import_model(model, ImportOptions(legalize=False)))


def test_a_part_that_may_not_compile_does_not_hide_a_wrong_form():
    text = """(int64[2, 3] a, int64[3, 2] b, int64[N, M] c) => (int64[] y) {
        y = Gemm<alpha = 0.5>(a, b, c)
    }"""
    with pytest.raises(OnnxImportError, match="would be wrong") as caught:
        import_model(parse(text))
    assert caught.value.code == "wrong-result"


@pytest.mark.parametrize("opset", [8, 17])
@pytest.mark.parametrize("call", ["Sum(a, b)", "Expand(a, wanted)", "PRelu(a, b)"])
def test_a_broadcast_that_is_only_measured_keeps_its_check(call, opset):
    text = f"""(float[N] a, float[N] b, bool c) => (int64[] y) {{
        y = If(c) <then_branch = one () => (int64[] both) {{
            own = Shape(a)  wanted = Shape(b)  all = {call}  found = Shape(all)
            both = Concat<axis = 0>(own, found)
        }}, else_branch = other () => (int64[] twice) {{
            size = Shape(a)  twice = Concat<axis = 0>(size, size)
        }}>
    }}"""
    assert "torch.runtime.assert" in str(import_model(parse(text, opset)).module)


def test_doubles_get_advice_and_floats_do_not():
    for dtype, count in (("double", 1), ("float", 0)):
        result = import_model(parse(f"({dtype}[2] x) => ({dtype}[2] y) {{ y = Neg(x) }}"))
        assert messages(result, "info").count("--iree-input-demote-f64-to-f32=false") == count
