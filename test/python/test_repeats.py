"""The text of a repetitive graph is filled in from a sample, and must be MLIR's own."""

import numpy as np
import pytest

from models import floats, parse
from onnx_importer import ImportOptions
from onnx_importer._pipeline import run_pipeline
from onnx_importer._support.diagnostics import Report
from onnx_importer._write import Request

LAYER = """
    c# = Constant<value = float[2] {1, 2}>()  s# = Shape(x#)
    f# = ConstantOfShape<value = float[1] {3}>(s#)  a# = Add(f#, c#)  m# = MatMul(a#, w)
    l#, r# = Split<axis = 1>(m#)  j# = Concat<axis = 1>(r#, l#)  k# = Clip(j#, "", top)
    n#, "", d# = LayerNormalization<epsilon = 1e-7>(k#, gain)
    o# = custom.Op<text = "a(b) \\" {torch.onnx.value = dense_resource<x>">(d#)
    x@ = Mul(n#, d#)"""


def layered(extra=""):
    body = "".join(LAYER.replace("#", str(i)).replace("@", str(i + 1)) for i in range(100))
    text = f"(float[N, 2] x0, float[2] gain) => (float[] x100, float[] r3) {{ {body} {extra} }}"
    return parse(text, w=floats(2, 2), top=np.float32(9), large=floats(2000))


@pytest.mark.parametrize(
    ("extra", "options", "is_filled_in"),
    [
        ("", {}, True),
        ("", {"elide_weights": True}, True),
        ("", {"externalize_params": True, "externalize_inputs_threshold": 1}, True),
        ("", {"externalize_params": True, "num_elements_threshold": 2}, False),
        ('t = Constant<value = string[1] {"a"}>()', {}, False),
    ],
)
def test_text_is_what_mlir_prints(extra, options, is_filled_in, work, monkeypatch):
    def written(name):
        imported = run_pipeline(layered(extra), ImportOptions(**options), Report())
        imported.write(Request(f"{name}.mlir"))
        imported.write(Request(f"{name}.mlirbc"))
        files = [(work / f"{name}.{suffix}").read_bytes() for suffix in ("mlir", "mlirbc")]
        return imported.emitted.text is not None, files

    monkeypatch.setattr("onnx_importer._write.mlir.module.MIN_NODES", 100)
    was_filled_in, quick = written("quick")
    monkeypatch.setattr("onnx_importer._write.mlir.module.MIN_NODES", 10**9)
    assert (was_filled_in, written("slow")) == (is_filled_in, (False, quick))
