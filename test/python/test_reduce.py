"""--reduce. The faults are real ones, which --no-legalize leaves in place."""

import shlex
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from models import cli, external, floats, parse, write
from onnx_importer import OnnxImportError, reduce_model
from onnx_importer._check.reduce import files
from onnx_importer._check.reduce.judge import Failure, Judge, TimeIsUpError
from onnx_importer._ir.proto.graphs import walk_nodes

WRONG = 'DepthToSpace<blocksize = 3, mode = "CRD">'
NOT_COMPILED = 'Einsum<equation = "bij,bjk">'


def chain(first, count, last):
    names = [first, *(f"{last}{i}" for i in range(count - 1)), last]
    ops = ("Sin", "Neg", "Tanh")
    return " ".join(f"{names[i + 1]} = {ops[i % 3]}({names[i]})" for i in range(count))


def reduce(model, *flags, code, least="least.onnx"):
    with pytest.raises(OnnxImportError) as caught:
        cli(write(model, "m.onnx"), "--no-legalize", "--reduce", least, *flags)
    assert caught.value.code == code, caught.value
    return onnx.load(least)


def operators(model):
    return [node.op_type for node in walk_nodes(model.graph.node)]


@pytest.mark.parametrize("side", [4, pytest.param(40, marks=pytest.mark.sampled(0))])
def test_a_chain_comes_down_to_its_bad_node(work, capfd, side):
    text = f"""(float[N, 18, 6, 6] x) => (float[] y) {{
        {chain("x", side, "a")} b = {WRONG}(a) {chain("b", side, "y")} }}"""
    least = reduce(parse(text), code="mismatch")
    assert operators(least) == ["DepthToSpace"]
    onnx.checker.check_model(least, full_check=True)
    assert least.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"
    assert np.load("least.npz")["a"].size <= 36

    printed = capfd.readouterr()
    assert "cut: " in printed.err
    command = shlex.split(printed.out.partition("To reproduce:\n")[2].splitlines()[0])
    with pytest.raises(OnnxImportError, match="diverges is DepthToSpace"):
        cli(*command[1:])


def test_a_compile_error_in_a_branch_of_a_loop(work):
    text = f"""(float[2, 3, 3] x, bool c, int64 n) => (float[] y) <bool yes = {{1}}> {{
        y = Loop(n, yes, x) <body = body (int64 i, bool go, float[] s) => (bool on, float[] t) {{
            on = Identity(go)
            t = If(c) <
                then_branch = a () => (float[] p) {{
                    q = Sin(s) r = {NOT_COMPILED}(q, q) p = Add(s, r)
                }},
                else_branch = b () => (float[] e) {{ e = Neg(s) }}>
        }}> }}"""
    assert operators(reduce(parse(text), code="compile-failed")) == ["Einsum"]


def test_weights_are_seeded_and_flags_are_built_in(work, monkeypatch):
    """Any failure will do here, so the judge is told to object to a MatMul with a large weight."""

    def failure(self, case, expected):
        is_bad = any(np.prod(tensor.dims) > 2000 for tensor in case.weights())
        return Failure("mismatch", "wrong", "", frozenset(), "compare") if is_bad else None

    monkeypatch.setattr(Judge, "failure", failure)
    monkeypatch.setattr(files, "_MAX_INTERNAL_BYTES", 100)
    model = parse("(float[N, 90] x, float g) => (float[] y) { h = MatMul(x, w) y = Mul(h, g) }")
    model.graph.initializer.append(external("w", [90, 70], "w.bin"))
    model.graph.node[0].doc_string = "/home/secret.py"
    (work / "data").mkdir()
    floats(90, 70).tofile("data/w.bin")
    np.save("g.npy", np.float32(2))
    flags = ["--data-dir", "data", "--freeze-input", "g=g.npy", "--dim", "N=3"]
    least = reduce(model, *flags, code="mismatch")
    weight = onnx.numpy_helper.to_array(least.graph.initializer[0])
    assert 2000 < weight.size < 4000
    assert not np.isin(weight, floats(90, 70)).any()
    assert (work / "least.onnx.data").exists()
    assert b"secret" not in (work / "least.onnx").read_bytes()


def test_nothing_private_is_left_unnamed(work, monkeypatch):
    """The judge objects to any model that has all the nodes, and the real offsets."""

    def failure(self, case, expected):
        nodes = {node.op_type: node for node in case.nodes()}
        if {"LinearRegressor", "Scaler", "Constant", "Add"} <= nodes.keys():
            is_bad = nodes["Scaler"].attribute[0].floats == [7.5, 8.5]
            return Failure("mismatch", "wrong", "", frozenset(), "compare") if is_bad else None
        return None

    monkeypatch.setattr(Judge, "failure", failure)
    model = parse(
        """(float[1, 2] x, int64[1] n) => (float[] y, float[] c, int64[] m) {
        s = ai.onnx.ml.Scaler<offset = [7.5, 8.5], scale = [1234.5, 1.0]>(x)
        y = ai.onnx.ml.LinearRegressor<coefficients = [1234.5, -3.0]>(s)
        c = Constant<value_float = 1234.5>()
        m = Add(n, key) }""",
        key=np.int64([123456789]),
    )
    graph = model.graph
    for part in (model, graph, graph.node[0].attribute[0], graph.node[2].attribute[0]):
        part.doc_string = "secret"
    graph.value_info.add(name="s", doc_string="secret").metadata_props.add(key="k", value="secret")
    model.producer_name = graph.input[0].type.denotation = "secret"
    (work / "least.onnx.data").write_text("an earlier run's weights")
    result = reduce_model(model, "least.onnx")
    data = (work / "least.onnx").read_bytes()
    for secret in (b"secret", np.float32(1234.5).tobytes(), np.int64(123456789).tobytes()):
        assert secret not in data
    assert result.private_tensors == ("s.offset",)
    assert not (work / "least.onnx.data").exists()


