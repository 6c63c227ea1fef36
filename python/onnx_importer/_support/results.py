"""What a validation and a reduction return."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from onnx_importer._support.diagnostics import Diagnostic

Stage: TypeAlias = Literal["import", "compile", "run", "compare"]
STAGES: tuple[Stage, ...] = ("import", "compile", "run", "compare")


@dataclass(frozen=True)
class OutputComparison:
    """One output, for one set of inputs."""

    name: str
    input_set: int  # counting from 0
    matches: bool
    error: float  # the largest absolute difference; infinite for another shape, or a stray NaN
    wrong_elements: int = 0  # how many are past the tolerance, and not excused


@dataclass(frozen=True)
class ValidationResult:
    """`stage` is where it failed, with the `code` and `message` of that error, or None."""

    stage: Stage | None = None
    code: str | None = None
    message: str | None = None
    outputs: tuple[OutputComparison, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def passed(self) -> bool:
        return self.stage is None


@dataclass(frozen=True)
class ReductionResult:
    """How the smallest model fails, and where it is. If there is none, there are no `files`."""

    stage: Stage | None = None
    code: str | None = None
    message: str | None = None
    files: tuple[Path, ...] = ()  # the model, its inputs, and perhaps its weights
    operators: tuple[str, ...] = ()  # of each of its nodes
    private_tensors: tuple[str, ...] = ()  # those that still hold the original's values
    is_finished: bool = True  # no time limit cut it short


@dataclass(frozen=True)
class DispatchTime:
    """One kernel. Layers that are alike share theirs, which then has the nodes of the first."""

    name: str
    nodes: tuple[str, ...]
    operators: tuple[str, ...]  # of those nodes, each once
    calls: int  # in one run
    share: float  # of the time in all kernels


@dataclass(frozen=True)
class BenchmarkResult:
    """There are times only if `validation` has passed."""

    validation: ValidationResult
    inputs: str = ""  # a description of those that were timed
    compile_seconds: float | None = None
    run_seconds: float | None = None
    reference_seconds: float | None = None
    dispatches: tuple[DispatchTime, ...] = ()  # the costliest first
    faster_dims: Mapping[str, int] = field(default_factory=dict)  # to fix, for a faster form
