"""What ONNX Runtime's model builder writes."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

import onnx
import tokenizers
import transformers

from devtools.zoo.exports import Feeds, signature
from devtools.zoo.exports.torch_export import randomize
from devtools.zoo.exports.transformers_models import small_config


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    source, built = path.parent / "source", path.parent / "built"
    config = small_config(architecture)
    config.eos_token_id = 1
    if architecture == "phi":
        config.partial_rotary_factor = 1.0  # the kernel turns multiples of 16 channels
    network = transformers.AutoModelForCausalLM.from_config(config)
    randomize(network)
    network.save_pretrained(source)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, "a"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(source)
    flags = ["-i", source, "-o", built, "-c", source, "-e", "cpu", "-p", variant.split("_")[1]]
    done = subprocess.run(
        [sys.executable, "-m", "onnxruntime_genai.models.builder", *flags],
        env=os.environ | {"PYTHONPATH": str(Path(sys.prefix, "builder"))},
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-300:])
    onnx.save(onnx.load(built / "model.onnx"), path)
    past = 8 if architecture == "gemma2" else 0  # a cache with a window holds at least that
    return signature.input_sets(path, [(1, 6, past), (2, 1, 11)], kv_cache_dim=16)
