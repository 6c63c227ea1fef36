"""How a module is run and judged."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx_importer._settings.options import StrPath

Inputs: TypeAlias = StrPath | Mapping[str, Any]  # a .npz file, a folder of .pb files, or arrays


@dataclass(frozen=True)
class Checks:
    inputs: Sequence[Inputs] = ()
    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None  # the seconds that one compile or one run may take
    iree_flags: Sequence[str] = ()
    device: str | None = None
