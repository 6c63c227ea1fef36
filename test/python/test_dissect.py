"""Cutting a model, saving its tensors, and finding the node that diverges."""

import subprocess

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devtools import upstream
from models import cli, floats, parse, write
from numeric import legalized, onnxruntime_outputs
from onnx_importer import ImportOptions, OnnxImportError, backend, inspect_model, validate_model

W = floats(4, 4)
TEXT = """(float[B, L, 4] x, float[B, 1, 1] gain) => (float[] y, float[] z) {
    a = MatMul(x, w) b, c = Split<axis = 2>(a) d = Concat<axis = 1>(b, c)
    y = Mul(d, gain) z = Tanh(c) }"""
FEEDS = {"x": floats(2, 3, 4), "gain": floats(2, 1, 1)}
WRONG = 'DepthToSpace<blocksize = 3, mode = "CRD">'


@settings(max_examples=25)
@given(st.lists(st.sampled_from("wabcd"), max_size=2, unique=True), st.sets(st.sampled_from("dyz")))
def test_a_part_gives_the_values_of_the_whole(starts, ends):
    whole = parse(TEXT, w=W)
    whole.graph.output.extend(onnx.ValueInfoProto(name=name) for name in "abcd")
    values = FEEDS | {"w": W} | dict(zip("yzabcd", onnxruntime_outputs(whole, FEEDS), strict=True))
    try:
        part = legalized(parse(TEXT, w=W), from_values=starts, to_values=sorted(ends))
    except OnnxImportError as error:
        assert "no output follows from" in str(error)  # noqa: PT017
        return
    names = [value.name for value in part.graph.input]
    assert set(starts) <= set(names)
    results = onnxruntime_outputs(part, {name: values[name] for name in names})
    for name, result in zip(sorted(ends) or "yz", results, strict=True):
        np.testing.assert_allclose(result, values[name], 1e-5)


def test_a_weight_becomes_an_input():
    options = ImportOptions(from_values="w", to_values="a")
    prepared = backend.prepare(parse(TEXT, w=W), options=options)
    np.testing.assert_allclose(
        prepared.run({"x": FEEDS["x"], "w": 2 * W})["a"], 2 * FEEDS["x"] @ W, 1e-4
    )


def test_a_cut_goes_with_the_flags_for_shapes():
    options = ImportOptions(
        from_values=["d"], to_values=["y"], dims={"L": 3}, frozen_inputs={"gain": FEEDS["gain"]}
    )
    assert validate_model(parse(TEXT, w=W), options).passed
    inputs = inspect_model(parse(TEXT, w=W), ImportOptions(from_values="d", to_values="y")).inputs
    assert [(item.name, list(item.shape)) for item in inputs][1] == ("d", ["B", "d[1]", 2])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--to", "gian"], "Did you mean 'gain'"),
        (["--from", "p"], "inside If node 'y'"),
        (["--from", "x", "--to", "gain"], "no output follows from 'x'"),
    ],
)
def test_a_bad_name_is_explained(work, flags, cause):
    text = """(float[2] x, bool gain) => (float[] y) { y = If(gain) <
        then_branch = a () => (float[] p) { p = Neg(x) },
        else_branch = b () => (float[] q) { q = Abs(x) }> }"""
    with pytest.raises(OnnxImportError, match=cause):
        cli(write(parse(text), "m.onnx"), "-o", "m.mlir", *flags)


def test_saved_tensors_are_read_back(work, capfd):
    def first_input(folder):
        return (work / folder / "test_data_set_0/input_0.pb").read_bytes()

    cli(write(parse(TEXT, w=W), "m.onnx"), "-o", "m.mlir", "--save-tensors", "saved")
    count = len(list(work.glob("saved/*")))
    ours, theirs = (
        onnx.load_tensor(f"saved/test_data_set_0/{x}output_1.pb") for x in ("iree/", "")
    )
    assert ours.name == theirs.name == "z"
    np.testing.assert_allclose(*map(onnx.numpy_helper.to_array, (ours, theirs)), 1e-3, 1e-5)
    result = validate_model("m.onnx", inputs="saved", save_tensors="again")
    assert (result.passed, len(result.outputs)) == (True, 2 * count)
    assert first_input("again") == first_input("saved")

    validate_model("m.onnx", seed=1, save_tensors="again")
    assert first_input("again") != first_input("saved")
    validate_model("m.onnx", inputs=FEEDS, save_tensors="saved")
    assert [path.name for path in work.glob("saved/*")] == ["test_data_set_0"]
    (work / "saved/test_data_set_0/iree").rename("elsewhere")
    with pytest.raises(OnnxImportError, match="which it has not written"):
        validate_model("m.onnx", save_tensors="saved")


def test_the_node_that_diverges_is_found_in_a_branch_of_a_loop():
    text = f"""(float[1, 18, 2, 2] x, int64 n) => (float[] y) <bool yes = {{1}}, int64 two = {{2}},
        int64[4] back = {{1, 18, 2, 2}}> {{
        y = Loop(n, yes, x) <body = body (int64 i, bool go, float[] s) => (bool on, float[] t) {{
            on = Identity(go) late = Equal(i, two)
            t = If(late) <
                then_branch = a () => (float[] p) {{
                    q = Sin(s) r = {WRONG}(q) p = Reshape(r, back) }},
                else_branch = b () => (float[] e) {{ e = Neg(s) }}>
        }}> }}"""
    feeds = {"x": floats(1, 18, 2, 2), "n": np.array(4)}
    message = validate_model(parse(text), ImportOptions(legalize=False), inputs=feeds).message
    assert "diverges is DepthToSpace node 'r'" in message
    assert "in the then_branch of If node 't'.\nThat is in iteration 2 of Loop node 'y'" in message


@pytest.mark.parametrize("dtype", ["float", "int32", "uint8"])
@pytest.mark.sampled(2)
def test_the_script_fails_until_the_module_is_right(work, dtype):
    text = f"({dtype}[1, 18, 2, 2] x) => ({dtype}[] y) {{ y = {WRONG}(x) }}"
    with pytest.raises(OnnxImportError, match="disagree"):
        cli(write(parse(text), "m.onnx"), "--no-legalize", "--reduce", "it's least.onnx")
    done = subprocess.run([work / "it's least.sh"], capture_output=True, text=True, cwd="/")
    assert (done.returncode, "iree-base-compiler 3" in done.stdout) == (1, True)
    assert "does not match" in done.stdout
    cli("it's least.onnx", "-o", "it's least.mlir")
    done = subprocess.run([work / "it's least.sh"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_workaround_gets_a_script_that_fails(work):
    upstream.main(["bugs", "--only", "concat-shared-beginning"])
    script = work / "bugs/concat-shared-beginning/least.sh"
    assert "does not match" in subprocess.run([script], capture_output=True, text=True).stdout
