"""Small models that ask for much, sources that change, and surroundings that fail."""

import gc
import os
import resource
import shutil
import signal
import subprocess
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from torch_mlir import ir

from models import cli, external, floats, holding, messages, parse, resources, text_of, write
from numeric import assert_matches
from onnx_importer import ImportOptions, OnnxImportError, import_model
from onnx_importer._infer import evaluation
from onnx_importer._infer.sweep import Sweep
from onnx_importer._read.load import load, wire
from onnx_importer._support import thresholds
from onnx_importer._support.diagnostics import Report
from onnx_importer._write import bytecode, outputs
from processes import run, start

NEGATION = "(float[N, 2] x) => (float[] y) { y = Neg(x) }"
on_linux = pytest.mark.skipif(
    not os.path.exists("/proc/thread-self/children"), reason="needs /proc"
)


def with_data_file(name="m.onnx", count=1 << 20):
    np.zeros(count, np.float32).tofile("w.bin")
    os.utime("w.bin", (1e9, 1e9))
    return write(holding(external("w", [count], "w.bin")), name)


def test_a_data_file_that_is_rewritten_while_it_streams(work):
    with start(with_data_file()) as process:
        process.stdout.read(1000)
        with open("w.bin", "r+b") as file:
            file.write(b"new!")
        errors = process.communicate()[1]
    assert process.returncode == 1
    assert b"changed during the import" in errors


@pytest.mark.parametrize("name", ["m.onnx", "w.bin", "x.npy"])
def test_no_output_lands_after_a_source_has_changed(work, monkeypatch, name):
    model = parse("(float[2] x) => (float[] y) { y = Add(x, w) }")
    model.graph.initializer.append(external("w", [2], "w.bin"))
    floats(2).tofile("w.bin")
    np.save("x.npy", floats(2))
    monkeypatch.setattr(outputs, "_require_space", lambda _: os.utime(name, (1e9, 1e9)))
    with pytest.raises(OnnxImportError, match=f"{name}' changed during the import"):
        cli(write(model, "m.onnx"), "--freeze-input", "x=x.npy", "-o", "out.mlir")
    assert not (work / "out.mlir").exists()


def rebuilds(tool, target):
    """Tell whether the tool would run the import again, from its depfile."""
    if tool == "make":
        Path("Makefile").write_text("%.mlir:\n\t@echo rebuilt\n-include out.d\n")
        return b"rebuilt" in subprocess.run(["make", target], capture_output=True).stdout
    rule = "rule import\n  command = echo rebuilt\n  depfile = out.d\n  generator = 1\n"
    Path("build.ninja").write_text(f"{rule}build {target.replace(' ', '$ ')}: import\n")
    return b"rebuilt" in subprocess.run(["ninja", "-n", "-v"], capture_output=True).stdout


@pytest.mark.parametrize("tool", ["make", "ninja"])
@pytest.mark.parametrize("mark", [*" =%\t'\"*?[#$:&,+@~!é(", "\\x"])
@pytest.mark.parametrize("in_target", [False, True])
def test_a_depfile_works_or_is_warned_of(work, capfd, tool, mark, in_target):
    if shutil.which(tool) is None:
        pytest.skip(f"there is no {tool}")
    target = f"a{mark}b.mlir" if in_target and mark not in "$:" else "out.mlir"
    model = write(parse(NEGATION), "m.onnx" if in_target else f"a{mark}b.onnx")
    os.utime(model, (1e9, 1e9))
    cli(model, "-o", target, "--depfile", "out.d")
    if tool in capfd.readouterr().err.lower():
        assert mark not in " #$:,+@~!é" + "=%" * (not in_target)
        return
    assert not rebuilds(tool, target)
    os.utime(model, (4e9, 4e9))
    assert rebuilds(tool, target)


@pytest.mark.parametrize(
    "text",
    [
        "(float[4] x, int64[100000000] s) => (float[] y) { y = Reshape(x, s) }",
        "(int64[1, 1, 1] a) => (int64[] y) { "
        + " ".join(f"{b} = Gather({a}, {a})" for a, b in zip("abcdefgh", "bcdefghy", strict=True))
        + " }",
    ],
)
def test_a_huge_rank_is_refused(text):
    with pytest.raises(OnnxImportError, match="and the limit is 64") as caught:
        import_model(parse(text))
    assert caught.value.code == "too-large"


def test_a_runaway_rewrite_is_left_out_and_others_go_on(monkeypatch):
    monkeypatch.setattr("onnx_importer._ir.budget.BASE_WORK", 2000)
    text = """(float[1000000, N] x, float[N] z) => (float[] y, float[] w) {
        s = SplitToSequence(x)
        t = SequenceErase(s)
        y = ConcatFromSequence<axis = 1>(t)
        w = com.microsoft.QuickGelu(z)
    }"""
    result = import_model(parse(text, 20))
    assert "too large for a model of this size" in messages(result)
    assert "QuickGelu" not in str(result.module)


