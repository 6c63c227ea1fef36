"""The inputs that the user gives: arrays, .npz files, and folders of .pb files."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto, numpy_helper

from onnx_importer._backends.signature import input_types
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.tensors.arrays import Array, numpy_dtype, with_lost_dtype
from onnx_importer._support.checks import Inputs
from onnx_importer._support.errors import OnnxImportError, listing, os_errors, printable, quote

SET_PREFIX = "test_data_set_"


class InputSet(NamedTuple):
    label: str
    feeds: dict[str, Array]
    recorded: list[Array] | None = None  # the outputs, which are then the reference
    computed: list[Array] | None = None  # ONNX Runtime's, if it has run already
    usual: tuple[float, ...] = ()  # each output's largest value on other inputs of this magnitude


def separate_sets(given: Inputs) -> Sequence[Inputs]:
    """A folder of test_data_set_N folders stands for all of them."""
    return [given] if isinstance(given, Mapping) else set_folders(Path(given)) or [given]


def set_folders(directory: Path) -> list[Path]:
    found = (path for path in directory.glob(f"{SET_PREFIX}*") if path.is_dir())
    return sorted(found, key=lambda path: (len(path.name), path.name))


def read_inputs(model: Model, given: Inputs) -> InputSet:
    wanted = input_types(model)
    if isinstance(given, Mapping):
        return InputSet("the given inputs", fitted(wanted, given, "the inputs"))
    path, label = Path(given), quote(given)
    if not path.is_dir():
        return InputSet(label, fitted(wanted, _read_archive(path), label))
    outputs = [value.name for value in model.graph.outputs]
    initializers = {tensor.name for tensor in model.file.graph.initializer}
    # The files are in the order of the model's own inputs, of which some may now be frozen.
    inputs = [name for name in model.signature if name in wanted or name in initializers]
    by_number = model.file.cut_off is None  # a part's inputs and outputs are not the model's
    feeds = fitted(wanted, _read_tensors(path, "input", inputs, by_number), label)
    recorded = _read_tensors(path, "output", outputs, by_number)
    if not by_number and not recorded.keys() >= set(outputs):
        recorded = {}
    if recorded and (missing := [quote(name) for name in outputs if name not in recorded]):
        raise _bad(f"{label} records some outputs, but not {listing(missing)}")
    return InputSet(label, feeds, [recorded[name] for name in outputs] if recorded else None)


def fitted(
    wanted: Mapping[str, types.TensorType], given: Mapping[str, Any], label: str
) -> dict[str, Array]:
    """Return an array for each input, in order, once it has the right type."""
    feeds = {}
    if missing := [quote(name) for name in wanted if name not in given]:
        raise _bad(
            f"{label} lacks {listing(missing, 10)}; it has "
            f"{listing([quote(str(name)) for name in given], 10) or 'nothing'}\n"
            "Name each array after its input, as numpy.savez(file, **inputs) does."
        )
    for name, known in wanted.items():
        dtype = numpy_dtype(known.dtype)
        array = with_lost_dtype(np.asarray(given[name]), dtype)
        array = feeds[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype != dtype or types.contradicts(known, types.TensorType(0, array.shape)):
            raise _bad(
                f"{quote(name)} in {label} is {array.dtype}{list(array.shape)}, but the "
                f"input is {printable(types.describe(known))}"
            )
    return feeds


def _read_archive(archive: Path) -> dict[str, Array]:
    with os_errors(f"read {quote(archive)}"), archive.open("rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise _bad(
                f"{quote(archive)} is not a .npz file of numbers\nWrite it with numpy.savez."
            ) from error


def _read_tensors(
    folder: Path, side: str, names: Sequence[str], by_number: bool
) -> dict[str, Array]:
    """A tensor goes by its own name, and else by its file's number."""
    found = {}
    with os_errors(f"read {quote(folder)}"):
        for path in folder.iterdir():
            if (numbered := re.fullmatch(rf"{side}_([0-9]+)\.pb", path.name)) is None:
                continue
            try:
                tensor = TensorProto.FromString(path.read_bytes())
                array = numpy_helper.to_array(tensor, str(folder))
            except (DecodeError, ValueError, TypeError, KeyError) as error:
                raise _bad(f"{quote(path)} is not a serialized TensorProto") from error
            fallback = names[int(numbered[1]) :][:by_number] or [path.name]
            found[tensor.name if tensor.name in names else fallback[0]] = array
    return found


def _bad(message: str) -> OnnxImportError:
    return OnnxImportError(message, code="bad-option")
