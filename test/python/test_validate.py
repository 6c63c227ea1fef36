import copy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from models import cli, external, floats, messages, parse, write
from numeric import onnxruntime_outputs
from onnx_importer import ImportOptions, OnnxImportError, import_model, validate_model
from onnx_importer._pipeline import run_pipeline
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._settings.checks import Checks
from onnx_importer._validate import probes, runner, samples, validate
from onnx_importer._validate.reference import run_reference


@pytest.fixture
def model(work):
    """A model that ONNX Runtime cannot load by itself, since its data is elsewhere."""
    proto = parse(
        "(float[N, 50] x, float g) => (float[N, 40] y) { h = MatMul(x, w) y = Mul(h, g) }"
    )
    proto.graph.initializer.append(external("w", [50, 40], "w.bin"))
    (work / "data").mkdir()
    floats(50, 40).tofile("data/w.bin")
    return [write(proto, "m.onnx"), "--data-dir", "data", "--validate", "-o", "out.mlir"]


def test_given_and_frozen_inputs(model, capfd):
    np.savez("in.npz", x=floats(5, 50))
    np.save("g.npy", np.float32(2))
    cli(*model, "--inputs", "in.npz", "--freeze-input", "g=g.npy")
    assert capfd.readouterr().out.startswith("output 'y': max error ")


def test_large_weights_are_validated_as_parameters(model, capfd, monkeypatch):
    monkeypatch.setattr(runner, "_MAX_INLINE_BYTES", 1000)
    cli(*model)
    first, second, _ = capfd.readouterr().out.splitlines()
    assert "as parameters" in first
    assert second.endswith(": ok")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": floats(5, 50)}, "lacks 'g'; it has 'x'"),
        ({"x": floats(5, 7), "g": floats()}, r"is float32\[5, 7\], but the input is float\[N,50\]"),
    ],
)
def test_wrong_inputs(model, arrays, message):
    np.savez("in.npz", **arrays)
    with pytest.raises(OnnxImportError, match=message):
        cli(*model, "--inputs", "in.npz")


def test_mismatch_names_the_first_node_that_diverges(work, capfd):
    text = (
        "(float[2, 3, 4] x) => (float[] y) { a = Relu(x) b = Hardmax<axis = 1>(a) y = Add(b, x) }"
    )
    with pytest.raises(OnnxImportError, match="first node that diverges is Hardmax node 'b'"):
        cli(write(parse(text, 11), "m.onnx"), "--no-legalize", "--validate", "-o", "out.mlir")
    assert "MISMATCH" in capfd.readouterr().out


