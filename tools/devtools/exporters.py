"""Exports well-known models with both torch.onnx exporters, and validates each import.

It needs: pip install torch==2.13.0 transformers onnxscript
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Subject(NamedTuple):
    repository: str
    input_name: str
    shape: tuple[int, ...]
    dynamic_axes: dict[int, str]


SUBJECTS = {
    "gpt2": Subject("openai-community/gpt2", "input_ids", (2, 12), {0: "batch", 1: "length"}),
    "resnet50": Subject("microsoft/resnet-50", "pixel_values", (2, 3, 224, 224), {0: "batch"}),
    "vit": Subject("google/vit-base-patch16-224", "pixel_values", (2, 3, 224, 224), {0: "batch"}),
    "whisper": Subject("openai/whisper-tiny", "input_features", (2, 80, 3000), {0: "batch"}),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="such as gpt2-dynamo")
    parser.add_argument("--static", action="store_true", help="export with fixed sizes")
    parser.add_argument("--dir", type=Path, help="keep the exports here, and reuse them")
    parser.add_argument("--export-only", action="store_true")
    args = parser.parse_args()
    failed = total = 0
    with tempfile.TemporaryDirectory() as temporary:
        for name in SUBJECTS:
            for exporter in ("torchscript", "dynamo"):
                label = f"{name}-{exporter}{'-static' if args.static else ''}"
                if not re.search(args.only, label):
                    continue
                directory = (args.dir or Path(temporary)) / label
                if not (directory / "inputs.npz").exists():
                    _export(name, exporter == "dynamo", args.static, directory)
                if args.export_only:
                    continue
                print(label, flush=True)
                failed += not _validates(directory)
                total += 1
    print(f"{total - failed} passed, {failed} failed")
    return int(bool(failed))


def _export(name: str, dynamo: bool, static: bool, directory: Path) -> None:
    import torch
    from transformers import AutoModel

    subject = SUBJECTS[name]
    network = AutoModel.from_pretrained(subject.repository)
    network = network.encoder if name == "whisper" else network
    network.config.use_cache = False

    class HiddenState(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, x: Any) -> Any:
            # Without a mask, GPT-2 takes a path that the older exporter cannot trace.
            mask = {"attention_mask": torch.ones_like(x)} if name == "gpt2" else {}
            return self.network(x, **mask).last_hidden_state

    generator = np.random.default_rng(0)
    sample = generator.standard_normal(subject.shape, np.float32)
    sample = generator.integers(0, 50_000, subject.shape) if name == "gpt2" else sample
    dynamic: dict[str, Any] = {"dynamic_axes": {subject.input_name: subject.dynamic_axes}}
    if dynamo:
        dynamic = {"dynamic_shapes": {"x": subject.dynamic_axes}}
    directory.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        HiddenState().eval(),
        (torch.from_numpy(sample),),
        directory / "model.onnx",
        input_names=[subject.input_name],
        dynamo=dynamo,
        verbose=False,
        **({} if static else dynamic),
    )
    np.savez(directory / "inputs.npz", **{subject.input_name: sample})


def _validates(directory: Path) -> bool:
    importing = [sys.executable, "-m", "onnx_importer", "model.onnx", "-o", "model.mlirbc"]
    done = subprocess.run(
        [*importing, "--validate", "--inputs", "inputs.npz"], cwd=directory, check=False
    )
    (directory / "model.mlirbc").unlink(missing_ok=True)
    return done.returncode == 0
