"""The one options object."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from onnx import ModelProto

StrPath = str | os.PathLike[str]
Source: TypeAlias = "StrPath | ModelProto | bytes | BinaryIO"
RuleSource = StrPath | ModuleType  # a Python file, a module or its name
TARGET_NAMES = ("iree", "linalg", "tosa", "stablehlo")
GPU_TARGET_NAMES = ("iree-cuda", "iree-hip", "iree-vulkan")
_LISTS = "distinct_dims disabled_rules from_values kept_operators rules to_values"


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """How to import a model. Each field has a command-line flag; see docs/api.md."""

    data_dir: StrPath | None = None
    follow_symlinks: bool = False
    verify_checksums: bool = False

    temp_dir: StrPath | None = None
    keep_temps: bool = False

    check: bool = True
    verify: bool = True
    strict: bool = False

    data_prop: bool = True
    dims: Mapping[str, int] = field(default_factory=dict)
    distinct_dims: Sequence[str] = ()
    input_shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    frozen_inputs: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    from_values: Sequence[str] = ()
    to_values: Sequence[str] = ()

    target: str | None = None
    opset_version: int | None = None
    clear_domain: bool = False
    legalize: bool = True
    optimize: bool = True
    disabled_rules: Sequence[str] = ()
    kept_operators: Sequence[str] = ()
    rules: Sequence[RuleSource] = ()
    expand_all_functions: bool = False

    externalize_params: bool = False
    num_elements_threshold: int = 100
    params_scope: str = "model"
    externalize_inputs_threshold: int | None = None
    elide_weights: bool = False

    def __post_init__(self) -> None:
        # A lone name would otherwise be taken for a list of its letters.
        for name in _LISTS.split():
            if isinstance(value := getattr(self, name), str | os.PathLike | ModuleType):
                object.__setattr__(self, name, (value,))

    @property
    def cuts(self) -> bool:
        return bool(self.from_values or self.to_values)
