"""The limits that IREE has and torch-mlir's linalg pipeline has not."""

from __future__ import annotations

from onnx_importer._targets.limit import Limit

LIMITS: tuple[Limit, ...] = ()
