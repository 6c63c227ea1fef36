"""Compiling, keeping and loading a module, and timing it."""

import json
import subprocess
import sys

import numpy as np
import pytest

from models import cli, floats, parse, write
from onnx_importer import (
    ImportOptions,
    OnnxImportError,
    _compile,
    backend,
    benchmark_model,
    compile_model,
)
from onnx_importer._backends.toolchains import iree

W = floats(16, 8)
X = floats(3, 16, seed=1)
NAME = 'a "b" \\ é'


def linear():
    model = parse(
        "(float[N, 16] x) => (float[] y, uint8[] z) { y = MatMul(x, w) z = Cast<to = 2>(x) }", w=W
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = model.graph.node[1].input[0] = NAME
    return model


def assert_runs(prepared):
    assert (prepared.input_names, prepared.output_names) == ((NAME,), ("y", "z"))
    results = prepared.run({NAME: abs(X)})
    np.testing.assert_allclose(results["y"], abs(X) @ W, 1e-4, 1e-5)
    assert results["z"].dtype == np.uint8
    assert results["y"].flags.writeable


def test_a_binary_runs_by_name_without_its_model(work, capfd):
    cli(write(linear(), "m.onnx"), "-o", "m.vmfb", "-v")
    assert "note: iree-compile " in capfd.readouterr().err
    (work / "m.onnx").unlink()
    assert_runs(loaded := backend.load("m.vmfb", "local-sync"))
    with pytest.raises(OnnxImportError, match=r"but the input is float\[N,16\]"):
        loaded.run([X[:, :4]])
    with pytest.raises(OnnxImportError, match="compiled for local-task, and cannot run on 'cuda'"):
        backend.load("m.vmfb", "cuda")


def test_large_weights_stay_in_a_file_of_their_own(work, monkeypatch):
    monkeypatch.setattr(_compile, "_MAX_INLINE_BYTES", 100)
    backend.prepare(write(linear(), "m.onnx"), "local-sync").save("first.vmfb")
    backend.load("first.vmfb").save("second.vmfb")
    cli("m.onnx", "-o", "third.vmfb", "--validate")
    for name in ("first", "second", "third"):
        assert W.tobytes() not in (work / f"{name}.vmfb").read_bytes()
        assert_runs(backend.load(f"{name}.vmfb"))
    (work / "first_params.irpa").rename("moved.irpa")
    with pytest.raises(OnnxImportError, match=r"cannot read the parameters 'first_params\.irpa'"):
        backend.load("first.vmfb")
    assert_runs(backend.load("first.vmfb", parameters="moved.irpa"))


def test_a_binary_that_does_not_fit_is_refused(work, monkeypatch):
    monkeypatch.setattr(_compile, "version_of", lambda _: "3.1.0")
    compile_model(linear(), "old.vmfb")
    cli(write(linear(), "m.onnx"), "-o", "m.mlir")
    iree.compile_module(work / "m.mlir", work / "plain.vmfb")
    (work / "cut.vmfb").write_bytes((work / "old.vmfb").read_bytes()[:500])
    (work / "empty.vmfb").touch()
    for name, cause in {
        "old.vmfb": r"is from IREE 3\.1\.0, but this is",
        "plain.vmfb": "has no names",
        **dict.fromkeys(("cut.vmfb", "empty.vmfb", "m.onnx"), "is no module for this version"),
    }.items():
        with pytest.raises(OnnxImportError, match=cause) as caught:
            backend.load(name)
        assert caught.value.code == "bad-binary"


def test_a_failure_names_its_node_and_writes_nothing(work):
    text = '(float[2, 3, 3] x) => (float[] y) { y = Einsum<equation = "bij,bjk">(x, x) }'
    (work / "m.vmfb").write_text("old")
    with pytest.raises(OnnxImportError, match="The compiler blames Einsum node 'y'"):
        compile_model(parse(text), "m.vmfb", ImportOptions(legalize=False))
    assert (work / "m.vmfb").read_text() == "old"


def test_a_gpu_is_gated_without_one_and_without_onnxruntime(work):
    (work / "zoo").mkdir()
    write(linear(), "zoo/m.onnx")
    (work / "hidden").mkdir()
    (work / "hidden/onnxruntime.py").write_text("raise SystemExit('loaded')")
    flags = ["zoo", "--output-dir", "out", "--target", "iree-cuda"]
    command = [sys.executable, "-m", "onnx_importer", *flags, "--compile", "--report", "r.json"]
    subprocess.run(["env", "PYTHONPATH=hidden", *command], check=True)
    assert b"sm_80" in (work / "out/m.vmfb").read_bytes()
    (entry,) = json.loads((work / "r.json").read_text())["models"]
    assert (entry["compiled"], entry["validated"], entry["compile_seconds"] > 0) == (
        True,
        False,
        True,
    )
    with pytest.raises(OnnxImportError, match="1 worse than the baseline"):
        cli(*flags, "--baseline", "r.json")


def test_a_missing_device_is_no_fault_of_the_model(work):
    assert not backend.supports_device("no-such")
    with pytest.raises(OnnxImportError, match="IREE has no device 'no-such'") as caught:
        cli(write(linear(), "m.onnx"), "--output-dir", "out", "--validate", "--device", "no-such")
    assert caught.value.code == "no-device"


def test_a_benchmark_finds_the_costly_node_and_the_faster_form():
    text = """(float[N, 32, H, H] x) => (float[] y, float[] z) {
        y = Conv<pads = [1, 1, 1, 1]>(x, w) z = ReduceMax(x) }"""
    model = parse(text, w=floats(32, 32, 3, 3))
    result = benchmark_model(model, inputs={"x": floats(1, 32, 30, 30)})
    assert result.validation.passed
    assert min(result.compile_seconds, result.run_seconds, result.reference_seconds) > 0
    assert sum(item.share for item in result.dispatches) == pytest.approx(1)
    assert {"Conv", "ReduceMax"} == {name for item in result.dispatches for name in item.operators}
    assert result.faster_dims == {"N": 1, "H": 30}


def test_a_wrong_module_is_not_timed(work, capfd):
    text = (
        '(float[1, 18, 2, 2] x) => (float[] y) { y = DepthToSpace<blocksize = 3, mode = "CRD">(x) }'
    )
    with pytest.raises(OnnxImportError, match="disagree"):
        cli(write(parse(text), "m.onnx"), "--benchmark", "--no-legalize")
    assert "times its time" not in capfd.readouterr().out
    cli("m.onnx", "--output-dir", "out", "--benchmark", "--threads", "2", "--report", "r.json")
    (entry,) = json.loads((work / "r.json").read_text())["models"]
    assert min(entry["run_seconds"], entry["reference_seconds"]) > 0
