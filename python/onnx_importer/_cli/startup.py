"""Puts off the import of ml_dtypes, which takes longer than all the rest of a small import.

`import onnx` imports it, directly and through one table, though onnx uses it only to convert
tensors to arrays. Each stand-in below imports the real module when first used. If a later onnx
uses one at import time, only the saving is lost.
"""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import Any

_SLOW_MODULES = ("ml_dtypes", "onnx._mapping")


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(importlib.import_module(self.__name__), name)


def defer_slow_imports() -> None:
    """Import onnx now, with the stand-ins visible to it alone."""
    if "onnx" in sys.modules or "ml_dtypes" in sys.modules:
        return
    sys.modules.update({name: _StandIn(name) for name in _SLOW_MODULES})
    try:
        importlib.import_module("onnx")
    finally:
        for name in _SLOW_MODULES:
            del sys.modules[name]
