import os
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors
from iree import runtime
from onnx import TensorProto, helper, numpy_helper

from models import cli, external, floats, holding, messages, parse, resources, text_of, write
from numeric import assert_matches, assert_outputs
from onnx_importer import ImportOptions, OnnxImportError, import_model
from onnx_importer._backends.toolchains import iree
from onnx_importer._ir.tensors.weights import Span

PARAMETERS = ImportOptions(externalize_params=True)
FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")
WIDENED = [
    ml_dtypes.int4,
    ml_dtypes.uint4,
    *(getattr(ml_dtypes, f"float8_{name}") for name in FLOAT8),
]
INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
NATIVE = [ml_dtypes.bfloat16, "f2", "f4", "bool", "c8", *INTEGERS]


def keys(text):
    return re.findall(r'parameter\.named<"[^"]*"::"([^"]*)">', text)


def stored(path):
    """Read a parameter file with its format's own library."""
    if Path(path).suffix == ".safetensors":
        return {
            k: bytes(entry["data"]) for k, entry in safetensors.deserialize(Path(path).read_bytes())
        }
    index = runtime.ParameterIndex()
    index.load(str(path))
    return {key: bytes(entry.file_view) for key, entry in index.items()}


def test_every_dtype_in_both_formats_and_in_place(work):
    """Each weight is picked from at run time, so that none of it is folded away."""
    arrays = {
        f"w{i}": ((np.arange(9000) * 5 % 13 - 6) * (1 + 1j if dtype == "c8" else 1)).astype(dtype)
        for i, dtype in enumerate([*NATIVE, *WIDENED])
    }
    ids, nodes, expected = np.int64([8999, 0, 1, 2, 4097, 12]), [], []
    for name, array in arrays.items():
        is_widened = array.dtype in WIDENED
        nodes.append(f"c{name} = {'Cast<to = 1>' if is_widened else 'Identity'}({name})")
        nodes.append(f"y{name} = Gather(c{name}, ids)")
        expected.append(array[ids].astype(np.float32) if is_widened else array[ids])
    model = parse(f"(int64[6] ids) => () {{ {' '.join(nodes)} }}", 21, **arrays)
    model.graph.output.extend(helper.make_empty_tensor_value_info(f"y{name}") for name in arrays)
    result = import_model(write(model, "m.onnx"), PARAMETERS)
    for name in ("p.irpa", "p.safetensors"):
        result.save("m.mlirbc", parameters=name)
        assert stored(name) == {t.name: t.raw_data for t in model.graph.initializer}
    iree.compile_module(work / "m.mlirbc", work / "m.vmfb")
    for source in (work / "p.irpa", work / "p.safetensors", result.parameter_index()):
        assert_outputs(iree.run_module(work / "m.vmfb", [ids], {"model": source}), expected, 0, 0)


@pytest.mark.parametrize(
    "options", [{}, {"externalize_params": True}], ids=["inline", "parameters"]
)
def test_4_bit_weights_of_any_shape(options, work):
    shapes = [(8, 16), (2, 3, 32), (64, 32), (182, 2, 3), (30, 22), (27, 39), (150, 1000), (9, 30)]
    rng, arrays, nodes, expected = np.random.default_rng(0), {}, [], []
    for i, shape in enumerate(shapes):
        arrays[f"w{i}"] = rng.integers(-8, 8, shape).astype(WIDENED[i % 2])
        nodes.append(f"c{i} = Cast<to = 1>(w{i}) y{i} = Mul(c{i}, x)")
        expected.append(arrays[f"w{i}"].astype(np.float32) * 3)
    model = parse(f"(float x) => () {{ {' '.join(nodes)} }}", 21, **arrays)
    model.graph.output.extend(helper.make_empty_tensor_value_info(f"y{n[1:]}") for n in arrays)
    result = import_model(write(model, "m.onnx"), ImportOptions(**options))
    assert messages(result) == ""
    result.save("m.mlirbc", parameters="p.irpa" if options else None)
    if options:
        assert stored("p.irpa") == {t.name: t.raw_data for t in model.graph.initializer}
    iree.compile_module(work / "m.mlirbc", work / "m.vmfb")
    scopes = {"model": work / "p.irpa"} if options else {}
    assert_outputs(iree.run_module(work / "m.vmfb", [np.float32(3)], scopes), expected, 0, 0)


