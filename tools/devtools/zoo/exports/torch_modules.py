"""Kinds of network that transformers lacks: detectors, recurrent nets and image-to-image nets."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from devtools.zoo.exports import Feeds, torch_export
from devtools.zoo.exports.torch_export import noise, tokens


def _block(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class Yolo(nn.Module):
    """An anchor-free detector on two scales, whose box sides are distributions over 4 bins."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_block(3, 8, 2), _block(8, 16, 2), _block(16, 16, 2))
        self.inner, self.down, self.pooled = _block(8, 8), _block(24, 16, 2), _block(48, 16, 1, 1)
        self.heads = nn.ModuleList(nn.Conv2d(width, 16 + 3, 1) for width in (40, 16))

    def forward(self, image: Tensor) -> Any:
        halves = self.stem(image).chunk(2, 1)
        fine = torch.cat([*halves, halves[1] + self.inner(halves[1])], 1)
        pyramid = [self.down(fine)]
        for _ in range(2):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pyramid, 1))
        fine = torch.cat([fine, functional.interpolate(coarse, scale_factor=2.0)], 1)
        found = []
        for head, features, stride in zip(self.heads, (fine, coarse), (8, 16), strict=True):
            batch, _, height, width = features.shape
            bins, classes = head(features).flatten(2).split([16, 3], 1)
            sides = bins.view(batch, 4, 4, -1).softmax(2).transpose(2, 3) @ torch.arange(4.0)
            grid = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
            centres = torch.stack(grid).flatten(1) + 0.5
            boxes = torch.cat([centres - sides[:, :2], centres + sides[:, 2:]], 1) * stride
            found.append(torch.cat([boxes, classes.sigmoid()], 1))
        return torch.cat(found, 2)


class _Operator(torch.autograd.Function):
    """Exports as one ONNX node, as torchvision's operators do. `result` stands in while tracing."""

    @staticmethod
    def forward(context: Any, node: tuple[str, dict[str, Any], Any], *operands: Tensor) -> Any:
        return node[2]()

    @staticmethod
    def symbolic(graph: Any, node: tuple[str, dict[str, Any], Any], *operands: Any) -> Any:
        return graph.op(node[0], *operands, **node[1])


class YoloWithNms(Yolo):
    def forward(self, image: Tensor) -> Any:
        boxes, scores = super().forward(image).split([4, 3], 1)
        boxes = boxes.transpose(1, 2)
        limits = torch.tensor([10]), torch.tensor([0.4]), torch.tensor([0.55])
        node = ("NonMaxSuppression", {}, lambda: torch.zeros(2, 3, dtype=torch.int64))
        samples, classes, places = _Operator.apply(node, boxes, scores, *limits).unbind(1)
        return boxes[samples, places], scores[samples, classes, places], classes


class RoiHead(nn.Module):
    """The second stage of a two-stage detector, on its best proposals."""

    def __init__(self) -> None:
        super().__init__()
        self.stem, self.classes = _block(3, 8, 2), nn.Linear(8 * 9, 5)
        self.mask = nn.ConvTranspose2d(8, 2, 2, 2)

    def forward(self, image: Tensor, proposals: Tensor, scores: Tensor) -> Any:
        corners = proposals[scores.topk(4).indices].abs() * 10
        regions = torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:]], 1)
        settings = {"output_height_i": 3, "output_width_i": 3, "spatial_scale_f": 0.5}
        node = ("RoiAlign", settings, lambda: torch.zeros(4, 8, 3, 3))
        crops = _Operator.apply(node, self.stem(image), regions, torch.zeros(4, dtype=torch.int64))
        return self.classes(crops.flatten(1)).softmax(1), self.mask(crops).sigmoid()


class LstmTagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.tags = nn.Embedding(96, 16), nn.Linear(48, 7)
        self.lstm = nn.LSTM(16, 24, 2, batch_first=True, bidirectional=True)

    def forward(self, words: Tensor) -> Any:
        return self.tags(self.lstm(self.words(words))[0])


