"""The gate fails closed. These compare reports, and run no model."""

import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnx_importer import OnnxImportError
from onnx_importer.__main__ import parse_arguments
from onnx_importer._cli.batch.baseline import Baseline
from onnx_importer._cli.batch.job import InputSource, Mismatch, Outcome
from onnx_importer._cli.batch.plan import plan_jobs, shard
from onnx_importer._cli.batch.records import read_records
from onnx_importer._cli.batch.reports import json_report

DATA = [InputSource("a.npz", False), InputSource("test_data_set_0", True)]
RIGHT = {"is_validated": True, "inputs": DATA}
FAILED = RIGHT | {"stage": "compare", "error": "wrong", "code": "mismatch"}
WRONG = FAILED | {"mismatches": {"y": Mismatch(0.002, 40, 1)}, "largest_error": 0.002}


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def plan(*arguments):
    return plan_jobs(list(map(Path, arguments)), Path("out"), ".mlir")


def record(folder, path="base.json", part=None, is_partial=False, **facts):
    args = parse_arguments([str(folder), "--output-dir", "out"])
    args.shard = part
    outcomes = [Outcome(job, **facts) for job in shard(plan(folder).jobs, *(part or (1, 1)))]
    Path(path).write_bytes(json_report(outcomes, args, is_partial))


def changes(*arguments, reports=("base.json",), part=(1, 1), **facts):
    whole = plan(*arguments)
    baseline, jobs = Baseline(list(map(Path, reports)), whole), shard(whole.jobs, *part)
    baseline.require_match(jobs)
    return baseline.compare([Outcome(job, **facts) for job in jobs])


def edit(change):
    document = json.loads(Path("base.json").read_text())
    change(document)
    Path("base.json").write_text(json.dumps(document))


def with_mismatch(*found, **more):
    return WRONG | {"mismatches": {"y": Mismatch(*found)} | more}


@pytest.mark.parametrize(
    ("before", "now", "why"),
    [
        (RIGHT, RIGHT, ""),
        ({}, RIGHT, ""),
        (WRONG, RIGHT, ""),
        (WRONG, with_mismatch(0.0021, 41, 1), ""),
        (RIGHT, {}, "is no longer validated"),
        (WRONG, {}, "is no longer validated"),
        (RIGHT, RIGHT | {"inputs": DATA[1:]}, "has lost its test data 'a.npz'"),
        (RIGHT, RIGHT | {"inputs": [DATA[0], DATA[1]._replace(has_outputs=False)]}, "recorded"),
        (WRONG, FAILED | {"code": "reference-failed"}, "is no longer compared"),
        (WRONG, FAILED | {"code": "inconclusive"}, "no longer has any value"),
        (WRONG | {"code": "inconclusive"}, WRONG, "is wrong; before"),
        (WRONG, with_mismatch(0.003, 40, 1), "has an error of 0.003 in 'y'"),
        (WRONG, with_mismatch(float("inf"), 40, 1), "has an error of inf"),
        (WRONG, with_mismatch(0.002, 90, 1), "has 90 wrong elements"),
        (WRONG, with_mismatch(0.002, 40, 2), "for 2 sets"),
        (WRONG, with_mismatch(0.002, 40, 1, z=Mismatch(0.001, 1, 1)), "now wrong in 'z' too"),
    ],
)
def test_to_check_less_or_to_be_more_wrong_is_worse(work, before, now, why):
    touch("zoo/a.onnx")
    record("zoo", **before)
    worse = changes("zoo", **now).worse
    assert list(worse) == ["a.onnx"] * bool(why)
    assert why in worse.get("a.onnx", "")


def test_a_stored_report_without_the_new_keys_still_shows_growth(work):
    touch("zoo/a.onnx")
    record("zoo", **WRONG)
    edit(lambda report: [report["models"][0].pop(key) for key in ("inputs", "mismatches")])
    assert not changes("zoo", **WRONG).worse
    assert changes("zoo", **WRONG | {"largest_error": 0.5}).worse


