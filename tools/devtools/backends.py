"""The steps that a module goes through after its import."""

from __future__ import annotations

from pathlib import Path

from torch_mlir import ir, passmanager
from torch_mlir.dialects import torch

BACKEND_PIPELINE = "builtin.module(torch-onnx-to-torch-backend-pipeline)"


class LoweringError(Exception):
    """A module does not lower."""


def lower(module_file: Path) -> None:
    """Run torch-mlir's pipeline, and require that it leaves no ONNX operator."""
    with ir.Context(load_on_create_dialects=["func"]) as context:
        context.enable_multithreading(False)
        torch.register_dialect(context)
        module = ir.Module.parse(module_file.read_bytes())
        passmanager.PassManager.parse(BACKEND_PIPELINE).run(module.operation)
        text = module.operation.get_asm(large_elements_limit=0, use_local_scope=True)
    if (position := text.find("torch.operator ")) >= 0:
        raise LoweringError(f"left {text[position : position + 60].split('(')[0]}")
