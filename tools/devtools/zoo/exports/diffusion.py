"""The parts of a diffusion pipeline, made small."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import AutoencoderKL, DiTTransformer2DModel, UNet2DConditionModel

from devtools.zoo.exports import Feeds, torch_export
from devtools.zoo.exports.torch_export import noise, tokens

_BLOCKS = {"block_out_channels": (16, 32), "layers_per_block": 1, "norm_num_groups": 8}


class _Part(torch.nn.Module):
    def __init__(self, network: Any, call: Callable[..., Any] | None = None) -> None:
        super().__init__()
        self.network, self.call = network, call

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.call(self.network, *tensors) if self.call else self.network(*tensors)[0]


def _part(architecture: str) -> _Part:
    if architecture == "conditional_unet":
        down, up = ("DownBlock2D", "CrossAttnDownBlock2D"), ("CrossAttnUpBlock2D", "UpBlock2D")
        blocks = {"down_block_types": down, "up_block_types": up, **_BLOCKS}
        return _Part(UNet2DConditionModel(cross_attention_dim=24, attention_head_dim=4, **blocks))
    if architecture == "dit":
        sizes = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2}
        return _Part(DiTTransformer2DModel(sample_size=8, num_embeds_ada_norm=96, **sizes))
    down, up = ("DownEncoderBlock2D",) * 2, ("UpDecoderBlock2D",) * 2
    autoencoder = AutoencoderKL(down_block_types=down, up_block_types=up, **_BLOCKS)
    if architecture == "vae_encoder":
        return _Part(autoencoder, lambda network, image: network.encode(image)[0].mode())
    return _Part(autoencoder, lambda network, latent: network.decode(latent)[0])


def _inputs(architecture: str, batch: int, size: int) -> Feeds:
    steps = np.full(batch, 7.0 * size, np.float32)
    if architecture == "dit":
        return {"latent": noise(batch, 4, 8, 8), "step": steps, "label": tokens(batch)}
    feeds = {"x": noise(batch, 3 if architecture == "vae_encoder" else 4, size, size + 6)}
    if architecture == "conditional_unet":
        feeds |= {"step": steps, "text": noise(batch, size - 1, 24)}
    return feeds


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    sets = [_inputs(architecture, 2, 8), _inputs(architecture, 3, 12)]
    return torch_export.export(_part(architecture), variant, path, sets)
