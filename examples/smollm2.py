"""SmolLM2-135M-Instruct in int4, from ONNX Runtime's model builder: it answers a question.

It needs: pip install torch==2.13.0 transformers onnxruntime-genai
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from iree import runtime
from transformers import AutoConfig, AutoTokenizer

from walkthrough import CPU_FLAGS, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# From the new tokens, the mask and the caches to the logits and the new caches.
Decoder = Callable[..., Sequence[Any]]


def build(directory: Path) -> None:
    builder = ["python", "-m", "onnxruntime_genai.models.builder", "-m", MODEL, "-o", "."]
    run(directory, [*builder, "-p", "int4", "-e", "cpu", "--extra_options", "hf_token=false"])
    run(directory, ["onnx-importer", "model.onnx", "--externalize-params", "-o", "model.mlir"])
    run(directory, ["iree-compile", "model.mlir", *CPU_FLAGS, "-o", "model.vmfb"])


def in_iree(directory: Path) -> Decoder:
    """The caches that it returns stay on the device, so that passing them back copies nothing."""
    config, parameters = runtime.Config("local-sync"), runtime.ParameterIndex()
    parameters.load(str(directory / "model_params.irpa"))
    instance = config.vm_instance
    *_, module = runtime.load_vm_modules(
        runtime.create_io_parameters_module(instance, parameters.create_provider(scope="model")),
        runtime.create_hal_module(instance, config.device),
        runtime.VmModule.mmap(instance, str(directory / "model.vmfb")),
        config=config,
    )
    return module.main_graph


def in_onnxruntime(directory: Path, name: str = "model.onnx") -> Decoder:
    import onnxruntime  # only now, since walkthrough turns its telemetry off

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(str(directory / name), options)
    names = [item.name for item in session.get_inputs()]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))


def in_exact_onnxruntime(directory: Path) -> Decoder:
    """The builder lets ONNX Runtime round activations to 8 bits, which changes some tokens."""
    model = onnx.load(directory / "model.onnx", load_external_data=False)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    onnx.save(model, directory / "exact.onnx")
    return in_onnxruntime(directory, "exact.onnx")


def generate(decoder: Decoder, prompt: list[int], count: int) -> tuple[list[int], float]:
    """Return the likeliest tokens, and how many a second came after the first."""
    config = AutoConfig.from_pretrained(MODEL)
    empty = np.zeros((1, config.num_key_value_heads, 0, config.head_dim), np.float32)
    caches, answer, times = [empty] * (2 * config.num_hidden_layers), [], []
    while len(answer) < 2 or (len(answer) < count and answer[-1] != config.eos_token_id):
        mask = np.ones((1, len(prompt) + len(answer)), np.int64)
        logits, *caches = decoder(np.array([answer[-1:] or prompt]), mask, *caches)
        answer.append(int(np.asarray(logits)[0, -1].argmax()))
        times.append(time.perf_counter())
    return answer, (len(times) - 1) / (times[-1] - times[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=40, help="the most to generate")
    parser.add_argument("--dir", type=Path, help="work here, and keep the files for the next run")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = args.dir or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        if not (directory / "model.vmfb").exists():
            build(directory)
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        chat = [{"role": "user", "content": args.question}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        loaders: dict[str, Callable[[Path], Decoder]] = {
            "IREE": in_iree,
            "ONNX Runtime with float activations": in_exact_onnxruntime,
            "ONNX Runtime with 8-bit activations": in_onnxruntime,
        }
        for name, load in loaders.items():
            answer, speed = generate(load(directory), tokenizer.encode(text), args.tokens)
            print(f"\n{name}, {speed:.1f} tokens a second on one thread:\n{answer}")
            print(tokenizer.decode(answer, skip_special_tokens=True))


if __name__ == "__main__":
    main()
