"""torchvision's networks. The detectors include their resizing, anchors and suppression."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from devtools.zoo.exports import vision_operators  # noqa: F401  # before torchvision

# isort: split
from torchvision import models
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNHeads, KeypointRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.ops import Conv2dNormActivation

from devtools.zoo.exports import Feeds, torch_export
from devtools.zoo.exports.torch_export import noise

_WIDTH = 32  # of the pyramid, which FCOS splits into as many groups
_SIZES = {"min_size": 64, "max_size": 96, "num_classes": 3}


def _stages() -> nn.Sequential:
    widths = ((3, 8), (8, 8), (8, 16))
    return nn.Sequential(*(Conv2dNormActivation(*pair, stride=2) for pair in widths))


def _pyramid() -> nn.Module:
    return BackboneWithFPN(_stages(), {"1": "0", "2": "1"}, [8, 16], _WIDTH)


def _anchors(*ratios: float) -> Any:
    return AnchorGenerator(((8,), (16,), (32,)), (ratios,) * 3)


def _two_stages(kind: Any, **heads: Any) -> Any:
    box_head = detection.faster_rcnn.TwoMLPHead(_WIDTH * 49, 32)
    predictor = detection.faster_rcnn.FastRCNNPredictor(32, 3)
    return kind(
        _pyramid(),
        **_SIZES | {"num_classes": None},
        rpn_anchor_generator=_anchors(0.5, 2.0),
        rpn_pre_nms_top_n_test=30,
        rpn_post_nms_top_n_test=12,
        box_head=box_head,
        box_predictor=predictor,
        box_detections_per_img=5,
        **heads,
    )


def _one_stage(kind: Any, *ratios: float) -> Any:
    limits = {"topk_candidates": 20, "detections_per_img": 8}
    return kind(_pyramid(), **_SIZES, anchor_generator=_anchors(*ratios), **limits)


def _ssd() -> Any:
    boxes = DefaultBoxGenerator([[2]], scales=[0.2, 0.5])
    return detection.ssd.SSD(
        _stages(), boxes, (64, 64), 3, topk_candidates=20, detections_per_img=8
    )


class _Detections(nn.Module):
    def __init__(self, detector: nn.Module) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor) -> Any:
        return tuple(self.detector([image])[0].values())


class _Segments(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.network = models.segmentation.lraspp_mobilenet_v3_large(
            weights_backbone=None, num_classes=3
        )

    def forward(self, image: Tensor) -> Any:
        return self.network(image)["out"]


_DETECTORS: dict[str, Callable[[], Any]] = {
    "fasterrcnn": lambda: _two_stages(detection.FasterRCNN),
    "maskrcnn": lambda: _two_stages(
        detection.MaskRCNN,
        mask_head=MaskRCNNHeads(_WIDTH, [8], 1),
        mask_predictor=MaskRCNNPredictor(8, 8, 3),
    ),
    "keypointrcnn": lambda: _two_stages(
        detection.KeypointRCNN,
        keypoint_head=KeypointRCNNHeads(_WIDTH, [8]),
        keypoint_predictor=KeypointRCNNPredictor(8, 4),
    ),
    "retinanet": lambda: _one_stage(detection.RetinaNet, 0.5, 2.0),
    "fcos": lambda: _one_stage(detection.FCOS, 1.0),
    "ssd": _ssd,
}
_OTHERS: dict[str, Callable[[], Any]] = {
    "lraspp": _Segments,
    "shufflenet": lambda: models.shufflenet_v2_x0_5(num_classes=10),
    "squeezenet": lambda: models.squeezenet1_1(num_classes=10),
}


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    torch.manual_seed(0)
    if architecture in _OTHERS:
        sets = [{"image": noise(2, 3, 64, 80)}, {"image": noise(3, 3, 96, 64)}]
        return torch_export.export(_OTHERS[architecture](), variant, path, sets)
    sets = [{"image": abs(noise(3, *size)) / 3} for size in ((60, 72), (80, 66))]
    return torch_export.export(_Detections(_DETECTORS[architecture]()), variant, path, sets)