def test_without_the_extra(model, work, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(OnnxImportError, match=r"onnx-importer\[validate\]"):
        cli(*model)
    assert not (work / "out.mlir").exists()


DECODER = """(int64[batch, length] input_ids, int64[batch, total] attention_mask,
    int64[batch, length] position_ids, float[batch, past, width] past_key) => (float[] y) {
    words = Gather(table, input_ids)
    places = Gather(table, position_ids)
    new = Add(words, places)
    keys = Concat<axis = 1>(past_key, new)
    mask = Cast<to = 1>(attention_mask)
    y = Einsum<equation = "bt,btc->bc">(mask, keys)
}"""
HALF = "(float[N, 64] x) => (float[] y) { h = Cast<to = 10>(x) s = MatMul(h, w) t = MatMul(s, w)"
QUANTIZED = """(float[N, 4] x) => (float[] y) <float half = {0.5}> {
    a = Sin(x)
    q = QuantizeLinear(a, scale, zero)
    d = DequantizeLinear(q, scale, zero)
    y = Mul(d, half)
}"""


def seeded(model, accepts):
    def try_out(candidate):
        if not accepts(candidate.feeds):
            raise OnnxImportError("no")

    imported = run_pipeline(model, ImportOptions(), Report())
    return [item.feeds for item in samples.seeded_sets(imported.model, try_out)]


def test_seeded_inputs_suit_a_decoder():
    model = parse(DECODER, table=floats(40, 6))
    first, second = seeded(model, lambda feeds: onnxruntime_outputs(model, feeds))
    for feeds in (first, second):
        (batch, length), (_, past, width) = feeds["input_ids"].shape, feeds["past_key"].shape
        assert len({batch, length, past}) == 3
        assert width == 6
        assert np.array_equal(feeds["attention_mask"], np.ones((batch, past + length)))
        assert feeds["position_ids"][-1].tolist() == list(range(past, past + length))
        assert 1 < feeds["input_ids"].max() < 40
    assert all(
        a != b for a, b in zip(*(f["input_ids"].shape for f in (first, second)), strict=True)
    )


def test_a_seeded_cache_has_the_width_of_the_heads():
    model = parse("""(float[1, 1, 64] x, float[1, 1, past, width] past_key,
        float[1, 1, past, width] past_value, int32[1] last, int32 total) => (float[] y) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>
            (x, "", "", past_key, past_value, last, total)
    }""")
    assert {feeds["past_key"].shape[3] for feeds in seeded(model, lambda _: True)} == {16}


def test_seeded_sizes_grow_until_the_model_runs():
    model = parse("(float[batch, samples] x) => (float[] y) { y = Neg(x) }")
    lengths = [feeds["x"].shape[1] for feeds in seeded(model, lambda f: f["x"].shape[1] >= 400)]
    assert len(set(lengths)) == 2
    assert min(lengths) >= 400


def test_two_sets_take_one_compile(monkeypatch):
    compiles, compile_module = [], runner.compile_module
    monkeypatch.setattr(runner, "compile_module", lambda *a: compiles.append(compile_module(*a)))
    result = validate_model(parse("(float[N, M] x) => (float[] y) { y = Neg(x) }"))
    assert result.passed
    assert [(item.name, item.input_set, item.error) for item in result.outputs] == [
        ("y", 0, 0),
        ("y", 1, 0),
    ]
    assert len(compiles) == 1


def test_the_tolerance_follows_the_narrowest_float():
    model = parse(HALF + " y = Cast<to = 1>(t) }", w=floats(64, 64).astype(np.float16))
    result = validate_model(model)
    assert result.passed
    assert max(item.error for item in result.outputs) > 1e-3
    faulty = parse(
        HALF + " r = Cast<to = 1>(t) u = Reshape(r, cube) y = Hardmax(u) }",
        11,
        w=np.eye(64, dtype="f2"),
        cube=[-1, 8, 8],
    )
    inputs = {"x": floats(2, 64)}
    options = ImportOptions(legalize=False, dims={"N": 2})
    assert validate_model(faulty, options, inputs=inputs).stage == "compare"


def test_bfloat16_goes_to_the_evaluator():
    assert validate_model(parse("(bfloat16[N] x) => (bfloat16[] y) { y = Mul(x, x) }")).passed


def test_the_reference_ignores_accuracy_level():
    text = """(float[N, 64] x) => (float[] y) {
        y = com.microsoft.MatMulNBits<K = 64, N = 8, bits = 4, block_size = 32, accuracy_level = 4>
            (x, w, s)
    }"""
    codes = np.random.default_rng(0).integers(0, 256, (8, 2, 16), np.uint8)
    assert validate_model(parse(text, w=codes, s=floats(16))).passed


def test_the_unfilled_rows_of_a_cache_with_a_window_raise_no_alarm():
    text = """(float[B, S, 8] q, float[B, 1, 8, 8] past, int32[B] last, int32 total)
        => (float[] y, float[] keys, float[] values) {
        y, keys, values = com.microsoft.GroupQueryAttention
            <num_heads = 1, kv_num_heads = 1, local_window_size = 4, sliding_window_cache = 1>
            (q, q, q, past, past, last, total)
    }"""
    input_sets = [
        {
            "q": floats(len(totals), length, 8),
            "past": floats(len(totals), 1, 8, 8),
            "last": np.array(totals, np.int32) - 1,
            "total": np.array(max(totals), np.int32),
        }
        for length, totals in [(1, [3, 9, 12, 13, 14]), (3, [10]), (6, [6]), (10, [10]), (7, [17])]
    ]
    assert validate_model(parse(text), inputs=input_sets).passed


IN_BRANCHES = """y = If<
    then_branch = a () => (int32[2, 16] p) { p = MatMulInteger(x, w) },
    else_branch = b () => (int32[2, 16] q) { q = MatMulInteger(x, w) }>(c)"""


@pytest.mark.parametrize(
    ("dtype", "body", "zero"),
    [
        ("uint8", "y = MatMulInteger(x, w)", 0),
        ("uint8", "y = MatMulInteger(x, w, , z)", -3),
        ("int8", "y = MatMulInteger(x, w, , z)", -3),
        ("uint8", "y = com.microsoft.MatMulIntegerToFloat(x, w, one, one, , z)", -3),
        ("float", "y = com.microsoft.DynamicQuantizeMatMul(x, w, one)", 0),
        ("uint8", IN_BRANCHES, 0),
    ],
)
def test_the_reference_does_not_saturate_integer_products(work, dtype, body, zero):
    weights = np.random.default_rng(0).integers(100, 128, (128, 16), np.int8)
    result = "float" if "microsoft" in body else "int32"
    text = f"({dtype}[2, 128] x) => ({result}[2, 16] y) {{ {body} }}"
    model = parse(text, w=weights, z=np.int8(zero), one=np.float32(1), c=np.True_)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data")
    x = np.full((2, 128), -128 if dtype == "int8" else 255)
    [y] = run_reference(work / "m.onnx", {"x": x.astype("float32" if dtype == "float" else dtype)})
    np.testing.assert_array_equal(y, x @ (weights.astype(int) - zero))


@pytest.mark.parametrize(("nudge", "passes"), [(0, True), (1, False)])
def test_a_flipped_rounding_is_told_from_a_fault(monkeypatch, nudge, passes):
    """IREE's side has a sine that is one part in a million larger, and perhaps a wrong factor."""
    model = parse(QUANTIZED, scale=np.float32(0.1), zero=np.int8(0))

    def imported(source, options, report):
        other = onnx.load(source) if isinstance(source, Path) else copy.deepcopy(source)
        other.graph.node[0].output[0] = "exact"
        other.graph.node.insert(1, helper.make_node("Mul", ["exact", "more"], ["a"]))
        other.graph.initializer.append(numpy_helper.from_array(np.float32(1 + 2e-5), "more"))
        other.graph.initializer[0].float_data[:] = [0.5 + 0.01 * nudge]
        other.graph.initializer[0].ClearField("raw_data")
        return run_pipeline(other, options, report)

    monkeypatch.setattr(probes, "run_pipeline", imported)
    feeds = {"x": np.arcsin(np.float32([[0.449998, 0.9, -0.2, 0.7]]))}
    lines, options = [], ImportOptions()
    ours = imported(model, options, Report())
    result = validate(model, ours, options, Checks([feeds]), show=lines.append)
    assert result.outputs[0].error > 0.04
    assert result.passed == passes
    assert ("flipped" in lines[0]) == passes


@pytest.mark.parametrize(("factor", "passes"), [(1.0002, True), (1.1, False)])
def test_flips_inside_a_quantized_lstm_are_told_from_a_fault(monkeypatch, factor, passes):
    text = """(float[40, 8, 16] x) => (float[40, 1, 8, 16] y) {
        y = com.microsoft.DynamicQuantizeLSTM<hidden_size = 16>(x, w, r, "", "", "", "", "",
            scale, zero, other, zero)
    }"""
    rng, scale = np.random.default_rng(0), np.float32([0.004])
    w, r = rng.integers(-64, 64, (2, 1, 16, 64), np.int8)
    model = parse(text, other=scale, scale=scale, zero=np.int8([0]), w=w, r=r)

    def imported(source, options, report):
        other = onnx.load(source) if isinstance(source, Path) else copy.deepcopy(source)
        other.graph.initializer[0].CopyFrom(numpy_helper.from_array(scale * factor, "other"))
        return run_pipeline(other, options, report)

    monkeypatch.setattr(probes, "run_pipeline", imported)
    feeds, lines = {"x": rng.standard_normal((40, 8, 16), np.float32)}, []
    ours = imported(model, ImportOptions(), Report())
    result = validate(model, ours, ImportOptions(), Checks([feeds]), show=lines.append)
    assert result.passed == passes
    assert ("flipped" in lines[0]) == passes


def test_recorded_outputs_are_the_reference(work):
    model = parse("(float[N] a, float[N] b) => (float[] y) { y = Sub(a, b) }")
    (folder := work / "test_data_set_0").mkdir()
    for name, values in {"input_0": [5, 7], "input_1": [1, 2], "output_0": [4, 5.1]}.items():
        onnx.save_tensor(numpy_helper.from_array(np.float32(values)), folder / f"{name}.pb")
    np.savez("in.npz", a=np.ones(3, ">f4"), b=np.ones(3, ">f4"))
    result = validate_model(model, inputs=["in.npz", folder])
    assert [item.matches for item in result.outputs] == [True, False]
    assert "ONNX Runtime does not give the recorded outputs either" in result.message
    flags = ["--validate", "-o", "m.mlir", "--inputs", folder, "--inputs", "in.npz"]
    cli(write(model, "m.onnx"), *flags, "--atol", "0.2")


def test_flags_and_the_device_reach_iree():
    model = parse("(float[2] x) => (float[] y) { y = Neg(x) }")
    result = validate_model(model, iree_flags=["--iree-nonsense"])
    assert (result.stage, "--iree-nonsense" in result.message) == ("compile", True)
    generic = ["--iree-llvmcpu-target-cpu=generic"]
    assert validate_model(model, iree_flags=generic, device="local-sync").passed
    assert validate_model(model, device="nonsense").stage == "run"


def test_a_vector_of_one_may_be_declared_as_a_scalar():
    text = """(float[N] x) => (float[N] y) <float c> {
        c = Constant<value = float[1] {2}>()
        y = Mul(x, c)
    }"""
    assert messages(import_model(parse(text))) == ""


def test_a_rounding_that_onnxruntime_leaves_out_is_no_fault():
    text = """(float16[N, 4] x) => (float16[] y) {
        masked = Add(x, lowest)
        y = Softmax(masked)
    }"""
    result = validate_model(parse(text, lowest=np.float16(-65504)))
    assert result.passed


def test_seeded_caches_with_two_names_have_one_length():
    text = """(float[1, S] x, float[1, T] mask, float[1, P] past_a, float[1, Q] past_b)
        => (float[] y) {
        a = Concat<axis = 1>(past_a, x)  b = Concat<axis = 1>(past_b, x)  y = Sum(a, b, mask)
    }"""
    assert validate_model(parse(text)).passed