def test_f64_stays_inline_and_right():
    model = parse("(double[200] x) => (double[200] y) { y = Add(x, w) }", w=np.arange(200.0))
    result = import_model(model, PARAMETERS)
    assert "1 f64 weight kept inline ('w')" in messages(result)
    assert resources(str(result.module))["w"] == np.arange(200.0).tobytes()


def test_keys_are_the_names_made_unique():
    model = parse(
        """(float[100] x, bool c) => (float[100] y) {
            k = Constant<value_int = 0>()
            b = If(c) <then_branch = t () => (float[100] w) {}, else_branch = e ()
                => (float[100] w) {}>
            y = Sum(x, k, b, "enc:w", enc_w, main)
        }""",
        **{name: floats(100, seed=i) for i, name in enumerate(["enc:w", "enc_w", "main"])},
    )
    tensors = [numpy_helper.from_array(floats(100, seed=i), "w") for i in (5, 6, 7)]
    model.graph.node[0].attribute[0].CopyFrom(helper.make_attribute("value", tensors.pop()))
    for branch in model.graph.node[1].attribute:
        branch.g.initializer.append(tensors.pop())
    feeds = [{"x": floats(100), "c": np.array(c)} for c in (True, False)]
    result = assert_matches(model, *feeds, externalize_params=True)
    assert sorted(keys(str(result.module))) == ["enc:w", "enc_w", "k", "main", "w", "w_1"]


def test_operands_that_a_lowering_reads_stay_inline():
    model = parse(
        "(int8[2, 3] q) => (float[] y) { x = DequantizeLinear(q, s, z) h = Add(x, w) "
        "y = Reshape(h, shape) }",
        s=np.float32(0.5),
        z=np.int8(1),
        w=floats(3),
        shape=[3, 2],
    )
    result = assert_matches(model, externalize_params=True, num_elements_threshold=0)
    assert keys(str(result.module)) == ["w"]


def test_flags_of_iree_import_onnx(work):
    model = parse(
        "(float[4] x, float[4] given) => (float[] y) { y = Sum(x, given, four, one) }",
        four=floats(4),
        one=floats(1),
    )
    flags = "--externalize-params --num-elements-threshold 4 --params-scope mine --large-model"
    flags += " --param-gb-threshold 0.5 --externalize-inputs-threshold 1"
    (work / "out").mkdir()
    cli(write(model, "m.onnx"), "-o", "out/net.mlir", *flags.split(), "--validate")
    text = (work / "out/net.mlir").read_text()
    assert (keys(text), text.count('<"mine"::'), "%arg1" in text) == (["given", "four"], 2, False)
    assert stored("out/net_params.irpa") == {"four": floats(4).tobytes()}
    with pytest.raises(OnnxImportError, match="the model has 2 inputs"):
        text_of(model, externalize_params=True, externalize_inputs_threshold=2)


@pytest.mark.parametrize("name", ["p.irpa", "p.safetensors"])
def test_file_without_parameters(work, name):
    import_model(parse("(float x) => (float y) { y = Neg(x) }"), PARAMETERS).save(
        "o.mlir", parameters=name
    )
    assert stored(name) == {}


def test_key_that_iree_cannot_find_in_safetensors(work):
    result = import_model(holding(numpy_helper.from_array(floats(100), 'a"b')), PARAMETERS)
    with pytest.raises(OnnxImportError, match=r"Save the parameters to an \.irpa"):
        result.save("o.mlir", parameters="p.safetensors")
    result.save("o.mlir", parameters="p.irpa")
    assert list(stored("p.irpa")) == ['a"b']


@pytest.mark.parametrize(
    "flags", ["--externalize-params --no-save-params", "--inspect", "--elide-weights"]
)
def test_no_large_weight_is_read(work, monkeypatch, capfd, flags):
    with open("w.bin", "wb") as file:
        file.truncate(10**10)
    model = write(holding(external("w", [10**10], "w.bin", TensorProto.UINT8)), "m.onnx")
    chunks = Span.chunks

    def small_chunks(span):
        assert span.size < 1000
        return chunks(span)

    monkeypatch.setattr(Span, "chunks", small_chunks)
    cli(model, *flags.split())
    assert "[10000000000]" in capfd.readouterr().out
    assert sorted(os.listdir()) == ["m.onnx", "w.bin"]
