"""Set-up that is right only for a process of our own, never for a caller's."""

from __future__ import annotations

import importlib
import os
import signal
import sys
from types import FrameType, ModuleType
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_SLOW_MODULES = ("ml_dtypes", "onnx._mapping")


class Stopped(BaseException):
    """A signal asked the process to end. Unwinding removes the temporary files."""

    def __init__(self, number: int) -> None:
        self.number = number


def set_up_process(loads_pipeline: bool = True) -> None:
    # numpy's BLAS would reserve a thread and its buffers for each core, and is not used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    handled = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    # There is nothing to clean up yet, and extension modules garble an error in their import.
    for number in handled:
        signal.signal(number, signal.SIG_DFL)
    if loads_pipeline:
        _import_onnx_quickly()
        importlib.import_module("onnx_importer._pipeline")
    for number in handled:
        signal.signal(number, _stop)


def _stop(number: int, _: FrameType | None) -> None:
    for other in _STOP_SIGNALS:  # a second signal must not cut the clean-up short
        signal.signal(other, signal.SIG_IGN)
    raise Stopped(number)


class _StandIn(ModuleType):
    """Imports the real module when it is first used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def _import_onnx_quickly() -> None:
    """Put off the import of ml_dtypes, which takes longer than all the rest of a small import.

    `import onnx` imports it, directly and through one table, but uses it only to convert tensors
    to arrays. Only onnx ever sees the stand-ins. If a later onnx uses one at import time, the
    saving is lost and nothing else.
    """
    if "onnx" in sys.modules or "ml_dtypes" in sys.modules:
        return
    sys.modules.update({name: _StandIn(name) for name in _SLOW_MODULES})
    try:
        importlib.import_module("onnx")
    finally:
        for name in _SLOW_MODULES:
            if isinstance(sys.modules.get(name), _StandIn):
                del sys.modules[name]
