"""The package as it is installed, and the generated files."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from fnmatch import fnmatch
from importlib import metadata
from pathlib import Path

import pytest

from devtools import conformance_records, rule_table

ROOT = Path(__file__).parents[2]


def call(*command, cwd=ROOT):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_table_of_rules_is_up_to_date():
    assert (ROOT / "docs/rules.md").read_text() == rule_table.page()


def test_table_of_operators_is_up_to_date():
    assert (ROOT / "docs/operators.md").read_text() == conformance_records.operator_table()


def test_records_meet_the_targets_and_explain_every_wrong_number():
    records = conformance_records.read()
    ours, theirs = records["ours"], records["torch-mlir"]
    assert sum(outcome.lowering != "refused" for outcome in ours.values()) >= 2190
    assert sum(outcome.lowering == "lowers" for outcome in ours.values()) >= 1900
    assert sum(outcome.numbers == "matches" for outcome in ours.values()) >= 0.7 * len(ours)
    lost = {
        good: [name for name in ours if good in theirs[name] and good not in ours[name]]
        for good in ("lowers", "matches")
    }
    assert lost == {
        "lowers": ["sequence_insert_at_front"],  # only if an unknown rank is written as rank 0
        # ONNX Runtime gives other numbers than this case expects.
        "matches": ["averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"],
    }
    explained = re.findall(r"`(\w+\*?)`", (ROOT / "docs/conformance.md").read_text())
    wrong = (name for name, outcome in ours.items() if outcome.numbers == "wrong")
    assert [name for name in wrong if not any(fnmatch(name, x) for x in explained)] == []


def test_a_worse_outcome_is_a_regression():
    outcome = conformance_records.Outcome
    assert conformance_records.regressions("ours", {"abs": outcome("lowers", "not run")}) == []
    for worse in (
        outcome("imports", "not run"),
        outcome("lowers", "fails"),
        outcome("lowers", "wrong"),
    ):
        assert len(conformance_records.regressions("ours", {"abs": worse})) == 1


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.sampled(1)
def test_pip_install_wins_the_shared_script_name(source, tmp_path):
    """The new environment borrows the other dependencies, but pip installs torch-mlir itself."""
    checkout = tmp_path / "checkout"
    shutil.copytree(
        ROOT / "python", checkout / "python", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, checkout)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    torch_mlir = f"torch-mlir=={metadata.version('torch-mlir')}"
    download = [*pip, "download", "--retries=0", "--no-deps", "-d", tmp_path, torch_mlir]
    if subprocess.run(download, capture_output=True).returncode:
        pytest.skip("cannot download torch-mlir")
    if source == "wheel":
        call(*pip, "wheel", "--no-deps", "-w", tmp_path, checkout)
        (target,) = tmp_path.glob("onnx_importer-*.whl")
    else:
        git = [
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "commit.gpgsign=false",
        ]
        for step in (["init"], ["add", "."], ["commit", "-m", "Test"]):
            call(*git, *step, cwd=checkout)
        target = f"git+file://{checkout}"

    environment = tmp_path / "environment"
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    borrowed = tmp_path / "borrowed"
    borrowed.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "torch_mlir" not in entry.name and "onnx_importer" not in entry.name:
            os.symlink(entry, borrowed / entry.name)
    (packages / "borrowed.pth").write_text(str(borrowed))
    scripts = environment / "bin"
    call(
        scripts / "python",
        *pip[1:],
        "install",
        "--no-compile",
        "--find-links",
        tmp_path,
        target,
        cwd=tmp_path,
    )
    shutil.rmtree(checkout)

    model = shutil.copytree(ROOT / "examples/linear", tmp_path / "linear") / "model.onnxtxt"
    for name in ("torch-mlir-import-onnx", "onnx-importer"):
        assert "torch.onnx_meta.input_names" in call(scripts / name, model, cwd=tmp_path)
    assert "torch-mlir-import-onnx runs onnx-importer" in call(
        scripts / "onnx-importer", "--version"
    )
    (scripts / "torch-mlir-import-onnx").write_text("from torch_mlir.tools.import_onnx import x")
    assert "runs torch-mlir's importer" in call(scripts / "onnx-importer", "--version")
    shutil.rmtree(environment)
