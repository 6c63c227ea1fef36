"""Gives a PyTorch module telling weights, and exports it with either exporter."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxscript.optimizer  # noqa: F401  # loaded once, not in each child
import torch
import torch._dynamo

from devtools.zoo.exports import Feeds


def randomize(network: torch.nn.Module) -> None:
    """Initializers leave biases and gates at 0, which would hide whole branches."""
    torch.manual_seed(0)
    for name, parameter in network.named_parameters():
        noise = torch.randn_like(parameter)
        if parameter.squeeze().ndim > 1:
            parameter.data = noise / parameter[0].numel() ** 0.5
        else:
            is_gain = name.endswith(("weight", "weight_g", "original0")) or "scale" in name
            parameter.data = 0.1 * noise + is_gain


def calibrate(network: torch.nn.Module, run: Callable[[], object]) -> None:
    """Give each BatchNorm the statistics of one run, so that values neither vanish nor explode."""
    network.eval()
    norms = [m for m in network.modules() if isinstance(m, torch.nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.train().momentum = 1.0
    with torch.no_grad():
        run()
    for norm in norms:
        norm.eval().running_var.add_(0.1)


def export(module: torch.nn.Module, variant: str, path: Path, sets: list[Feeds]) -> list[Feeds]:
    """An axis is dynamic if its size differs between the sets of inputs."""
    first, second = sets
    axes = {
        name: {
            axis: f"size_{one}_{other}"
            for axis, (one, other) in enumerate(zip(array.shape, second[name].shape, strict=True))
            if one != other
        }
        for name, array in first.items()
    }
    tensors = tuple(map(torch.from_numpy, first.values()))
    randomize(module)
    calibrate(module, lambda: module(*tensors))
    settings: dict[str, Any] = {"dynamo": False, "dynamic_axes": axes, "opset_version": 17}
    if variant != "script":
        shapes = torch.export.ShapesCollection()
        for tensor, dynamic in zip(tensors, axes.values(), strict=True):
            shapes[tensor] = dict.fromkeys(dynamic, torch.export.Dim.AUTO)
        settings = {
            "dynamic_shapes": shapes.dynamic_shapes(module, tensors),
            "opset_version": 23 if variant == "opset23" else None,
        }
    torch.onnx.export(module, tensors, path, input_names=list(first), **settings)
    return sets


def noise(*shape: int) -> Any:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def tokens(*shape: int) -> Any:
    return np.random.default_rng(shape).integers(4, 90, shape)
