"""A failure in a form for IREE's developers: a module, arrays, and a script that runs them."""

from __future__ import annotations

import io
import math
import re
import shlex
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from onnx_importer._backends.targets import find_target
from onnx_importer._backends.toolchains import iree, torch_mlir
from onnx_importer._check.reduce.judge import Failure
from onnx_importer._check.validate.runner import parameter_pieces
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._pipeline import Imported
from onnx_importer._support.checks import Checks
from onnx_importer._support.errors import one_line, os_errors, quote
from onnx_importer._support.options import ImportOptions, StrPath
from onnx_importer._support.packages import versions
from onnx_importer._write import Piece
from onnx_importer._write.text import text_pieces

_RTOL = 1e-3


class BugReport:
    """Its files are named after the model's."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self.module, self.script = model.with_suffix(".mlir"), model.with_suffix(".sh")
        self._parameters = self._beside("params.irpa")

    def fixed_paths(self) -> list[Path]:
        return [self.module, self.script, self._parameters]

    def contents(
        self,
        imported: Imported,
        options: ImportOptions,
        checks: Checks,
        feeds: Mapping[str, Array],
        failure: Failure,
        seconds: float,
    ) -> dict[StrPath, list[Piece]]:
        """After `seconds`, a step counts as hung."""
        flags = iree.compile_flags(checks.iree_flags, find_target(options))
        module, binary = _word(self.module), _word(self._model.with_suffix(".vmfb"))
        files: dict[StrPath, list[Piece]] = {
            self.module: text_pieces(imported.emitted, imported.model.file.weights, False)
        }
        steps = [["iree-compile", module, *flags, "-o", binary]]
        if options.target in torch_mlir.PIPELINES:
            steps[0][1] = lowered = _word(self._beside(f"{options.target}.mlir"))
            pipeline = torch_mlir.pipeline_flag(options.target)
            steps.insert(
                0, ["torch-mlir-opt", module, pipeline, "--mlir-print-op-generic", "-o", lowered]
            )
        run = ["iree-run-module", f"--module={binary}"]
        run.append(f"--device={checks.device or iree.driver_for(flags)}")
        if imported.placement.uses_parameters:
            files[self._parameters] = parameter_pieces(imported, feeds)
            run.append(f"--parameters={imported.placement.scope}={_word(self._parameters)}")
        arguments = [
            x for name, x in feeds.items() if name not in imported.placement.parameter_inputs
        ]
        for kind, flag, arrays in (
            ("input", "--input", arguments),
            ("expected", "--expected_output", failure.expected),
        ):
            for index, array in enumerate(arrays):
                np.save(buffer := io.BytesIO(), array, allow_pickle=False)
                files[path := self._beside(f"{kind}_{index}.npy")] = [buffer.getvalue()]
                # IREE reads few types from .npy, and tells its signed integers from signless ones.
                if array.dtype.kind in ("fbiu" if kind == "input" else "fb"):
                    run.append(f"{flag}=@{_word(path)}")
                    continue
                files[path := path.with_suffix(".bin")] = [(tensor := from_array(array)).raw_data]
                run.append(
                    f"{flag}={iree.tensor_type(tensor.data_type, array.shape)}=@{_word(path)}"
                )
        steps.append([*run, *_thresholds(failure)])
        limit = ["timeout", str(math.ceil(seconds))] * (failure.code == "timed-out")
        seen = ", ".join(f"{name} {number}" for name, number in versions().items() if number)
        lines = [
            "#!/bin/sh",
            f"# {one_line(failure.message)}",
            "set -e",
            'cd "$(dirname "$0")"',
            shlex.join(["echo", f"Seen with {seen}. This is:"]),
            "iree-compile --version",
            *(" \\\n  ".join(map(shlex.quote, [*limit, *words])) for words in steps),
        ]
        files[self.script] = ["\n".join([*lines, ""]).encode(errors="surrogateescape")]
        return files

    def finish(self, written: Collection[StrPath]) -> None:
        """Remove the arrays of an earlier run, which may be private and are not this one's."""
        ours = re.escape(self._model.stem) + r"_((input|expected)_[0-9]+\.(npy|bin)|params\.irpa)"
        with os_errors(f"write {quote(self.script)}"):
            self.script.chmod(self.script.stat().st_mode | 0o111)
            for path in self._model.parent.iterdir():
                if re.fullmatch(ours, path.name) and path not in written:
                    path.unlink()

    def _beside(self, ending: str) -> Path:
        return self._model.with_name(f"{self._model.stem}_{ending}")


def _word(path: Path) -> str:
    return f"./{path.name}"


def _thresholds(failure: Failure) -> list[str]:
    """IREE has one bound for all outputs. It lies between rounding and the error that was seen."""
    floats = [
        abs(array[np.isfinite(array)]) for array in failure.expected if array.dtype.kind == "f"
    ]
    largest = max((float(array.max(initial=0)) for array in floats), default=0)
    bound = min(failure.error / 2, 10 * _RTOL * largest or math.inf, 1)
    kinds = {f"f{8 * array.itemsize}" for array in floats}
    flags = [f"--expected_{kind}_threshold={bound:.3g}" for kind in sorted(kinds)]
    # Its own relative tolerance would hide a small error in a large value.
    return [*flags, "--expected_rtol=0"] if flags and math.isfinite(failure.error) else flags
