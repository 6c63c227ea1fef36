import json
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from models import cli, parse, resources, write
from onnx_importer import OnnxImportError
from onnx_importer._cli.batch.plan import plan_jobs
from processes import start


def numbered(number, path):
    return write(parse("() => (int64 y) { y = Identity(w) }", w=number), path)


def number_in(path):
    return np.frombuffer(resources(Path(path).read_text())["w"], np.int64).item()


def test_paths_are_mirrored_and_failures_reported(work, capfd):
    for number, path in enumerate(
        ["zoo/a/model.onnx", "zoo/b/model.onnx", "extra/c.onnx", "d.onnx"]
    ):
        numbered(number, path)
    (work / "zoo/broken.onnx").write_text("no model")
    (work / "list").write_bytes(
        b"\xef\xbb\xbf# models\r\n\r\nextra/c.onnx \r\nzoo/a/model.onnx\r\n"
    )
    with pytest.raises(OnnxImportError, match=r"imported 4 of 5 models .* 1 failed: 'zoo/broken"):
        cli("zoo", "@list", "--output-dir", "out", "d.onnx", "-j", 2, "--report", "report.json")
    assert "'zoo/broken.onnx': error:" in capfd.readouterr().err
    outputs = ["zoo/a/model", "zoo/b/model", "extra/c", "d"]
    assert [number_in(f"out/{name}.mlir") for name in outputs] == [0, 1, 2, 3]
    report = json.loads((work / "report.json").read_text())
    assert (report["imported"], report["failed"]) == (4, 1)
    assert {row["input"]: row["status"] for row in report["models"]}["zoo/broken.onnx"] == "failed"


def test_outputs_never_collide(work):
    names = ["m.onnx", "m.onnxtxt", "m.onnx.onnx", "n.onnx"]
    jobs = plan_jobs([Path(name) for name in names], Path("out"), ".mlir").jobs
    assert len({job.output for job in jobs}) == len(names)
    assert jobs[-1].output == Path("out/n.mlir")


def test_refusals_before_any_work(work):
    (work / "empty").mkdir()
    with pytest.raises(OnnxImportError, match="no models in 'empty'"):
        cli("empty", "--output-dir", "out")
    with pytest.raises(OnnxImportError, match="the report would replace"):
        cli(numbered(0, "m.onnx"), "--output-dir", "out", "--report", "m.onnx")


def blocked_worker(process):
    """Return the worker's id once it is reading the model that is a pipe."""
    writer = os.open("b.onnx", os.O_WRONLY)
    while True:
        for children in Path(f"/proc/{process.pid}/task").glob("*/children"):
            if found := children.read_text().split():
                return int(found[0]), writer
        time.sleep(0.01)


@pytest.mark.skipif(not os.path.exists("/proc/thread-self/children"), reason="needs Linux's /proc")
@pytest.mark.parametrize("victim", ["worker", "parent"])
def test_death_in_the_middle(work, victim):
    numbered(1, "a.onnx")
    os.mkfifo("b.onnx")
    numbered(3, "c.onnx")
    flags = ["--output-dir", "out", "--temp-dir", "tmp", "--report", "report.json"]
    with start("a.onnx", "b.onnx", "c.onnx", *flags) as process:
        worker, writer = blocked_worker(process)
        os.kill(
            *((worker, signal.SIGKILL) if victim == "worker" else (process.pid, signal.SIGTERM))
        )
        messages = process.communicate(timeout=60)[1].decode()
        os.close(writer)
    assert os.listdir("tmp") == []
    assert not os.path.exists(f"/proc/{worker}")
    report = json.loads((work / "report.json").read_text())
    assert report["partial"] == (victim == "parent")
    assert ("c.onnx" in [row["name"] for row in report["models"]]) == (victim == "worker")
    if victim == "worker":
        assert "'b.onnx': error: the worker process died (SIGKILL)" in messages
        assert (process.returncode, number_in("out/a.mlir"), number_in("out/c.mlir")) == (1, 1, 3)
    else:
        assert (process.returncode, os.listdir("out")) == (-signal.SIGTERM, ["a.mlir"])
