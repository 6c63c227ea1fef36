"""How many kernels a module launches on a GPU, and how often the host waits for them."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from devtools.bench.report import Target, print_rows
from devtools.bench.running import IMPORTERS
from devtools.search.packs import MATCHES
from devtools.settings import SETTINGS
from devtools.zoo import environment
from devtools.zoo.catalog import ENTRIES
from devtools.zoo.main import read_record

_TARGET = "iree-hip"
_MOST, _AIM = 1.2, 1.0


class Launches(NamedTuple):
    """As they stand in the program: a Loop's body counts once, and both branches of an If count."""

    dispatches: int
    waits: int

    def __str__(self) -> str:
        return f"{self.dispatches} | {self.waits}"


def count_launches(model: Path, importer: str) -> Launches | None:
    """Return None if it does not get as far as IREE's schedule."""
    with tempfile.TemporaryDirectory() as directory:
        module = Path(directory, "module.mlir")
        importing = [sys.executable, "-m", IMPORTERS[importer], str(model), "-o", str(module)]
        importing += ["--target", _TARGET] if importer == "ours" else ["--temp-dir", directory]
        compiling = [str(Path(sys.executable).with_name("iree-compile")), str(module)]
        compiling += [*SETTINGS[_TARGET].flags, "--compile-to=stream"]
        for command in (importing, [*compiling, "--mlir-elide-elementsattrs-if-larger=1"]):
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            if done.returncode:
                return None
    # The initializers, which come first, run once.
    body = done.stdout[done.stdout.index("util.func public") :]
    return Launches(body.count("stream.cmd.dispatch "), body.count("stream.timepoint.await "))


def compare_launches(zoo: Path) -> Iterator[Target]:
    """Take the zoo's models for which torch-mlir's form is right."""
    record = read_record()
    entries = [entry for entry in ENTRIES if record[entry.name]["torch-mlir"] == MATCHES]
    environment.make_missing(entries, zoo, jobs=1)
    rows, ratios = [], []
    for entry in entries:
        model = zoo / "models" / f"{entry.name}.onnx"
        ours, theirs = (count_launches(model, importer) for importer in ("ours", "torch-mlir"))
        rows.append([entry.name, *(str(count or "fails | ") for count in (ours, theirs))])
        if theirs is not None:
            ratios.append(ours.dispatches / theirs.dispatches if ours else float("inf"))
    print_rows(["Model", "Our dispatches", "Waits", "torch-mlir's dispatches", "Waits"], rows)
    label = f"Dispatches for hip against torch-mlir's form: the worst of {len(ratios)} models"
    yield Target(label, max(ratios), _MOST, _AIM, "x")
