"""A batch as the gate of a pull request: test data, reports, baselines and shards."""

import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from models import cli, floats, parse, write
from onnx_importer import OnnxImportError
from onnx_importer.__main__ import parse_arguments

PLAIN = "(float[batch, 2] x) => (float[] y) { y = Neg(x) }"
STATIC = "(float[2] x) => (float[] y) { y = Neg(x) }"
CUSTOM = "(float[2] x) => (float[2] y) { y = custom.Op(x) }"
HARDMAX = "(float[N, 3, 4] x) => (float[] y) { a = Relu(x) y = Hardmax<axis = 1>(a) }"
BATCH = ["zoo", "--output-dir", "out"]


def entries(path="report.json"):
    return {row["name"]: row for row in json.loads(Path(path).read_text())["models"]}


def test_each_stage_is_reported_and_wrong_models_are_reduced(work, capfd):
    write(parse(PLAIN), "zoo/right.onnx")
    np.savez("zoo/right.npz", x=floats(1, 2))
    np.savez("zoo/right.2.npz", x=floats(4, 2))
    write(parse(HARDMAX, 11), "zoo/wrong.onnx")
    (work / "zoo/wrong.flags").write_bytes(b"\xef\xbb\xbf# as written\r\n--no-legalize\r\n")
    for name in ("a\x07<", "b"):
        (work / f"zoo/{name}.onnx").write_text("no model")
    reports = ["--report", "report.json", "--junit", "junit.xml"]
    with pytest.raises(OnnxImportError, match="imported 1 of 4 models"):
        cli(*BATCH, "--test-data", "--reduce", "least", "-j", 2, "-v", *reports)
    messages, found = capfd.readouterr().err, entries()
    assert "1 passed, 2 failed at import, 1 failed at compare\n    2 x import: " in messages
    assert "1 x compare: wrong numbers, at Hardmax: 'wrong.onnx'" in messages
    assert "output 'y', set 2: max error 0: ok" in messages
    assert (found["right.onnx"]["stage"], found["right.onnx"]["largest_error"]) == (None, 0)
    wrong = found["wrong.onnx"]
    assert (wrong["stage"], wrong["code"], wrong["largest_error"]) == ("compare", "mismatch", 1)
    assert [item["nodes"] for item in wrong["diagnostics"] if item["severity"] == "warning"] == [
        ["y"]
    ]
    assert [(item["output"], item["error"]) for item in wrong["mismatches"]] == [("y", 1)]
    assert (wrong["inputs"], wrong["flags"]) == ([], {"no-legalize": True})
    assert [item["path"] for item in found["right.onnx"]["inputs"]] == ["right.npz", "right.2.npz"]
    report = json.loads(Path("report.json").read_text())
    assert (report["flags"]["test-data"], report["partial"]) == (True, False)
    assert all(report["versions"][name] for name in ("iree-base-compiler", "onnxruntime"))
    assert Path(wrong["reduced"]) == Path("least/wrong.onnx")
    assert Path("least/wrong.npz").exists()
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "3")
    assert suite[0].get("name") == r"a\x07<.onnx"


def test_only_what_is_worse_than_the_baseline_fails(work, capfd):
    for name in ("same", "breaks", "warns"):
        write(parse(PLAIN), f"zoo/{name}.onnx")
    for name in ("known", "mended"):
        (work / f"zoo/{name}.onnx").write_text("no model")
    for part in (1, 2):
        with pytest.raises(OnnxImportError):
            cli(*BATCH, "--shard", f"{part}/2", "--report", f"{part}.json")
    assert sorted([*entries("1.json"), *entries("2.json")]) == sorted(
        p.name for p in work.glob("zoo/*")
    )
    baselines = ["--baseline", "1.json", "--baseline", "2.json"]
    write(parse(PLAIN), "zoo/mended.onnx")
    (work / "zoo/fresh.onnx").write_text("no model")
    capfd.readouterr()
    assert cli(*BATCH, *baselines, "--junit", "junit.xml") == 0
    messages = capfd.readouterr().err
    assert "better: 'mended.onnx' passed; before, it failed at import" in messages
    assert "new: 'fresh.onnx' failed at import" in messages
    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert (suite.get("failures"), suite.get("skipped")) == ("0", "2")
    (work / "zoo/breaks.onnx").write_text("no model")
    write(parse(CUSTOM), "zoo/warns.onnx")
    with pytest.raises(OnnxImportError, match=r"2 worse than the baseline: 'breaks.onnx', 'warns"):
        cli(work / "zoo", "--output-dir", "out", *baselines)


