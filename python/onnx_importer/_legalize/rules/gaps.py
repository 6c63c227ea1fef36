"""Forms that do not compile and that no rule rewrites. The user is told of them in advance."""

from __future__ import annotations

from onnx_importer._legalize.rule import rejects
from onnx_importer._tensors.dtypes import DTYPES

_not_in_iree = rejects(
    "Col2Im Compress DeformConv RoiAlign Unique", "lower this only part of the way"
)(None)
_batched_suppression = rejects(
    "NonMaxSuppression",
    "suppress only in one image and class, of a static size",
    lambda n: n.input(1).shape[:2] != (1, 1) or not n.x.is_static,
)(None)
_training = rejects(
    "Dropout",
    "have no training mode",
    lambda n: n.input(2) and (n.input(2).known is None or n.input(2).ints()[0]),
)(None)
_run_time_axes = rejects(
    "Slice", "need constant axes", lambda n: n.input(3) and n.input(3).known is None
)(None)
_to_four_bits = rejects(
    "Cast CastLike", "cannot convert to a 4-bit type", lambda n: DTYPES[n.y.dtype].bits == 4
)(None)