def test_a_model_is_gone_only_from_a_folder_that_was_given(work):
    touch("zoo/a.onnx", "zoo/b.onnx", "zoo/text/c.onnx", "zoo/text/d.onnx")
    record("zoo")
    assert not changes("zoo", part=(2, 3)).worse
    os.remove("zoo/b.onnx")
    assert changes("zoo", part=(1, 2)).worse == {"b.onnx": "is gone"}
    for arguments in ("zoo/text", work / "zoo/a.onnx"):
        assert vars(changes(arguments)) == {"worse": {}, "better": {}, "new": {}}


def test_paths_that_end_alike_are_two_models(work):
    touch("zoo/a.onnx", "zoo/text/b.onnx", "other/zoo/a.onnx", "vision/a.onnx")
    record("zoo", **WRONG)
    touch("zoo/text/a.onnx")
    assert list(changes("zoo/text", **WRONG).new) == ["a.onnx"]
    for folder in ("other/zoo", "vision"):
        with pytest.raises(OnnxImportError, match="no model of this run is in the baseline"):
            changes(folder)


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_the_checkout_may_move(work, monkeypatch, relocate):
    touch("old/zoo/a.onnx", "old/zoo/text/a.onnx")
    record(work / "old/zoo", "old/base.json")
    relocate("old", "new")
    monkeypatch.chdir("new")
    assert list(changes("zoo", **WRONG).worse) == ["a.onnx", "text/a.onnx"]
    assert vars(changes("zoo/text")) == {"worse": {}, "better": {}, "new": {}}


def test_a_shard_needs_its_own_report_unless_its_models_are_new(work):
    touch("zoo/a.onnx", "zoo/b.onnx")
    for index in (1, 2, 3):
        record("zoo", f"{index}.json", (index, 3))
    with pytest.raises(OnnxImportError, match="the report of every shard"):
        changes("zoo", reports=["1.json"], part=(2, 3))
    touch("zoo/c.onnx")
    assert list(changes("zoo", reports=["1.json", "2.json", "3.json"], part=(3, 3)).new) == [
        "c.onnx"
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda report: report["models"][0].update(status="ok"), "is contradictory"),
        (lambda report: report["models"][0].update(stage=None), "is contradictory"),
        (lambda report: report["models"][0].update(status="skip"), "unknown status 'skip'"),
        (lambda report: report["models"][0].update(stage="link"), "unknown stage 'link'"),
        (lambda report: report["models"][0].update(code="missing-package"), "package was missing"),
        (lambda report: report["models"].clear(), "has no models"),
        (lambda report: report.update(partial=True), "is partial"),
        (lambda report: report.update(format_version=2), "unknown format_version 2"),
    ],
)
def test_an_unsound_baseline_is_refused_with_its_cause(work, change, cause):
    touch("zoo/a.onnx")
    record("zoo", **WRONG)
    edit(change)
    with pytest.raises(OnnxImportError, match=cause):
        changes("zoo")


def test_two_baselines_must_agree(work):
    touch("zoo/a.onnx")
    record("zoo", "1.json", **RIGHT)
    record(work / "zoo", "2.json", **RIGHT)
    assert not changes("zoo", reports=["1.json", "2.json"], **RIGHT).worse
    for facts in (WRONG, {}):
        record("zoo", "2.json", **facts)
        with pytest.raises(OnnxImportError, match=r"'1.json' contradicts '2.json' on 'a.onnx'"):
            changes("zoo", reports=["1.json", "2.json"])


def test_a_linked_folder_is_searched_but_no_loop(work):
    touch("zoo/a.onnx", "cache/b.onnx")
    os.symlink("../cache", "zoo/big")
    os.symlink("../zoo", "cache/back")
    assert [job.name for job in plan("zoo").jobs] == ["a.onnx", "big/b.onnx"]


KEYS = """input name status stage code output validated warnings diagnostics inputs mismatches
    largest_error"""
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(KEYS.split()), JSON, max_size=2), JSON)
def test_any_report_is_read_or_refused(tmp_path_factory, changed, part):
    path = tmp_path_factory.getbasetemp() / "any.json"
    for top in ({}, {"shard": part}):
        entry = {"input": "a.onnx", "status": "ok"} | changed
        path.write_text(json.dumps({"models": [entry]} | top))
        try:
            outcome = len(read_records([path]).by_path)
        except OnnxImportError as error:
            outcome = error.code
        assert outcome in (1, "bad-option")
