import codecs
import contextlib
import io
import json
import os
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest

from models import cli, external, floats, holding, operators, parse, resources, write
from onnx_importer import OnnxImportError
from onnx_importer.__main__ import parse_arguments
from onnx_importer._cli import terminal
from processes import run

WEIGHTS = np.arange(2000, dtype=np.float32)


@pytest.fixture
def model(work):
    return write(
        parse("(float[N, 2000] x) => (float[N, 2000] y) { y = Add(x, w) }", w=WEIGHTS), "m.onnx"
    )


def test_every_way_to_the_output_gives_the_same_bytes(model, work, capfd):
    assert cli(model, "-o", "out.mlir") == 0
    expected = (work / "out.mlir").read_text()
    assert resources(expected)["w"] == WEIGHTS.tobytes()
    for flags in ([], ["-o", "-"], ["-o", "/dev/stdout"]):
        cli(model, *flags)
        assert capfd.readouterr() == (expected, "")
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        cli(model)
    assert stream.getvalue() == expected
    with subprocess.Popen(["cat", model], stdout=subprocess.PIPE) as source:
        assert run("/dev/stdin", stdin=source.stdout)[0].decode() == expected


def test_named_pipe_and_null_device(model, work):
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE) as reader:
        cli(model, "-o", "pipe", "--emit-bytecode")
        assert WEIGHTS.tobytes() in reader.stdout.read()
    cli(model, "-o", os.devnull)
    assert (work / "pipe").is_fifo()


def test_output_keeps_its_link_and_mode(model, work):
    (work / "real.mlir").touch(0o600)
    (work / "link.mlir").symlink_to("real.mlir")
    cli(model, "-o", "link.mlir")
    assert (work / "link.mlir").is_symlink()
    assert (work / "real.mlir").stat().st_mode & 0o777 == 0o600
    assert operators((work / "real.mlir").read_text()) == ["Add"]


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_text_forms_as_windows_saves_them(model, work, suffix):
    path = work / f"text{suffix}"
    onnx.save(onnx.load(model), path)
    path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    cli(path, "-o", "out.mlir")
    assert resources((work / "out.mlir").read_text())["w"] == WEIGHTS.tobytes()


def test_shape_flags(model, work, capfd):
    np.save("x.npy", floats(4, 2000))
    for flags in (["--dim", "N=4"], ["--input-shape", "x=4x2000"], ["--freeze-input", "x=x.npy"]):
        cli(model, *flags)
        assert "-> !torch.vtensor<[4,2000],f32>" in capfd.readouterr().out
    with pytest.raises(OnnxImportError, match=r"'m\.onnx' is not a \.npy file"):
        cli(model, "--freeze-input", "x=m.onnx")


def test_verbose_quiet_and_strict(work, capfd):
    model = write(parse("(float[2] x) => (float[3] y) { y = Neg(h) h = Abs(x) }"), "m.onnx")

    def first_words(*flags):
        cli(model, "-o", "out.mlir", *flags)
        return [line.split()[0] for line in capfd.readouterr().err.splitlines()]

    assert first_words() == ["warning:"]
    assert first_words("-q") == []
    assert " ".join(first_words("-v")) == "load note: prepare warning: infer legalize emit write"
    _, message = run(model, "--strict", "-o", "strict.mlir", status=1)
    assert message.startswith("error: --strict")
    assert not (work / "strict.mlir").exists()


@pytest.mark.parametrize(
    "flags",
    [
        "--dim N",
        "--input-shape x=1xq",
        "--json",
        "--inputs a.npz",
        "other.onnx",
        "-j 2",
        "--output-dir d -o f",
        "--externalize-params",
        "--depfile d",
        "--elide-weights --validate",
    ],
)
def test_usage_errors(flags, capsys):
    with pytest.raises(SystemExit) as caught:
        parse_arguments(["m.onnx", *flags.split()])
    assert caught.value.code == 2
    assert "error:" in capsys.readouterr().err


def imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "onnx_importer"]
    output, log = run(*arguments, command=command)
    return output.decode(), {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}


def test_slow_imports_wait_until_they_are_needed(model):
    output, modules = imported_modules("--help")
    assert "examples:" in output
    assert not modules & {"numpy", "onnx", "torch_mlir", "google"}
    _, modules = imported_modules(model)
    assert "torch_mlir" in modules
    assert not modules & {"ml_dtypes", "onnx_ir", "sympy", "tqdm", "iree", "torch"}


def test_deferred_imports_still_work(work):
    text = "(float[4] x) => (float[4] y) { small = Cast<to = 17>(x) y = Cast<to = 1>(small) }"
    assert b"f8E4M3FN" in run(write(parse(text, 21), "m.onnx"))[0]


def test_progress_bar_only_on_a_terminal(work, monkeypatch, capfd):
    model = write(parse("() => (float[] y) { y = Neg(w) }", w=floats(1 << 18)), "m.onnx")
    monkeypatch.setattr(terminal, "_DELAY_SECONDS", 0)
    cli(model, "-o", "out.mlir")
    assert capfd.readouterr().err == ""
    screen = io.StringIO()
    screen.isatty = lambda: True
    with contextlib.redirect_stderr(screen):
        cli(model, "-o", "out.mlir", "-q")
        assert screen.getvalue() == ""
        cli(model, "-o", "out.mlir")
    assert "/2.10M" in screen.getvalue()
    assert "B/s" in screen.getvalue()


def test_no_bytecode_on_a_terminal(model):
    ours, theirs = pty.openpty()
    _, message = run(model, "--emit-bytecode", stdout=theirs, status=1)
    os.close(ours)
    os.close(theirs)
    assert "not written to a terminal" in message


def test_depfile_escapes_names(work):
    data = work / "a b#$.bin"
    data.write_bytes(bytes(8))
    write(holding(external("w", [2], data.name)), "m.onnx")
    cli("m.onnx", "-o", "out.mlir", "--depfile", "out.d")
    assert (
        work / "out.d"
    ).read_text() == f"out.mlir: \\\n  {work}/m.onnx \\\n  {work}/a\\ b\\#$$.bin\n"


def test_inspect_shows_all_it_can_and_then_fails(work, capfd):
    model = parse(
        """(float[batch, 4] x) => (float[batch, 4] y) {
            a = Softmax(x)
            b = com.microsoft.FastGelu(a)
            c = Relu(b)
            y = custom.Op(c)
        }""",
        11,
        inside=floats(3),
    )
    sizes = {"whole": 100, "short": 2000, "gone": 30}
    model.graph.initializer.extend(external(name, [n], f"{name}.bin") for name, n in sizes.items())
    for name in ("whole", "short"):
        (work / f"{name}.bin").write_bytes(bytes(400))
    with pytest.raises(OnnxImportError, match="2 data files"):
        cli(write(model, "m.onnx"), "--inspect", "--json")
    facts = json.loads(capfd.readouterr().out)
    assert facts["inputs"] == [
        {"name": "x", "type": "float[batch,4]", "dtype": "float", "shape": ["batch", 4]}
    ]
    assert (facts["internal_bytes"], facts["external_bytes"]) == (12, 8520)
    assert [(f["status"], f["bytes"], f["needed_bytes"]) for f in facts["data_files"]] == [
        ("ok", 400, 400),
        ("short", 400, 8000),
        ("missing", None, 120),
    ]
    assert {row["name"]: row["status"] for row in facts["operators"]} == {
        "Relu": "lowers",
        "Softmax": "lowers in newer opset",
        "FastGelu": "rewritten",
        "Op": "no lowering",
    }
    assert facts["largest_tensors"][0]["name"] == "short"
