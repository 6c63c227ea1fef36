"""Bad files, bad luck and interruptions: a short message, and nothing lost."""

import gzip
import io
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import pytest
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, helper

from models import cli, external, floats, holding, parse, resources, write
from onnx_importer import OnnxImportError, import_model
from onnx_importer._read.load.wire import delimited_header
from processes import run, start

OLD = b"// an earlier result\n"
DATA = floats(1 << 16).tobytes()
VALID = parse("(float[9000] x) => (float[9000] y) { y = Add(x, w) }", w=floats(9000))


def zipped(name):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(name, "content")
    return buffer.getvalue()


def snapshot(directory):
    return {p: p.read_bytes() if p.is_file() else None for p in directory.rglob("*")}


@pytest.fixture
def site(work):
    """A model with external data, an old output and a temporary directory with a file in it."""
    write(holding(external("w", [1 << 16], "w.bin")), "model/m.onnx")
    (work / "model/w.bin").write_bytes(DATA)
    (work / "out.mlir").write_bytes(OLD)
    (work / "tmp").mkdir()
    (work / "tmp/notes").write_bytes(b"mine")
    return work


ARGUMENTS = ("model/m.onnx", "-o", "out.mlir", "--temp-dir", "tmp")


def assert_refused(directory, message, *arguments):
    before = snapshot(directory)
    with pytest.raises(OnnxImportError, match=message) as caught:
        cli(*arguments)
    assert len(str(caught.value).splitlines()) <= 4
    assert snapshot(directory) == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (VALID.SerializeToString()[:20000], "is truncated"),
        (b"\x08\x08", "holds no graph"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (b"<!doctype html>\n<title>404</title>", "is a web page"),
        (zipped("model.onnx"), "is a zip archive"),
        (zipped("archive/data.pkl"), "is a PyTorch checkpoint"),
        (gzip.compress(b"model", mtime=0), "is a gzip archive"),
        (pickle.dumps({}, 2), "is a pickled checkpoint"),
        (b'\x10\0\0\0\0\0\0\0{"w": {}}', "is a safetensors checkpoint"),
        (b"just some words\n", "is damaged, or is not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_file_that_is_no_model(site, content, message):
    (site / "model/m.onnx").write_bytes(content)
    assert_refused(site, f"'model/m.onnx' {message}", *ARGUMENTS)


def test_missing_model_and_directory(site):
    assert_refused(site, "'nowhere.onnx': No such file", "nowhere.onnx")
    assert_refused(site, "is a directory.*\nDid you mean 'model/m.onnx'", "model")


@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto", ".json"])
def test_broken_text(site, suffix):
    (site / f"m{suffix}").write_text("{ graph: [")
    assert_refused(site, f"'m{suffix}' is not valid", f"m{suffix}")


def nested_ifs(depth):
    def embed(message, field, payload):  # protobuf itself refuses such depths
        return (
            delimited_header(message.DESCRIPTOR.fields_by_name[field].number, len(payload))
            + payload
        )

    def leaf(name):
        return parse(f"() => (float[1] {name}) {{ {name} = Neg(x) }}").graph

    body = leaf("innermost").SerializeToString()
    for i in range(depth):
        node = helper.make_node("If", ["c"], [f"y{i}"], else_branch=leaf(f"e{i}"))
        branch = AttributeProto(name="then_branch", type=AttributeProto.GRAPH).SerializeToString()
        node = node.SerializeToString() + embed(
            NodeProto, "attribute", branch + embed(AttributeProto, "g", body)
        )
        body = GraphProto(name="g", output=leaf(f"y{i}").output).SerializeToString()
        body += embed(GraphProto, "node", node)
    return parse("(float[1] x, bool c) => () {}").SerializeToString() + embed(
        ModelProto, "graph", body
    )


def test_nesting_limit(site):
    (site / "model/m.onnx").write_bytes(nested_ifs(30))
    assert str(import_model("model/m.onnx").module).count('"onnx.If"') == 30
    for depth in (40, 500):
        (site / "model/m.onnx").write_bytes(nested_ifs(depth))
        assert_refused(site, "'model/m.onnx' nests subgraphs more than 30 deep", *ARGUMENTS)


@pytest.mark.parametrize("spelling", ["model/m.onnx", "tmp/../model/w.bin", "symbolic", "hard"])
@pytest.mark.parametrize("flag", ["-o", "--save-params-to", "--depfile"])
def test_output_is_an_input(site, flag, spelling):
    os.symlink("model/w.bin", "symbolic")
    os.link("model/m.onnx", "hard")
    assert_refused(
        site, "which this import reads", *ARGUMENTS, "--externalize-params", flag, spelling
    )


def test_stdout_is_the_model(site):
    before = snapshot(site)
    with open("model/m.onnx", "ab") as stream:
        assert "which this import reads" in run("model/m.onnx", stdout=stream, status=1)[1]
    assert snapshot(site) == before


def test_unusable_outputs(site):
    assert_refused(site, "'tmp': it is a directory", "model/m.onnx", "-o", "tmp")
    assert_refused(site, "cannot write 'no/out.mlir'", "model/m.onnx", "-o", "no/out.mlir")
    assert_refused(site, "--temp-dir", *ARGUMENTS, "--temp-dir", "tmp/notes")
    assert_refused(site, "for two outputs", *ARGUMENTS, "--depfile", "./out.mlir")


def test_too_little_space_is_seen_in_advance(site, monkeypatch):
    usage = shutil.disk_usage(site)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert_refused(site, r"needs 52\d.\d kB, but the disk has 100.0 kB", *ARGUMENTS)


@pytest.mark.parametrize("flags", [[], ["--emit-bytecode"], ["--externalize-params"]])
def test_write_fails_part_way(site, flags):
    before = snapshot(site)
    _, message = run(*ARGUMENTS, *flags, limits={resource.RLIMIT_FSIZE: 1 << 16}, status=1)
    assert "cannot write 'out" in message
    assert snapshot(site) == before


@pytest.mark.parametrize("has_nameless_files", [True, False])
@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
def test_module_and_parameters_change_together(site, monkeypatch, failure, has_nameless_files):
    (site / "out_params.irpa").write_bytes(OLD)
    before, replace = snapshot(site), os.replace

    def fail_for_the_module(source, target):
        if target.endswith("out.mlir") and not source.endswith(".old"):
            raise failure
        replace(source, target)

    monkeypatch.setattr(os, "replace", fail_for_the_module)
    if not has_nameless_files:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with pytest.raises((OnnxImportError, KeyboardInterrupt)):
        cli(*ARGUMENTS, "--externalize-params")
    assert snapshot(site) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_the_write(site, number):
    write(holding(external("w", [1 << 28], "big.bin")), "model/m.onnx")
    with open("model/big.bin", "wb") as file:
        file.truncate(1 << 30)
    names = set(site.rglob("*"))
    with start(*ARGUMENTS, "-v") as process:
        assert any(line.startswith(b"info: the module holds") for line in process.stderr)
        time.sleep(0.02)
        process.send_signal(number)
        assert process.stderr.read() == f"error: stopped by {number.name}\n".encode()
    assert process.returncode == -number
    assert (site / "out.mlir").read_bytes() == OLD
    assert set(site.rglob("*")) == names


def test_interrupt_during_inference(site, monkeypatch):
    def interrupt(source, *_, **__):
        assert source.parent.parent == site / "tmp"
        assert source.stat().st_size < 1000
        raise KeyboardInterrupt

    monkeypatch.setattr("onnx.shape_inference.infer_shapes_path", interrupt)
    before = snapshot(site)
    with pytest.raises(KeyboardInterrupt):
        cli(*ARGUMENTS)
    assert snapshot(site) == before


def test_closed_pipe(site):
    with start("model/m.onnx") as process:
        process.stdout.read(10)
        process.stdout.close()
        assert process.stderr.read() == b"error: cannot write standard output: Broken pipe\n"
    assert process.returncode == 1


def test_data_that_changes_after_the_import(site):
    result = import_model("model/m.onnx")
    os.truncate("model/w.bin", 10)
    with pytest.raises(OnnxImportError, match=r"w\.bin' changed during the import"):
        result.save("out.mlir")
    assert (site / "out.mlir").read_bytes() == OLD


def test_concurrent_imports_write_nothing_beside_the_model(site):
    os.utime("model", (0, 0))
    processes = [
        start("model/m.onnx", "-o", f"{i}.mlir", stdout=subprocess.DEVNULL) for i in range(4)
    ]
    assert [process.communicate()[1] for process in processes] == [b""] * 4
    assert {(site / f"{i}.mlir").read_text() for i in range(4)} == {(site / "0.mlir").read_text()}
    assert resources((site / "0.mlir").read_text())["w"] == DATA
    assert (site / "model").stat().st_mtime == 0


def test_internal_error_says_so(site):
    script = """if True:
        from onnx_importer import _pipeline
        from onnx_importer._cli.process import run
        _pipeline.prepare = lambda *_: 1 / 0
        run()
    """
    command = [sys.executable, "-c", script]
    _, message = run("model/m.onnx", command=command, status=1)
    assert "internal error: ZeroDivisionError" in message
    assert "This is a bug" in message
    with start("model/m.onnx", "-v", command=command) as process:
        assert b"Traceback" in process.communicate()[1]
