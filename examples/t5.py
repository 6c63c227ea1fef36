"""flan-t5-small from optimum, an encoder and a merged decoder: from the export to tokens.

It needs: pip install torch==2.13.0 optimum-onnx
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

from onnx_importer import backend, compile_model

MODEL = "google/flan-t5-small"
PARTS = ("encoder_model", "decoder_model_merged")


def build(directory: Path) -> None:
    """Each step is skipped if an earlier run has left its result."""
    if not (directory / "decoder_model_merged.onnx").exists():
        export = [sys.executable, "-m", "optimum.exporters.onnx", "--model", MODEL]
        subprocess.run([*export, "--task", "text2text-generation-with-past", directory], check=True)
    for part in PARTS:
        if not (binary := directory / f"{part}.vmfb").exists():
            print(f"compiling {part}, this once")
            compile_model(directory / f"{part}.onnx", binary)


def generate(directory: Path, prompt: list[int], most: int) -> list[int]:
    config = json.loads((directory / "config.json").read_bytes())
    encoder, decoder = (backend.load(directory / f"{part}.vmfb", "local-sync") for part in PARTS)
    mask = np.ones((1, len(prompt)), np.int64)
    (states,) = encoder.run({"input_ids": np.array([prompt]), "attention_mask": mask})
    # The first step takes the branch without a past, which does not read these.
    unused = np.zeros((1, config["num_heads"], 1, config["d_kv"]), np.float32)
    feeds = {name: unused for name in decoder.input_names if name.startswith("past_key_values")}
    feeds |= {"encoder_hidden_states": states, "encoder_attention_mask": mask}
    tokens = [config["decoder_start_token_id"]]
    while len(tokens) <= most and tokens[-1] != config["eos_token_id"]:
        has_past = len(tokens) > 1
        step = {"input_ids": np.array([tokens[-1:]]), "use_cache_branch": np.array([has_past])}
        results = decoder.run(feeds | step)
        for name in decoder.output_names:
            # The encoder's keys and values come from the first step alone.
            if ".decoder." in name or (".encoder." in name and not has_past):
                feeds[name.replace("present", "past_key_values")] = results[name]
        tokens.append(int(results["logits"][0, -1].argmax()))
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="Translate to German: The house is wonderful.")
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate")
    parser.add_argument("--dir", type=Path, default=Path("build/t5"), help="for all its files")
    args = parser.parse_args()
    build(args.dir)
    tokenizer, start = AutoTokenizer.from_pretrained(args.dir), time.perf_counter()
    tokens = generate(args.dir, tokenizer.encode(args.text), args.tokens)
    print(tokenizer.decode(tokens, skip_special_tokens=True))
    print(f"{len(tokens) - 1} tokens in {time.perf_counter() - start:.2f} s, with the loading")


if __name__ == "__main__":
    main()