def test_a_mismatch_with_recorded_outputs_alone_fails_and_writes_nothing(work):
    (work / "set").mkdir()
    for name, number in {"input_0": 1, "output_0": 7}.items():
        onnx.save_tensor(numpy_helper.from_array(np.float32([number])), f"set/{name}.pb")
    model = write(parse("(float[1] x) => (float[1] y) { y = Relu(x) }"), "m.onnx")
    with pytest.raises(OnnxImportError, match="does not give the recorded outputs either"):
        cli(model, "--inputs", "set", "--reduce", "least.onnx")
    assert not (work / "least.onnx").exists()


def test_a_fault_that_needs_two_nodes_and_their_loop(work, monkeypatch):
    def failure(self, case, expected):
        loops = [node for node in case.nodes() if node.op_type == "Loop"]
        inside = list(walk_nodes(loops))
        made = {name for node in inside if node.op_type == "Exp" for name in node.output}
        for node in inside:
            if node.op_type == "Cos" and node.input[0] in made:
                return Failure("run-failed", "failed", "", frozenset(), "run")
            made.update(node.output if made.intersection(node.input) else ())
        return None

    monkeypatch.setattr(Judge, "failure", failure)
    text = f"""(float[N, 3] x, int64 n) => (float[] y) {{
        {chain("x", 5, "a")}
        b, c, d = Loop(n, , a, x) <body = body (int64 i, bool go, float[N, 3] s, float[N, 3] u)
            => (bool on, float[] t, float[] v, float[] w) {{
            on = Identity(go) {chain("s", 3, "e")} f = Exp(e) {chain("f", 3, "g")} h = Cos(g)
            t = Add(h, u) v = Relu(u) w = Abs(s)
        }}>
        y = Add(b, c) }}"""
    least = reduce(parse(text), code="run-failed", least="least.onnxtxt")
    assert [op for op in operators(least) if op != "Identity"] == ["Exp", "Cos", "Loop"]
    assert len(least.graph.node[0].output) < 3


def test_the_time_limit_leaves_the_best_so_far(work, monkeypatch):
    verdicts = iter([Failure("mismatch", "wrong", "", frozenset(), "compare")] * 2)

    def failure(self, case, expected):
        return next(verdicts, None) or (_ for _ in ()).throw(TimeIsUpError)

    monkeypatch.setattr(Judge, "failure", failure)
    model = parse(f"(float[N] x) => (float[] y) {{ {chain('x', 8, 'y')} }}")
    assert len(reduce(model, code="mismatch").graph.node) == 4


def test_an_interrupt_leaves_the_best_so_far(work):
    text = f"(float[N, 18, 6, 6] x) => (float[] y) {{ b = {WRONG}(x) {chain('b', 15, 'y')} }}"
    command = [sys.executable, "-m", "onnx_importer", write(parse(text), "m.onnx"), "--no-legalize"]
    command += ["--reduce", "least.onnx", "--temp-dir", "temp"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stderr if "cut: " in line)
        run.send_signal(signal.SIGTERM)
        assert "To reproduce" in run.stdout.read()
    assert run.returncode == -signal.SIGTERM
    assert len(onnx.load("least.onnx").graph.node) <= 8
    assert not list((work / "temp").iterdir())


def test_a_hang_is_a_failure(work):
    """Left as it is, this Loop's condition is ignored."""
    text = """(float[2] x) => (float[2] y) <int64 n = {1000000000000}, bool go = {1}> {
        y = Loop(n, go, x) <body = body (int64 i, bool c, float[2] s) => (bool on, float[2] t) {
            on = Not(c) t = Sin(s)
        }> }"""
    flags = ["--no-legalize", "--validate", "--timeout", "12", "-o", "m.mlir"]
    with pytest.raises(OnnxImportError, match="still running after 12 s"):
        cli(write(parse(text), "m.onnx"), *flags)


def test_nothing_is_written_if_nothing_fails(work, capfd):
    cli(write(parse("(float[N] x) => (float[] y) { y = Neg(x) }"), "m.onnx"), "--reduce", "l.onnx")
    assert "nothing to reduce" in capfd.readouterr().out
    assert [path.name for path in work.iterdir()] == ["m.onnx"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reduce", "m.onnx"], "which this import reads"),
        (["--reduce", "in.onnx", "--inputs", "in.npz"], "which this import reads"),
        (["--reduce", "least.npz"], "named for two outputs"),
        (["--reduce", "none/least.onnx"], "cannot write"),
        (["--reduce", "-"], "needs the name of a file"),
    ],
)
def test_bad_names_are_refused_first(work, flags, message):
    np.savez("in.npz", x=floats(2))
    with pytest.raises(OnnxImportError, match=message):
        cli(write(parse("(float[N] x) => (float[] y) { y = Neg(x) }"), "m.onnx"), *flags)


@pytest.mark.parametrize("output", ["m.mlir", "m.mlirbc", "-"])
def test_validate_names_the_node_of_a_compile_error(work, output):
    text = (
        f'(float[N, 3, 3] x) => (float[] y) {{ ["é \\" b"] b = {NOT_COMPILED}(x, x) y = Neg(b) }}'
    )
    with pytest.raises(OnnxImportError, match=r"blames Einsum node 'é \" b'\.\n--reduce"):
        cli(write(parse(text), "m.onnx"), "--no-legalize", "--validate", "-o", output)