def test_a_runaway_rewrite_of_a_wrong_node_is_an_error(monkeypatch):
    monkeypatch.setattr("onnx_importer._ir.budget.BASE_WORK", 2000)
    text = """(float[1, 1, 4, 4, 4, 4, 4, 4, 4, 4] x, float[1, 2, 2, 2, 2, 2, 2, 2, 2, 8] g)
        => (float[] y) { y = GridSample<mode = "cubic">(x, g) }"""
    with pytest.raises(OnnxImportError, match="too large for a model of this size"):
        import_model(parse(text, 20))


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape = [20000], pads = [10000, 9999]>(one)",
        "Pad(one, grow_and_cut)",
    ],
)
def test_folding_leaves_out_what_has_a_large_intermediate(node, monkeypatch):
    evaluated, evaluate = [], evaluation.evaluate
    monkeypatch.setattr(
        evaluation, "evaluate", lambda n, *a: evaluated.append(n.op_type) or evaluate(n, *a)
    )
    text = f"""(float[1] x) => (float[] y) <int64[1] flat = {{-1}}> {{
        v = {node} w = Neg(one) u = Add(v, w) i = Cast<to = 7>(u) s = Reshape(i, flat)
        y = Expand(x, s)
    }}"""
    pads = np.int64([0, 0, 10**9, 0, 0, -(10**9)])
    import_model(parse(text, one=np.ones((1, 1, 1), np.float32), grow_and_cut=pads))
    assert "Neg" in evaluated
    assert not {"MaxPool", "Pad"} & set(evaluated)


def shift_register(count):
    arguments = "".join(f", c{i}" for i in range(count))
    moves = " ".join(f"d{i} = Identity(c{i - 1})" for i in range(1, count))
    return parse(f"""(float[2] x, int64 n) => (float[] y{count - 1}, float[] kept) {{
        kept{arguments.replace("c", "y")} = Loop(n, "", x{", x" * count})
        <body = b(i, on, k{arguments}) => (go, same{arguments.replace("c", "d")}) {{
            go = Identity(on) same = Neg(k) d0 = Concat<axis = 0>(c0, x) {moves}
        }}>
    }}""")


def test_inference_of_a_loop_grows_linearly(monkeypatch):
    visits, visit = [], Sweep.visit_graph
    monkeypatch.setattr(Sweep, "visit_graph", lambda *a: visits.append(0) or visit(*a))
    text = text_of(shift_register(200), legalize=False)
    assert len(visits) < 30
    assert "-> (!torch.vtensor<[?],f32>, !torch.vtensor<[2],f32>)" in text


def nested_loops(depth):
    body = f"d{depth} = Add(c{depth}, x)"
    for k in range(depth, 0, -1):
        body = f"""d{k - 1} = Loop(n, yes, c{k - 1})
            <body = b(i{k}, on{k}, c{k}) => (go{k}, d{k}) {{ {body} go{k} = Less(d{k}, bound) }}>"""
    constants = "<bool yes = {1}, float bound = {9}>"
    return parse(f"(float c0, float x, int64 n) => (float d0) {constants} {{ {body} }}")


@pytest.mark.parametrize("depth", [7, thresholds.MAX_SUBGRAPH_DEPTH])
def test_nested_loops_with_conditions_import(depth):
    assert messages(import_model(nested_loops(depth))) == ""


@pytest.mark.parametrize(
    ("name", "numbers"),
    [("value_floats", floats(200_000)), ("value_ints", np.arange(-30_000, 70_000) ** 3)],
)
def test_a_long_list_of_numbers_stays_out_of_the_graph(work, name, numbers):
    model = parse("() => (y) { y = Constant<value_int = 0>() }")
    model.graph.node[0].attribute[0].CopyFrom(helper.make_attribute(name, numbers.tolist()))
    path = write(model, "m.onnx")
    assert load(path, ImportOptions(), Report()).proto.ByteSize() < 500
    assert resources(text_of(path)) == {"y": numbers.tobytes()}


def test_many_small_tensors_stay_out_of_the_graph(work, monkeypatch):
    arrays = {f"w{i}": floats(500, seed=i) for i in range(60)}
    sums = " ".join(f"s{i + 1} = Add(s{i}, w{i})" for i in range(60))
    path = write(parse(f"(float[500] s0) => (float[] s60) {{ {sums} }}", **arrays), "m.onnx")
    for module in (thresholds, wire):
        monkeypatch.setattr(module, "RESIDENT_BYTES", 10_000)
    assert load(path, ImportOptions(), Report()).proto.ByteSize() < 20_000
    assert resources(text_of(path)) == {name: array.tobytes() for name, array in arrays.items()}


def test_a_frozen_input_is_converted_a_chunk_at_a_time(work):
    numbers = np.arange(5_000_000, dtype=">i4").reshape(1000, -1).T
    np.save("w=1.npy", numbers)
    model = parse('(float[5000, 1000] "a=b") => (float[] y) { y = Neg("a=b") }')
    flags = ["--freeze-input", "a=b=w=1.npy", "--externalize-params", "-o", "out.mlir"]
    cli(write(model, "m.onnx"), *flags)  # loads the modules
    tracemalloc.start()
    cli("m.onnx", *flags)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < numbers.nbytes / 2
    assert numbers.astype(np.float32).tobytes() in (work / "out_params.irpa").read_bytes()


