"""Seeded inputs reach the model."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models import floats, parse
from numeric import onnxruntime_outputs
from onnx_importer import ImportOptions, OnnxImportError
from onnx_importer._check.validate.branches import branches_not_run
from onnx_importer._check.validate.input_sets import InputSet
from onnx_importer._check.validate.plain_copy import save_with_outputs
from onnx_importer._check.validate.sample_sizes import _value_of
from onnx_importer._check.validate.samples import seeded_sets
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.diagnostics import Report

DECODER = """(int64[batch, length] input_ids, int64[batch, total] attention_mask,
    int64[batch, length] position_ids, float[batch, past, width] past_key) => (float[] y) {
    words = Gather(table, input_ids)
    places = Gather(table, position_ids)
    new = Add(words, places)
    keys = Concat<axis = 1>(past_key, new)
    mask = Cast<to = 1>(attention_mask)
    y = Einsum<equation = "bt,btc->bc">(mask, keys)
}"""


def imported(model, **options):
    return run_pipeline(model, ImportOptions(**options), Report()).model


def seeded(model, accepts=None, **options):
    def run(feeds):
        try:
            if accepts is None:
                return onnxruntime_outputs(model, feeds)
            assert accepts(feeds)
        except Exception as error:
            raise OnnxImportError(str(error)) from error
        return []

    return [item.feeds for item in seeded_sets(imported(model, **options), run)]


def test_each_size_also_exceeds_the_share_of_one_worker():
    sets = seeded(parse("(float[M, N] x) => (float[] y) { y = Neg(x) }"))
    assert {tuple(size > 64 for size in feeds["x"].shape) for feeds in sets} == {
        (False, False),
        (True, False),
        (False, True),
    }


def test_a_decoder_gets_its_first_step_its_next_and_padding():
    sets, sizes = seeded(parse(DECODER, table=floats(99, 6))), []
    for feeds in sets:
        (batch, length), (_, past, width) = feeds["input_ids"].shape, feeds["past_key"].shape
        assert (width, feeds["attention_mask"].shape) == (6, (batch, past + length))
        assert feeds["position_ids"][-1].tolist() == list(range(past, past + length))
        assert feeds["attention_mask"][:, 0].all()
        sizes.append((batch, length, past))
    assert len(set(sizes[0])) == 3
    assert 1 < sets[0]["input_ids"].max() < 99
    for column in zip(*sizes, strict=True):
        assert 1 in column
        assert {size % 2 for size in column if size > 1} == {0, 1}
    assert (1, 1) in [size[:2] for size in sizes]
    assert 0 in [size[2] for size in sizes]
    assert {bool(feeds["attention_mask"].all()) for feeds in sets} == {True, False}


def test_sizes_differ_unless_the_model_needs_them_equal():
    text = """(float[A, 2] a, float[B, 2] b, float[C, 2] c, float[D, 2] d)
        => (float[] y, float[] z) { y = Concat<axis = 1>(a, b)  z = Concat<axis = 1>(c, d) }"""
    sizes = [tuple(map(len, feeds.values())) for feeds in seeded(parse(text))]
    assert sizes[0][0] != sizes[0][2]
    assert {(size[0] == 1, size[2] == 1) for size in sizes} == set(np.ndindex(2, 2))


def test_sizes_that_broadcast_are_each_1_alone():
    sets = seeded(parse("(float[N, 2] a, float[M, 2] b) => (float[] y) { y = Add(a, b) }"))
    assert {(1, 2), (2, 1), (1, 1), (3, 3)} <= {(len(f["a"]), len(f["b"])) for f in sets}


@pytest.mark.parametrize("distinct", [(), ("N",)])
def test_sizes_of_one_name_differ_only_if_the_user_says_that_they_may(distinct):
    model = parse("(float[N, 2] a, float[N, 2] b) => (float[] y) { y = Concat<axis = 0>(a, b) }")
    sets = seeded(model, distinct_dims=distinct)
    assert any(len(feeds["a"]) != len(feeds["b"]) for feeds in sets) == bool(distinct)


def test_a_cache_has_the_width_of_the_heads():
    model = parse("""(float[1, 1, 64] x, float[1, 1, past, width] past_key,
        float[1, 1, past, width] past_value, int32[1] last, int32 total) => (float[] y) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
            (x, "", "", past_key, past_value, last, total)
    }""")
    assert {feeds["past_key"].shape[3] for feeds in seeded(model, lambda _: True)} == {16}


def test_sizes_grow_until_the_model_runs():
    model = parse("(float[batch, samples] x) => (float[] y) { y = Neg(x) }")
    lengths = {feeds["x"].shape[1] for feeds in seeded(model, lambda f: f["x"].shape[1] >= 400)}
    assert {length % 2 for length in lengths} == {0, 1}
    assert min(lengths) >= 400


def test_each_flag_takes_both_values_beside_the_other():
    text = """(bool a, int64[1] b, float[99] x) => (float[] y) {
        c = Cast<to = 9>(b)  both = Xor(a, c)  minus = Neg(x)  y = Where(both, x, minus) }"""
    found = {(int(feeds["a"]), int(feeds["b"][0] > 0)) for feeds in seeded(parse(text))}
    assert found == set(np.ndindex(2, 2))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int32", "uint64", "int64"])
def test_integers_span_their_type_and_no_divisor_is_zero(dtype):
    text = f"({dtype}[999] a, {dtype}[999] b) => ({dtype}[] y) {{ y = Div(a, b) }}"
    sets, info = seeded(parse(text)), np.iinfo(dtype)
    drawn = np.concatenate([feeds["a"] for feeds in sets])
    assert drawn.max() > 0.9 * info.max
    assert drawn.min() <= 0.9 * info.min + 0.1 * info.max
    assert all(feeds["b"].all() for feeds in sets)


@pytest.mark.parametrize(
    "body", ["s = Abs(n) y = ConstantOfShape(s)", "t = Cast<to = 1>(n) y = Sin(t)"]
)
def test_integers_stay_small_where_a_large_one_would_do_harm(body):
    sets = seeded(parse(f"(int64[2] n) => (float[] y) {{ {body} }}"), lambda _: True)
    assert 1 < max(abs(feeds["n"]).max() for feeds in sets) < 8


@pytest.mark.parametrize("function", ["Log", "Acosh"])
def test_other_floats_are_tried_for_an_output_of_nan(function):
    text = f"(float[80] x) => (float[] y) {{ a = {function}(x) y = ReduceMean(a) }}"
    model = parse(text)
    assert any(np.isfinite(onnxruntime_outputs(model, feeds)).all() for feeds in seeded(model))


def test_branches_are_traced_through_loops_and_branches(work):
    model = parse("""(bool a, bool b, int64 n, float[2] x) => (float[2] y) {
        y = Loop(n, , x) <body = body (int64 i, bool go, float[2] s) => (bool on, float[2] t) {
            on = Identity(go)
            t = If(a) <else_branch = e () => (float[2] p) { p = Neg(s) },
                then_branch = g () => (float[2] q) {
                    q = If(b) <then_branch = h () => (float[2] u) { u = Sin(s) },
                        else_branch = k () => (float[2] v) { v = Cos(s) }>
                }>
        }> }""")
    original = SimpleNamespace(
        proto=model,
        save=lambda name, proto, further: save_with_outputs(proto, further, work / name) or name,
        run=lambda feeds, path: onnxruntime_outputs(path, feeds),
    )

    def missed(*cases):
        names = ("a", "b", "n")
        feeds = [dict(zip(names, map(np.array, case), strict=True)) for case in cases]
        sets = [InputSet("", each | {"x": floats(2)}) for each in feeds]
        return {f"{b.node} {b.attribute[:4]}" for b in branches_not_run(ours, original, sets)}

    ours = imported(model)
    assert missed((True, True, 2)) == {"t else", "q else"}
    assert missed((False, True, 1), (True, False, 0)) == {"t then", "q then", "q else"}
    assert missed((False, True, 1), (True, False, 1), (True, True, 1)) == set()


@given(st.integers(0, 99), st.integers(0, 99), st.text())
def test_a_formula_is_worked_out_or_unknown(past, new, junk):
    sizes = {"past": past, "new": new}
    assert _value_of("past + 2*new - 1", sizes) == past + 2 * new - 1
    assert _value_of("new//2", sizes) == new // 2
    assert _value_of("past + other", sizes) is None
    assert isinstance(_value_of(junk, sizes), int | None)
