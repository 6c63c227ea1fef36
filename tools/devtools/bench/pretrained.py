"""The published models that the benchmark compiles. Those that need an exporter are kept."""

from __future__ import annotations

import shutil
import subprocess
from pathlib import Path

import numpy as np

from devtools.bench.running import Feeds
from devtools.zoo.environment import builder_environment, exporters_python

_RNG = np.random.default_rng(0)


def minilm(directory: Path, variant: str = "model") -> tuple[Path, Feeds]:
    from huggingface_hub import hf_hub_download

    model = shutil.copy(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{variant}.onnx"), directory
    )
    ids = _RNG.integers(1000, 30_000, (1, 64))
    return Path(model), {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def exported(directory: Path, zoo: Path, name: str) -> tuple[Path, Feeds]:
    label, kept = f"{name}-torchscript", zoo / "pretrained"
    tool = Path(__file__).resolve().parents[2] / "exporters"
    command = [exporters_python(zoo), tool, "--only", label, "--dir", kept, "--export-only"]
    # The builder's newer transformers makes masks that TorchScript can trace.
    environment = builder_environment(zoo) | {"USE_TF": "0"}
    subprocess.run(command, env=environment, capture_output=True, check=True)
    model = shutil.copy(kept / label / "model.onnx", directory)
    return Path(model), dict(np.load(kept / label / "inputs.npz"))


def smollm2(directory: Path, zoo: Path, precision: str) -> Path:
    kept = zoo / "pretrained" / f"smollm2-{precision}"
    if not (kept / "tokenizer.json").exists():
        builder = [exporters_python(zoo), "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
        flags = ["-m", "HuggingFaceTB/SmolLM2-135M-Instruct", "-p", precision, "-o", kept]
        options = ["-c", directory / "cache", "--extra_options", "hf_token=false"]
        environment = builder_environment(zoo)
        subprocess.run(
            [*builder, *flags, *options], env=environment, capture_output=True, check=True
        )
    return Path(shutil.copytree(kept, directory / precision), "model.onnx")
