"""The architectures of transformers, made small."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from devtools.zoo.exports import Feeds, torch_export
from devtools.zoo.exports.torch_export import noise, tokens

IMAGE_SIZE = 64
# The first pattern that matches the name of an integer setting gives its value.
_SETTINGS = {
    r"(num_|n_|encoder_|decoder_)(hidden_|decoder_)?layers?": 2,
    r"num_(key_value|kv)_heads|num_conv_pos_embedding_groups": 2,
    r"(num_|n_|encoder_|decoder_)(attention_)?heads?": 4,
    r".*(intermediate_size|ffn_dim|_ff|dff|hidden_dim|ffn_hidden_size)": 96,
    r"(hidden|embedding|pooler_hidden|output_hidden)_size|d_model|n_embd|(emb_|word_embed_proj_)?dim": 64,  # noqa: E501
    r"head_dim|d_kv|num_conv_pos_embeddings|embed_dim|num_mel_bins|input_feat_per_channel": 16,
    r"rotary_dim|sliding_window|local_attention|num_queries|num_detection_tokens": 8,
    r"vocab_size|decoder_vocab_size|max_position_embeddings|n_positions|conv_channels": 96,
    r"image_size": IMAGE_SIZE,
    r"(pad|bos|eos|cls|sep|decoder_start)_token_id": 1,
}
_STAGES = {"hidden_sizes": [16, 32, 40, 64], "depths": [1, 2, 1, 1], "conv_dim": [16] * 13}
_RESNET = {"embedding_size": 16, "hidden_sizes": [16, 32, 40, 64], "depths": [1, 1, 1, 1]}
_DETR = {"use_timm_backbone": False, "use_pretrained_backbone": False, "backbone": None}
_PARTICULARS: dict[str, dict[str, Any]] = {
    "audio-spectrogram-transformer": {"max_length": 56, "num_mel_bins": 36},
    "bit": {"num_groups": 4, "hidden_sizes": [32, 32, 64, 64]},
    "cvt": {"embed_dim": [16, 24, 32], "depth": [1, 2, 3], "num_heads": [1, 2, 4]},
    "nemotron": {"num_key_value_heads": 2},
    "funnel": {
        "block_sizes": [1, 1],
        "d_head": 16,
        "d_inner": 96,
        "architectures": ["FunnelModel"],
    },
    "rwkv": {"attention_hidden_size": 64},
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.2, "hidden_dim": 320},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 8},
    "mobilenet_v1": {"depth_multiplier": 0.25},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "mobilevitv2": {"width_multiplier": 0.25, "n_attn_blocks": [1, 1, 1]},
    "regnet": {"groups_width": 8},
    "swiftformer": {"embed_dims": [8, 16, 24, 32]},
    "swin": {"num_heads": [1, 2, 4, 4], "window_size": 2},
    "swinv2": {"num_heads": [1, 2, 4, 4], "window_size": 2},
    "whisper": {"max_source_positions": 40, "suppress_tokens": None, "begin_suppress_tokens": None},
    "yolos": {"image_size": [IMAGE_SIZE, IMAGE_SIZE]},
}


def small_config(architecture: str) -> Any:
    settings: dict[str, Any] = {}
    for key, value in transformers.AutoConfig.for_model(architecture).to_dict().items():
        found = [size for pattern, size in _SETTINGS.items() if re.fullmatch(pattern, key)]
        if found and isinstance(value, int) and not isinstance(value, bool):
            settings[key] = found[0]
        elif key in _STAGES and isinstance(value, list | tuple):
            settings[key] = _STAGES[key][: len(value)]
    if architecture.endswith("detr"):
        backbone = transformers.ResNetConfig(**_RESNET, out_features=["stage4"])
        settings |= {**_DETR, "backbone_config": backbone}
    settings |= _PARTICULARS.get(architecture, {})
    return transformers.AutoConfig.for_model(architecture, **settings)


def _inputs(network: Any, batch: int, length: int) -> Feeds:
    config, main = network.config, network.main_input_name
    if main == "pixel_values":
        feeds = {main: noise(batch, 3, IMAGE_SIZE, IMAGE_SIZE)}
    elif config.model_type == "audio-spectrogram-transformer":
        feeds = {main: noise(batch, config.max_length, config.num_mel_bins)}
    elif config.model_type == "whisper":
        feeds = {main: noise(batch, config.num_mel_bins, 2 * config.max_source_positions)}
    elif main == "input_features":
        feeds = {main: noise(batch, 4 * length, config.input_feat_per_channel)}
    elif main == "input_values":
        feeds = {main: noise(batch, 350 * length)}
    else:
        padded = np.arange(length) < length - 2 * np.arange(batch)[:, None]
        feeds = {main: tokens(batch, length), "attention_mask": padded.astype(np.int64)}
    if config.is_encoder_decoder and main != "pixel_values":
        feeds["decoder_input_ids"] = tokens(batch, length - 5)
    return feeds


class _Positional(torch.nn.Module):
    def __init__(self, network: Any, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.network(**dict(zip(self.names, tensors, strict=True)))[0]


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    config = small_config(architecture)
    config.use_cache = False
    network = transformers.AutoModel.from_config(config)
    sets = [_inputs(network, 2, 11), _inputs(network, 3, 18)]
    if architecture in ("rwkv", "mamba", "funnel"):  # their exports hold for one length
        sets = [_inputs(network, 2, 7), _inputs(network, 3, 7)]
    if architecture in ("fnet", "rwkv"):  # they take no mask
        sets = [{"input_ids": feeds["input_ids"]} for feeds in sets]
    return torch_export.export(_Positional(network, list(sets[0])), variant, path, sets)
