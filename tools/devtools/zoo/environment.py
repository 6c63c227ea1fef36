"""Makes the zoo's models, in a virtual environment that holds the exporters."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from devtools.zoo.catalog import Entry

_HERE = Path(__file__).resolve().parent
# optimum needs transformers 4, and the model builder needs 5.
_BUILDER_REQUIREMENT = "transformers==5.27.1"
# Its binaries need a CUDA build of PyTorch, and transformers cannot be loaded beside broken ones.
_VISION_REQUIREMENT = "torchvision==0.28.0"


def make_missing(entries: Sequence[Entry], directory: Path, jobs: int) -> None:
    """Leave NAME.onnx, NAME.npz and NAME.2.npz in DIRECTORY/models, unless an export fails."""
    models = directory / "models"
    models.mkdir(parents=True, exist_ok=True)
    missing = [entry for entry in entries if not (models / f"{entry.name}.2.npz").exists()]
    for source, group in groupby(missing, lambda entry: entry.source):
        names = [entry.name for entry in group]
        python = sys.executable if source == "published" else exporters_python(directory)
        command = [python, "-m", "devtools.zoo.exports", source, models, str(jobs)]
        paths = [_HERE.parents[1], *[directory / "exporters" / "vision"] * (source == "detectors")]
        settings = {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "OMP_NUM_THREADS": "1",
            "TF_CPP_MIN_LOG_LEVEL": "3",
            "USE_TF": "0",  # or transformers loads it
        }
        subprocess.run([*command, *names], env=os.environ | settings, check=True)


def builder_environment(directory: Path) -> dict[str, str]:
    return os.environ | {"PYTHONPATH": str(directory / "exporters" / "builder")}


def exporters_python(directory: Path) -> Path:
    root = directory / "exporters"
    python = root / "bin" / "python"
    if not (root / "vision").exists():
        install = [python, "-m", "pip", "install", "--quiet"]
        subprocess.run([sys.executable, "-m", "venv", root], check=True)
        subprocess.run([*install, "-r", _HERE / "requirements.txt"], check=True)
        subprocess.run([*install, "--target", root / "builder", _BUILDER_REQUIREMENT], check=True)
        vision = ["--no-deps", "--target", root / "vision", _VISION_REQUIREMENT]
        subprocess.run([*install, *vision], check=True)
        for binary in (root / "vision").rglob("*.so"):
            binary.unlink()
    return python
