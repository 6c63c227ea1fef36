"""The Python API beyond `import_model`: inspecting, reducing, the backend and the old classes."""

import dataclasses
import io
import unittest

import numpy as np
import pytest
from onnx import helper
from onnx.backend.test import BackendTest
from onnx.backend.test.case.test_case import TestCase as NodeCase
from torch_mlir import ir

from models import external, floats, operators, parse, resources, text_of, write
from onnx_importer import (
    ImportOptions,
    OnnxImportError,
    _compile,
    backend,
    compat,
    import_model,
    inspect_model,
    reduce_model,
    validate_model,
)

AFFINE = "(float[batch, 50] x) => (float[batch, 40] y) { y = MatMul(x, w) }"


def affine():
    return parse(AFFINE, w=floats(50, 40))


def test_bytes_and_streams_import_like_a_proto():
    data = affine().SerializeToString()
    for source in (data, io.BytesIO(data)):
        assert resources(text_of(source)) == {"w": floats(50, 40).tobytes()}
    assert validate_model(io.BytesIO(data)).passed


@pytest.mark.parametrize("source", [affine().graph, io.StringIO("text"), None, b"", b"\xff"])
def test_what_is_no_model_is_refused(source):
    with pytest.raises(OnnxImportError) as caught:
        import_model(source)
    assert caught.value.code == "not-a-model"


def test_an_inspection_is_typed_and_frozen():
    facts = inspect_model(affine())
    assert (facts.inputs[0].name, facts.inputs[0].shape) == ("x", ("batch", 50))
    assert (facts.largest_tensors[0].bytes, facts.opsets["ai.onnx"]) == (8000, 17)
    assert (facts.model, facts.model_bytes > 8000) == (None, True)
    with pytest.raises(dataclasses.FrozenInstanceError):
        facts.inputs[0].name = "z"


def test_messages_name_options_but_leave_names_alone():
    with pytest.raises(OnnxImportError, match=r"^dims: there is no named input dimension '--dim'"):
        validate_model(affine(), ImportOptions(dims={"--dim": 1}))


def test_a_model_that_does_not_import_is_a_result():
    result = validate_model(b"\xff")
    assert (result.passed, result.stage, result.code) == (False, "import", "not-a-model")


def test_reduce_model(work):
    text = "(float[2, 3, 4] x) => (float[] y) { a = Relu(x) y = Hardmax<axis = 1>(a) }"
    result = reduce_model(parse(text, 11), "least.onnx", ImportOptions(legalize=False))
    assert (result.stage, result.operators) == ("compare", ("Hardmax",))
    assert [path.name for path in result.files[:2]] == ["least.onnx", "least.npz"]
    assert {path.name for path in result.files} == {path.name for path in work.iterdir()}


def test_a_partial_shape_keeps_the_other_sizes():
    model = parse("(float[N, C, 4] x, float[C] s) => (float[] y) { y = Neg(x) }")
    text = text_of(model, input_shapes={"x": [None, 3, None]})
    assert "(%arg0: !torch.vtensor<[?,3,4],f32>, %arg1: !torch.vtensor<[3],f32>)" in text


def test_the_backend_takes_inputs_in_any_form_and_returns_the_right_dtypes():
    text = "(uint8[N] a, float[N] b) => (uint8[] c, bool[] d) { c = Add(a, a) d = IsNaN(b) }"
    prepared, a, b = backend.prepare(parse(text)), np.uint8([100, 3]), np.float32([np.nan, 1])
    for outputs in (prepared.run([a, b]), prepared.run({"b": b, "a": a})):
        assert (outputs[0].dtype, outputs["c"].tolist()) == (np.uint8, [200, 6])
        assert (outputs["d"].dtype, outputs[1].tolist()) == (bool, [True, False])
    with pytest.raises(OnnxImportError, match="has 2 inputs, not 1"):
        prepared.run([a])
    assert backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [b])[0][1] == -1


def test_the_backend_refuses_what_it_cannot_honour():
    text = """(float[N] a, float[N] b, float[M] one, float scale) => (float[] y) {
        s = Add(a, b)  t = Mul(s, scale)  u = Squeeze(one, first)  y = Mul(t, u) }"""
    prepared = backend.prepare(parse(text, scale=np.float32(2), first=np.int64([0])))
    x = np.float32([1, 2])
    feeds = {"a": x, "b": x, "one": x[:1]}
    for changed, message in [
        ({"c": x}, "there is no input 'c'"),
        ({"scale": np.float32(5)}, "'scale' was compiled in as a constant"),
        ({"b": np.float32([1, 2, 3])}, "it stopped"),
        ({"one": x}, "it stopped: squeeze operation possible"),
    ]:
        with pytest.raises(OnnxImportError, match=message):
            prepared.run(feeds | changed)
    assert prepared.run(feeds)["y"].tolist() == [4, 8]


@pytest.mark.sampled(0)
def test_the_backend_checks_sizes_for_a_module_that_cannot():
    model = parse("(float[N] a, float[N] b) => (float[] y) { y = Add(a, b) }")
    prepared = backend.prepare(model, options=ImportOptions(target="tosa"))
    with pytest.raises(OnnxImportError, match="'N' is 2 in axis 0 of 'a', but 1 in axis 0 of 'b'"):
        prepared.run([floats(2), floats(1)])


def test_the_backend_leaves_large_weights_in_place(work, monkeypatch):
    monkeypatch.setattr(_compile, "_MAX_INLINE_BYTES", 1000)
    model = parse(AFFINE)
    model.graph.initializer.append(external("w", [50, 40], "w.bin"))
    floats(50, 40).tofile("w.bin")
    options = ImportOptions(temp_dir="temp", keep_temps=True)
    (y,) = backend.prepare(write(model, "m.onnx"), options=options).run(floats(3, 50))
    np.testing.assert_allclose(y, floats(3, 50) @ floats(50, 40), atol=1e-4)
    (module,) = work.glob("temp/*/module.mlirbc")
    assert module.stat().st_size < 4000


@pytest.mark.parametrize(("offset", "failures"), [(0, 0), (1, 1)])
def test_onnx_can_drive_the_backend(monkeypatch, offset, failures):
    data = [([floats(3, 50)], [floats(3, 50) @ floats(50, 40) + offset])]
    case = NodeCase("test_affine", "affine", None, None, affine(), data, "node", 1e-3, 1e-4)
    # onnx takes long to generate all its own cases.
    monkeypatch.setattr(
        "onnx.backend.test.runner.load_model_tests", lambda kind: [case] * (kind == "node")
    )
    result = unittest.TestResult()
    BackendTest(backend).test_suite.run(result)
    assert (result.testsRun - len(result.skipped), result.errors) == (1, [])
    assert len(result.failures) == failures


def test_the_old_classes_import_into_a_module_of_the_caller():
    info = compat.ModelInfo(affine(), config=compat.Config())
    module = info.create_module(context=ir.Context())
    compat.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    compat.NodeImporter.define_function(
        info.main_graph, module.operation, private=True
    ).import_all()
    assert module.operation.verify()
    assert operators(module) == ["MatMul", "MatMul"]
    assert "func.func private @main_0" in str(module)
    assert set(resources(str(module)).values()) == {floats(50, 40).tobytes()}


def test_the_old_classes_take_what_the_checker_would_refuse():
    model = affine()
    model.graph.node.append(helper.make_node("Identity", [model.graph.input[0].name], [""]))
    info = compat.ModelInfo(model)
    module = info.create_module()
    compat.NodeImporter.define_function(info.main_graph, module.operation).import_all()
    assert "MatMul" in operators(module)
