"""Emit: spell the module in MLIR's syntax, and have MLIR parse and verify it."""

from onnx_importer._write.mlir.module import Emitted, emit_skeleton, emit_with_weights
from onnx_importer._write.mlir.placement import Placement, plan_placement

__all__ = ["Emitted", "Placement", "emit_skeleton", "emit_with_weights", "plan_placement"]