def test_a_report_of_the_first_release_is_a_baseline(work):
    for name in ("a", "b"):
        (work / "zoo").mkdir(exist_ok=True)
        (work / f"zoo/{name}.onnx").write_text("no model")
    rows = [
        {
            "input": f"zoo/{name}.onnx",
            "output": None,
            "status": status,
            "error": None,
            "warnings": [],
        }
        for name, status in (("a", "failed"), ("b", "ok"))
    ]
    (work / "old.json").write_text(json.dumps({"format_version": 1, "models": rows}))
    with pytest.raises(OnnxImportError, match=r"1 worse than the baseline: 'b.onnx'"):
        cli(*BATCH, "--baseline", "old.json")
    with pytest.raises(OnnxImportError, match="not a file that --report wrote"):
        cli(*BATCH, "--baseline", "zoo/a.onnx")


def test_a_size_is_fixed_in_the_models_that_have_it(work):
    write(parse(PLAIN), "zoo/dynamic.onnx")
    write(parse(STATIC), "zoo/static.onnx")
    cli(*BATCH, "--dim", "batch=7", "--distinct-dim", "batch")
    assert "[7,2]" in (work / "out/dynamic.mlir").read_text()
    with pytest.raises(OnnxImportError, match="no model has the named size 'botch'"):
        cli(*BATCH, "--dim", "botch=7")


@pytest.mark.parametrize(
    ("text", "message"),
    [("--nonsense", "unrecognized"), ("-o x.mlir", "cannot go there"), ("--dim 'a", "quotation")],
)
def test_bad_flags_fail_their_model_alone(work, text, message):
    write(parse(PLAIN), "zoo/a.onnx")
    write(parse(PLAIN), "zoo/b.onnx")
    (work / "zoo/a.flags").write_text(text)
    with pytest.raises(OnnxImportError, match="imported 1 of 2"):
        cli(*BATCH, "--report", "report.json")
    assert message in entries()["a.onnx"]["error"]


@pytest.mark.parametrize("flag", ["--report", "--junit"])
def test_a_report_that_cannot_be_written_is_noticed_first(work, flag):
    write(parse(PLAIN), "zoo/a.onnx")
    with pytest.raises(OnnxImportError, match="cannot write 'gone/"):
        cli(*BATCH, flag, "gone/report")
    assert list(work.glob("out/*")) == []


@pytest.mark.parametrize("is_broken", [False, True])
def test_a_missing_package_is_no_outcome_of_a_model(work, monkeypatch, is_broken):
    write(parse(PLAIN), "zoo/a.onnx")
    if is_broken:  # it is found, but does not load
        (work / "onnxruntime.py").write_text("raise ImportError('no libm')")
        monkeypatch.syspath_prepend(work)
        (work / "zoo/a.flags").write_text("--validate")
    else:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(OnnxImportError) as caught:
        cli(*BATCH, *["--test-data"] * (not is_broken), "--report", "report.json")
    assert (caught.value.code, Path("report.json").exists()) == ("missing-package", False)


def test_a_report_does_not_replace_its_baseline_and_a_lost_model_fails(work, capfd):
    for name in "ab":
        write(parse(PLAIN), f"zoo/{name}.onnx")
    (work / "zoo/a.flags").write_text("--dim batch=4\n")
    cli(*BATCH, "-q", "--report", "base.json")
    assert capfd.readouterr().err == ""
    (work / "link.json").symlink_to("base.json")
    with pytest.raises(OnnxImportError, match="would replace the baseline"):
        cli(*BATCH, "--baseline", "base.json", "--report", "link.json")
    (work / "zoo/b.onnx").unlink()
    with pytest.raises(OnnxImportError, match=r"1 worse than the baseline: 'b.onnx'"):
        cli(*BATCH, "--baseline", "base.json", "--junit", "junit.xml")
    assert ElementTree.parse("junit.xml").find(".//failure").get("message") == "is gone"


def test_inspecting_many(work, capfd):
    write(parse(PLAIN), "zoo/a.onnx")
    write(parse(STATIC), "zoo/b.onnx")
    cli("zoo", "--inspect", "--json")
    lines = capfd.readouterr().out.splitlines()
    assert [json.loads(line)["inputs"][0]["shape"] for line in lines] == [["batch", 2], [2]]
    cli(*BATCH, "--inspect", "--json")
    assert json.loads((work / "out/b.inspection.json").read_text()) == json.loads(lines[1])


def test_output_is_a_file_for_one_model_and_a_folder_for_many():
    assert parse_arguments(["m.onnx", "--output", "m.mlir"]).output_file == "m.mlir"
    assert parse_arguments(["a.onnx", "b.onnx", "--output", "d"]).output_dir == Path("d")
