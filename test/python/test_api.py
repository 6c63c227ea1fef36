import gc
import importlib.resources
import os
import signal

import pytest
from torch_mlir import ir, passmanager

import onnx_importer
from devtools.backends import BACKEND_PIPELINE
from models import floats, parse, resources, write
from onnx_importer import ImportOptions, OnnxImportError, import_model

WEIGHTS = floats(40, 50)


def model():
    return parse("(float[N, 40] x) => (float[N, 50] y) { y = MatMul(x, w) }", w=WEIGHTS)


def test_public_surface():
    assert onnx_importer.__all__ == [
        "BenchmarkResult",
        "Diagnostic",
        "ImportOptions",
        "ImportResult",
        "Inspection",
        "OnnxImportError",
        "ReductionResult",
        "ValidationResult",
        "benchmark_model",
        "compile_model",
        "import_model",
        "inspect_model",
        "reduce_model",
        "validate_model",
    ]
    members = [name for name in vars(onnx_importer.ImportResult) if not name.startswith("_")]
    assert members == ["diagnostics", "module", "save", "parameter_index"]
    public = {path.name for path in importlib.resources.files(onnx_importer).iterdir()}
    assert {name for name in public if not name.startswith("_")} == {
        "backend.py",
        "compat.py",
        "py.typed",
        "rules.py",
    }


def test_proto_is_neither_changed_nor_needed_afterwards():
    proto = model()
    result = import_model(proto, ImportOptions(opset_version=20, dims={"N": 1}))
    assert proto == model()
    proto.Clear()
    assert resources(str(result.module))["w"] == WEIGHTS.tobytes()


def test_module_outlives_the_result_and_its_files(work):
    module = import_model(write(model(), "m.onnx")).module
    os.unlink("m.onnx")
    gc.collect()
    assert resources(str(module))["w"] == WEIGHTS.tobytes()


def test_several_imports_into_the_callers_context():
    context, other = ir.Context(), model()
    other.graph.initializer[0].raw_data = (-WEIGHTS).tobytes()
    modules = [import_model(proto, context=context).module for proto in (model(), other)]
    assert all(module.context is context for module in modules)
    found = [list(resources(str(module)).values()) for module in modules]
    assert found == [[WEIGHTS.tobytes()], [(-WEIGHTS).tobytes()]]


@pytest.mark.parametrize("name", ["out.mlir", "out.mlirbc"])
def test_save_writes_what_the_passes_made(work, name):
    result = import_model(model())
    with result.module.context:
        passmanager.PassManager.parse(BACKEND_PIPELINE).run(result.module.operation)
        result.save(name)
        text = str(ir.Module.parse((work / name).read_bytes()))
    assert "torch.aten.m" in text
    assert WEIGHTS.tobytes().hex().upper() in text


def test_diagnostics_and_strict(capfd):
    proto = parse("(float[2] x) => (float[3] y) { y = Neg(x) }")
    (warning,) = import_model(proto).diagnostics
    assert warning.severity == "warning"
    assert str(warning).startswith("warning: value 'y' is declared as float[3]")
    with pytest.raises(OnnxImportError, match="strict makes an error of 1 warning:\nvalue 'y'"):
        import_model(proto, ImportOptions(strict=True))
    assert capfd.readouterr() == ("", "")


def test_parameters_need_their_option(work):
    result = import_model(model())
    for misuse in (result.parameter_index, lambda: result.save("o.mlir", parameters="p.irpa")):
        with pytest.raises(OnnxImportError, match="externalize_params"):
            misuse()


def test_no_trace_in_the_process(work):
    def state():
        gc.collect()
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return os.getcwd(), handlers, dict(os.environ), len(os.listdir("/dev/fd")), gc.isenabled()

    before = state()
    for _ in range(3):
        import_model(model()).save("out.mlir")
    assert state() == before
