import sys

import numpy as np
import pytest

from models import cli, external, floats, parse, write
from onnx_importer import OnnxImportError
from onnx_importer._validate import runner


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
    first, second = capfd.readouterr().out.splitlines()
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