class GruCtc(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.gru, self.letters = _block(1, 8, 2), nn.GRU(8, 16, 2), nn.Linear(16, 9)

    def forward(self, line: Tensor) -> Any:
        steps, state = self.gru(self.stem(line).amax(2).permute(2, 0, 1))
        return self.letters(steps).log_softmax(2), state


class Unet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.top, self.middle, self.bottom = _block(3, 8), _block(8, 16), _block(16, 16)
        self.up, self.last = nn.ConvTranspose2d(32, 8, 2, 2), nn.Conv2d(16, 3, 1)

    def forward(self, image: Tensor) -> Any:
        top = self.top(image)
        middle = self.middle(functional.max_pool2d(top, 2))
        bottom = self.bottom(functional.avg_pool2d(middle, 2))
        risen = functional.interpolate(bottom, middle.shape[2:], mode="bilinear")
        return self.last(torch.cat([top, self.up(torch.cat([middle, risen], 1))], 1))


def _espcn() -> nn.Module:
    first = nn.Conv2d(3, 8, 5, padding=2, padding_mode="reflect")
    norm, last = nn.InstanceNorm2d(8, affine=True), nn.Conv2d(8, 27, 3, padding=1)
    return nn.Sequential(first, norm, nn.PReLU(8), last, nn.PixelShuffle(3))


class SpatialTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.flow = nn.Sequential(_block(3, 8), nn.Conv2d(8, 2, 3, padding=1), nn.Tanh())

    def forward(self, image: Tensor) -> Any:
        grid = self.flow(image).permute(0, 2, 3, 1)
        return functional.grid_sample(image, grid, padding_mode="border", align_corners=True)


class Vocoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(16, 16, 7, padding=3), nn.Conv1d(16, 1, 7, padding=3)
        self.ups = nn.ModuleList(nn.ConvTranspose1d(16, 16, 2 * k, k, k // 2) for k in (8, 2))
        self.mixes = nn.ModuleList(nn.Conv1d(16, 16, 3, padding=k, dilation=k) for k in (3, 5))

    def forward(self, mel: Tensor) -> Any:
        wave = self.first(mel)
        for up, mix in zip(self.ups, self.mixes, strict=True):
            wave = up(functional.leaky_relu(wave, 0.1))
            wave = wave + mix(functional.leaky_relu(wave, 0.1))
        return self.last(wave).tanh()


class Dlrm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.dense, self.bags = nn.Linear(5, 8), nn.EmbeddingBag(96, 8, mode="sum")
        self.top = nn.Linear(4, 1)

    def forward(self, dense: Tensor, items: Tensor, offsets: Tensor) -> Any:
        features = torch.stack([self.dense(dense).relu(), self.bags(items, offsets)], 1)
        return self.top((features @ features.transpose(1, 2)).flatten(1))


def _images(batch: int, size: int) -> Feeds:
    return {"image": noise(batch, 3, 16 * size, 16 * size + 32)}


def _proposals(batch: int, size: int) -> Feeds:
    return {**_images(1, size), "proposals": noise(5 * size, 4), "scores": noise(5 * size)}


def _bags(batch: int, size: int) -> Feeds:
    return {"dense": noise(batch, 5), "items": tokens(3 * size), "offsets": 2 * np.arange(batch)}


# Each with its inputs for a batch and a measure of size.
MODULES: dict[str, tuple[Callable[[], nn.Module], Callable[[int, int], Feeds]]] = {
    "yolo": (Yolo, _images),
    "yolo_nms": (YoloWithNms, _images),
    "roi_head": (RoiHead, _proposals),
    "lstm_tagger": (LstmTagger, lambda batch, size: {"words": tokens(batch, 3 * size)}),
    "gru_ctc": (GruCtc, lambda batch, size: {"line": noise(batch, 1, 8, 7 * size)}),
    "unet": (Unet, _images),
    "espcn": (_espcn, _images),
    "spatial_transformer": (SpatialTransformer, _images),
    "vocoder": (Vocoder, lambda batch, size: {"mel": noise(batch, 16, 3 * size)}),
    "dlrm": (Dlrm, _bags),
}


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    make, inputs = MODULES[architecture]
    return torch_export.export(make(), variant, path, [inputs(2, 3), inputs(3, 4)])
