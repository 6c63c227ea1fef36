"""The one options object."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from onnx import ModelProto

StrPath = str | os.PathLike[str]
Source: TypeAlias = "StrPath | ModelProto | bytes | BinaryIO"
TARGET_NAMES = ("iree", "linalg", "tosa", "stablehlo")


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

    target: str | None = None
    opset_version: int | None = None
    clear_domain: bool = False
    legalize: bool = True
    expand_all_functions: bool = False

    externalize_params: bool = False
    num_elements_threshold: int = 100
    params_scope: str = "model"
    externalize_inputs_threshold: int | None = None
    elide_weights: bool = False
