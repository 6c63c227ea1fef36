import copy
import os
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from models import cli, external, floats, messages, parse, write
from onnx_importer import ImportOptions, OnnxImportError, _compile, import_model, validate_model
from onnx_importer._backends.toolchains import time_allowed
from onnx_importer._check.validate import original, validate
from onnx_importer._check.validate.reference import run_reference
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support import waiting
from onnx_importer._support.checks import Checks
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.worker import Worker
from onnx_importer._write import Request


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
    monkeypatch.setattr(_compile, "_MAX_INLINE_BYTES", 1000)
    cli(*model)
    first, *sets, last = capfd.readouterr().out.splitlines()
    assert "as parameters" in first
    assert "set 3: seeded inputs with N=1" in sets
    assert last.endswith(": ok")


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


HALF = "(float[N, 64] x) => (float[] y) { h = Cast<to = 10>(x) s = MatMul(h, w) t = MatMul(s, w)"
QUANTIZED = """(float[N, 4] x) => (float[] y) <float half = {0.5}> {
    a = Sin(x)
    q = QuantizeLinear(a, scale, zero)
    d = DequantizeLinear(q, scale, zero)
    y = Mul(d, half)
}"""


def test_all_sets_take_one_compile(monkeypatch):
    compiles, compile_module = [], _compile.compile_module
    monkeypatch.setattr(_compile, "compile_module", lambda *a: compiles.append(compile_module(*a)))
    result = validate_model(parse("(float[N, M] x) => (float[] y) { y = Neg(x) }"))
    assert result.passed
    assert len(result.outputs) > 2
    assert [(item.name, item.input_set, item.error) for item in result.outputs] == [
        ("y", index, 0) for index in range(len(result.outputs))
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

    monkeypatch.setattr(original, "run_pipeline", imported)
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

    monkeypatch.setattr(original, "run_pipeline", imported)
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
    with pytest.raises(OnnxImportError, match="no device 'nonsense'"):
        validate_model(model, device="nonsense")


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


def test_flips_may_spread_as_far_as_they_do_in_onnxruntime():
    layer = """a# = Mul(x#, gain)  s# = Sin(a#)  q#, scale#, zero# = DynamicQuantizeLinear(s#)
        x@ = DequantizeLinear(q#, scale#, zero#)\n"""
    body = "".join(layer.replace("#", str(i)).replace("@", str(i + 1)) for i in range(5))
    text = f"(float[N] x0) => (float[] y) {{ {body} y = Add(x5, lift) }}"
    model = parse(text, gain=np.float32(9), lift=np.float32(1.5))
    result = validate_model(model, inputs=[{"x0": floats(400_000)}])
    assert result.passed, result.message


def test_seeded_caches_with_two_names_have_one_length():
    text = """(float[1, S] x, float[1, T] mask, float[1, P] past_a, float[1, Q] past_b)
        => (float[] y) {
        a = Concat<axis = 1>(past_a, x)  b = Concat<axis = 1>(past_b, x)  y = Sum(a, b, mask)
    }"""
    assert validate_model(parse(text)).passed


def test_a_probe_that_is_right_does_not_excuse_a_module_that_is_not(work):
    """The delivered module has Erf for Tanh, as a fault of fusion might."""
    text = """(float16[64] x, float[64] z) => (float16[64] y, float[64] plain) {
        t = Tanh(x)  y = Mul(t, gain)  plain = Tanh(z) }"""
    model, lines = parse(text, gain=np.float16(3)), []
    import_model(parse(text.replace("Tanh", "Erf"), gain=np.float16(3))).save("module.mlir")
    options = ImportOptions(temp_dir="temp", keep_temps=True)
    checks = Checks([{"x": floats(64).astype("f2"), "z": floats(64)}])
    ours = run_pipeline(model, options, Report())
    result = validate(model, ours, options, checks, Request("module.mlir"), lines.append)
    assert result.code == "mismatch"
    assert "INCONCLUSIVE, as each step of a probe matches, but the module's" in lines[0]
    assert lines[1].endswith(": MISMATCH")
    assert {path.name for path in work.glob("temp/*/*.vmfb")} == {"module.vmfb", "probe.vmfb"}
    assert [path.name for path in work.glob("temp/*/*.mlirbc")] == ["probe.mlirbc"]


@pytest.mark.sampled(1)
@pytest.mark.parametrize(
    ("body", "code", "message"),
    [
        ("h = Mul(x, big) s = Mul(h, h) y = Div(s, s)", "mismatch", "NaN or infinity"),
        (
            "h = Add(x, big) r = Sub(h, big) y = Mul(r, r)",
            "inconclusive",
            "too large to put down to rounding",
        ),
    ],
    ids=["nan", "bound"],
)
def test_a_rounding_excuses_only_so_much(body, code, message):
    model = parse(f"(float16[2] x) => (float16[2] y) {{ {body} }}", big=np.float16(4096))
    result = validate_model(model, inputs={"x": np.float16([2.5, 0.1])})
    assert (result.code, message in result.message) == (code, True), result.message


def test_nothing_but_nan_is_inconclusive():
    result = validate_model(
        parse("(float[99] x) => (float[] y) { a = Exp(x) n = Neg(a) y = Log(n) }")
    )
    assert (result.passed, result.stage, result.code) == (False, "compare", "inconclusive")


def test_a_branch_that_never_ran_is_named(work, capfd):
    text = """(float[99] x) => (float[99] y) <float far = {1e9}> {
        top = ReduceMax<keepdims = 0>(x)  c = Less(top, far)
        y = If(c) <then_branch = a () => (float[99] p) { p = Neg(x) },
            else_branch = b () => (float[99] q) { q = Abs(x) }> }"""
    cli(write(parse(text), "m.onnx"), "--validate", "--strict", "-o", "m.mlir")
    assert "warning: no set of inputs ran the else_branch of If node 'y'" in capfd.readouterr().err


def test_a_model_that_the_reference_cannot_run_is_still_compiled():
    model = parse("(float[4] x, int64[1] i) => (float[] y) { y = Gather(x, i) }")
    inputs = {"x": floats(4), "i": np.array([4])}
    assert validate_model(model, inputs=inputs, iree_flags=["--iree-nonsense"]).stage == "compile"


def test_the_default_time_limit_grows_with_the_model():
    def allowed(nodes, elements):
        chain = " ".join(f"v{i + 1} = Add(v{i}, w)" for i in range(nodes))
        text = f"(float[1] v0) => (float[] v{nodes}) {{ {chain} }}"
        model = parse(text, w=np.zeros(elements, "f4"))
        return time_allowed(run_pipeline(model, ImportOptions(), Report()).model, None)

    assert 60 < allowed(1, 1) < allowed(1, 10**6) < allowed(50, 1) < 600


def test_a_long_step_says_how_to_change_its_limit(monkeypatch):
    monkeypatch.setattr(waiting, "_PERIOD_SECONDS", 0.001)
    lines, has_spoken = [], threading.Event()
    with waiting.heartbeat("compiling", 120, lambda line: (lines.append(line), has_spoken.set())):
        assert has_spoken.wait(300)
    assert lines[0].endswith("it is stopped at 120 s, which --timeout changes")


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_a_worker_has_telemetry_off_unless_the_user_has_spoken(monkeypatch, given, seen):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if given is not None:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", given)
    with Worker() as worker:
        assert worker.call(os.getenv, "ORT_DISABLE_TELEMETRY") == seen
    assert os.environ.get("ORT_DISABLE_TELEMETRY") == given
