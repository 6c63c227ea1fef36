"""Stands in for torchvision's binaries. A trace needs only results of the right shape."""

import importlib
from typing import Any

import torch
from torch import Tensor


def _nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    return scores.argsort(descending=True)


def _roi_align(
    x: Tensor, regions: Tensor, scale: float, height: int, width: int, *_: Any
) -> Tensor:
    return x.new_zeros(len(regions), x.shape[1], height, width)


def _has_ops() -> bool:
    return True


_SUPPRESSION = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
_ALIGNMENT = "(Tensor x, Tensor rois, float scale, int h, int w, int ratio, bool aligned) -> Tensor"
for _name, _schema, _function in (
    ("nms", _SUPPRESSION, _nms),
    ("qnms", _SUPPRESSION, _nms),
    ("roi_align", _ALIGNMENT, _roi_align),
):
    torch.library.define(f"torchvision::{_name}", _schema)
    torch.library.impl(f"torchvision::{_name}", "CPU", _function)
for _module in ("extension", "ops.roi_align"):
    vars(importlib.import_module(f"torchvision.{_module}"))["_has_ops"] = _has_ops