@on_linux
def test_a_dropped_result_frees_its_spool_at_once():
    model = parse("() => (float[] y) { y = Neg(w) }", w=floats(5000))
    gc.collect()
    gc.disable()
    try:
        before = len(os.listdir("/proc/self/fd"))
        module = import_model(model).module
        assert len(os.listdir("/proc/self/fd")) == before
    finally:
        gc.enable()
    assert resources(str(module)) == {"w": floats(5000).tobytes()}


def test_a_weight_is_written_once_for_all_calls(work):
    calls = " ".join(f"v{i + 1} = local.f(v{i})" for i in range(5))
    function = """<domain: "local", opset_import: ["": 17]>
        f (a) => (b) { w = Constant<value_int = 0>() b = Add(a, w) }"""
    model = parse(f"(float[N, 2000] v0) => (float[] v5) {{ {calls} }}", functions=function)
    model.opset_import.add(domain="local", version=1)
    weight = helper.make_attribute("value", onnx.numpy_helper.from_array(floats(2000)))
    model.functions[0].node[0].attribute[0].CopyFrom(weight)
    result = assert_matches(model)
    result.save("m.mlir")
    for text in (str(result.module), (work / "m.mlir").read_text()):
        assert list(resources(text).values()) == [floats(2000).tobytes()]


def test_an_unknown_version_of_bytecode_is_left_to_mlir(work, monkeypatch):
    monkeypatch.setattr(bytecode, "_VERSION", 5)
    monkeypatch.delattr(bytecode, "_split")
    result = import_model(parse("() => (float[] y) { y = Neg(w) }", w=floats(5000)))
    result.save("m.mlirbc")
    context = ir.Context()
    context.allow_unregistered_dialects = True
    import_model(parse(NEGATION), context=context).module  # noqa: B018 (registers the dialect)
    module = ir.Module.parse((work / "m.mlirbc").read_bytes(), context)
    assert list(resources(str(module)).values()) == [floats(5000).tobytes()]


def test_a_temporary_directory_that_is_not_utf8(work):
    name = os.fsdecode(b"t\xff")
    cli(write(parse(NEGATION), "m.onnx"), "--temp-dir", name, "--validate", "-o", "/dev/null")


def test_a_temporary_directory_that_fills_during_inference(work):
    chain = " ".join(f"v{i + 1} = Neg(v{i})" for i in range(500))
    model = write(parse(f"(float[N, 2, 3] v0) => (float[] v500) {{ {chain} }}"), "m.onnx")
    limits = {resource.RLIMIT_FSIZE: model.stat().st_size + 3000}
    assert "--temp-dir" in run(model, limits=limits, status=1)[1]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("flags", [["--version"], ["--inspect"], ["-o", "m.mlir", "--validate"]])
def test_a_full_standard_output(work, flags):
    with open("/dev/full", "w") as full:
        errors = run(write(parse(NEGATION), "m.onnx"), *flags, stdout=full, status=1)[1]
    assert errors.startswith("error: cannot write standard output")
    assert "Exception" not in errors


def test_imports_in_threads_leave_the_warning_filters_alone(work, monkeypatch):
    text = "(float[1] x) => (float[] y) <float[1] c = {3}> { i = Cast<to = 7>(c) y = Expand(x, i) }"
    (work / "m.onnxtxt").write_text(onnx.printer.to_text(parse(text)))
    import_model("m.onnxtxt")
    touched = []
    monkeypatch.setattr(warnings, "_filters_mutated", lambda: touched.append(0))
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(import_model, ["m.onnxtxt"] * 8))
    assert touched == []


def test_what_fails_to_fold_is_noted(monkeypatch):
    monkeypatch.setattr(evaluation, "evaluate", lambda *_: 1 / 0)
    text = "(float[1] x) => (float[] y) <float[1] c = {3}> { i = Cast<to = 7>(c) y = Expand(x, i) }"
    assert "did not fold Cast node 'i'" in messages(import_model(parse(text)), "note")


@on_linux
def test_a_worker_ends_with_a_killed_parent(work):
    os.mkfifo("m.onnx")
    with (
        start("m.onnx", "--output-dir", "out", "--temp-dir", "tmp") as process,
        open("m.onnx", "wb"),
    ):
        children = Path(f"/proc/{process.pid}/task").glob("*/children")
        (worker,) = (pid for file in children for pid in file.read_text().split())
        process.send_signal(signal.SIGKILL)
        deadline = time.monotonic() + 60
        while os.path.exists(f"/proc/{worker}/cwd") and time.monotonic() < deadline:
            time.sleep(0.01)
        assert not os.path.exists(f"/proc/{worker}/cwd")
