"""The published models that the benchmark compiles. Those that need an exporter are kept."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from devtools.bench.running import Feeds
from devtools.zoo.environment import builder_environment, exporters_python

_RNG = np.random.default_rng(0)


def minilm(directory: Path, variant: str = "model") -> tuple[Path, Feeds]:
    from huggingface_hub import hf_hub_download

    model = shutil.copy(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{variant}.onnx"), directory
    )
    return Path(model), minilm_feeds(_RNG.integers(1000, 30_000, (1, 64)))


def minilm_feeds(ids: NDArray[np.int64]) -> Feeds:
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def exported(directory: Path, zoo: Path, name: str) -> tuple[Path, Feeds]:
    label, kept = f"{name}-torchscript", zoo / "pretrained"
    tool = Path(__file__).resolve().parents[2] / "exporters"
    command = [exporters_python(zoo), tool, "--only", label, "--dir", kept, "--export-only"]
    # The builder's newer transformers makes masks that TorchScript can trace.
    environment = builder_environment(zoo) | {"USE_TF": "0"}
    subprocess.run(command, env=environment, capture_output=True, check=True)
    model = shutil.copy(kept / label / "model.onnx", directory)
    return Path(model), dict(np.load(kept / label / "inputs.npz"))


def t5_decoder(zoo: Path) -> tuple[Path, Feeds]:
    """Return flan-t5-small's merged decoder, and a step after 16 tokens on either side."""
    kept = zoo / "pretrained" / "flan-t5-small"
    if not (model := kept / "decoder_model_merged.onnx").exists():
        export = [exporters_python(zoo), "-m", "optimum.exporters.onnx", "--model"]
        task = ["google/flan-t5-small", "--task", "text2text-generation-with-past", kept]
        environment = os.environ | {"USE_TF": "0"}
        subprocess.run([*export, *task], env=environment, capture_output=True, check=True)
    given = {
        "encoder_attention_mask": np.ones((1, 16), np.int64),
        "input_ids": np.array([[37]]),
        "encoder_hidden_states": _RNG.standard_normal((1, 16, 512), np.float32) / 5,
        "use_cache_branch": np.array([True]),
    }
    cache = _RNG.standard_normal((1, 6, 16, 64), np.float32) / 5
    return model, {item.name: given.get(item.name, cache) for item in onnx.load(model).graph.input}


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
    model = Path(shutil.copytree(kept, directory / precision), "model.onnx")
    # Or ONNX Runtime would round the activations to 8 bits, which the module does not.
    proto = onnx.load(model, load_external_data=False)
    for attribute in (item for node in proto.graph.node for item in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    model.write_bytes(proto.SerializeToString())
    return model
