"""A Llama with random weights, exported by torch.onnx: 1.1 billion floats, or 4.4 GB.

It needs: pip install torch==2.13.0 transformers onnxscript
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch
from transformers import LlamaConfig, LlamaForCausalLM

import walkthrough


class Logits(torch.nn.Module):
    def __init__(self, model: LlamaForCausalLM) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.model(tokens, use_cache=False).logits


def build(directory: Path, full: bool) -> walkthrough.Feeds:
    config = LlamaConfig(
        vocab_size=32_000 if full else 1_000,
        hidden_size=2048 if full else 128,
        intermediate_size=5632 if full else 352,
        num_hidden_layers=22 if full else 2,
        num_attention_heads=32 if full else 8,
        num_key_value_heads=4,
    )
    torch.manual_seed(0)
    tokens = np.random.default_rng(0).integers(0, config.vocab_size, (1, 16))
    torch.onnx.export(
        Logits(LlamaForCausalLM(config)).eval(),
        (torch.from_numpy(tokens),),
        directory / "model.onnx",
        input_names=["tokens"],
        output_names=["logits"],
        external_data=True,
        verbose=False,
    )
    return {"tokens": tokens}


if __name__ == "__main__":
    walkthrough.main(__doc__, build)
