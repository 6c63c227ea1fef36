"""Writes the inputs and both sides' outputs, as the test_data_set_N folders of onnx's tests."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from onnx_importer._backends.toolchains.iree import RawResult
from onnx_importer._check.validate.input_sets import SET_PREFIX, InputSet, set_folders
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._support.errors import OnnxImportError, os_errors, quote
from onnx_importer._support.options import StrPath
from onnx_importer._write import Piece, write_files

_OURS = "iree"  # a folder in each set, for IREE's outputs. It also tells our sets from others.


class SavedTensors:
    def __init__(self, directory: StrPath | None, outputs: Sequence[str]) -> None:
        """Refuses a bad directory now, not after the work."""
        self._directory, self._outputs = None if directory is None else Path(directory), outputs
        if self._directory is None:
            return
        with os_errors(f"create {quote(self._directory)}"):
            self._directory.mkdir(parents=True, exist_ok=True)
        for folder in set_folders(self._directory):
            if not (folder / _OURS).is_dir():
                raise OnnxImportError(
                    f"--save-tensors would replace {quote(folder)}, which it has not written\n"
                    "Name another directory.",
                    code="bad-output",
                )

    def write(
        self,
        sets: Sequence[InputSet],
        expected: Sequence[list[Array]],
        actual: Sequence[list[RawResult]],
    ) -> None:
        """`actual` ends where IREE has failed."""
        if self._directory is None:
            return
        files: dict[StrPath, list[Piece]] = {}
        folders = [self._directory / f"{SET_PREFIX}{index}" for index in range(len(sets))]
        for index, (folder, item, arrays) in enumerate(zip(folders, sets, expected, strict=True)):
            files |= _tensor_files(folder / "input", item.feeds.items())
            files |= _tensor_files(folder / "output", zip(self._outputs, arrays, strict=True))
            results = zip(actual[index], arrays, strict=True) if index < len(actual) else ()
            ours = (result.as_array(from_array(like).data_type) for result, like in results)
            files |= _tensor_files(
                folder / _OURS / "output", zip(self._outputs, ours, strict=False)
            )
        with os_errors(f"write in {quote(self._directory)}"):
            for folder in folders:
                (folder / _OURS).mkdir(parents=True, exist_ok=True)
            write_files(files, is_binary=True)
            # What an earlier run has left would be read back as this one's.
            for folder in set_folders(self._directory):
                for stale in {*folder.glob("*put_*.pb"), *folder.glob(f"{_OURS}/*.pb")} - set(
                    files
                ):
                    stale.unlink()
                if folder not in folders:
                    shutil.rmtree(folder)


def _tensor_files(stem: Path, arrays: Iterable[tuple[str, Array]]) -> dict[StrPath, list[Piece]]:
    files: dict[StrPath, list[Piece]] = {}
    for index, (name, array) in enumerate(arrays):
        (tensor := from_array(array)).name = name
        files[stem.with_name(f"{stem.name}_{index}.pb")] = [tensor.SerializeToString()]
    return files
