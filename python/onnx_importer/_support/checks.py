"""How a module is run and judged."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from onnx_importer._support.options import StrPath

Inputs: TypeAlias = StrPath | Mapping[str, Any]  # a .npz file, a folder of .pb files, or arrays


@dataclass(frozen=True)
class Checks:
    inputs: Sequence[Inputs] = ()
    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None  # for one compile or one run; None: it grows with the model
    iree_flags: Sequence[str] = ()
    device: str | None = None
    progress: Callable[[str], None] | None = None  # hears of each step that takes long
    seed: int = 0
    tensor_dir: StrPath | None = None  # for the inputs, and both sides' outputs
    picks_flags: bool = True  # for speed, beside those of the user
