"""The docs' examples run, and their tables keep up with the code."""

import dataclasses
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from onnx_importer import ImportOptions
from processes import run

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    """Return each example's language and code. A "continued" one joins the one before it."""
    found = []
    pattern = re.compile(r"^```(sh|python)( continued)?\n(.*?)^```", re.DOTALL | re.MULTILINE)
    for language, is_continued, code in pattern.findall(page.read_text()):
        found.append((language, found.pop()[1] + code if is_continued else code))
    if page.name == "gating.md":
        workflow = (ROOT / "examples/zoo-gate.yml").read_text()
        step = " ".join(re.search(r"run: >\n(.*?)\n +- ", workflow, re.DOTALL)[1].split())
        found[-1] = ("sh", f"{found[-1][1]}SHARD=2\n{step}\ngrep -q 'tests=.1.' junit-2.xml")
    return found


EXAMPLES = [
    pytest.param(language, code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, (language, code) in enumerate(blocks(page))
    if "tools/" not in code  # those are these tests, or take minutes
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_example_runs(language, code, work):
    for folder in ("examples", "test"):
        (work / folder).symlink_to(ROOT / folder)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    shell = [sys.executable, "-c"] if language == "python" else ["sh", "-ec"]
    done = subprocess.run([*shell, code], env=os.environ | {"PATH": path}, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_every_flag_and_option_is_documented():
    flags = set(re.findall(r"--(?:no-)?([a-z][a-z-]+)", run("--help")[0].decode()))
    text = (ROOT / "docs/cli.md").read_text()
    assert {flag for flag in flags if flag not in text} <= {"help", "jobs", "quiet", "verbose"}
    text = (ROOT / "docs/api.md").read_text()
    assert [f.name for f in dataclasses.fields(ImportOptions) if f"`{f.name}`" not in text] == []


def test_every_code_is_documented():
    source = "".join(path.read_text() for path in ROOT.glob("python/onnx_importer/**/*.py"))
    text = (ROOT / "docs/diagnostics.md").read_text()
    codes = set(re.findall(r'\bcode ?= ?"([a-z0-9-]+)"', source))
    assert len(codes) > 20
    assert sorted(code for code in codes if f"`{code}`" not in text) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
