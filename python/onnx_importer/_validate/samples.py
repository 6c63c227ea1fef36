"""The inputs for a validation: the user's, or seeded ones."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from onnx_importer._graph import types
from onnx_importer._graph.model import Model
from onnx_importer._reporting.errors import OnnxImportError, listing, os_errors, printable, quote
from onnx_importer._tensors.arrays import Array, numpy_dtype, with_lost_dtype
from onnx_importer._tensors.dtypes import DTYPES

_DYNAMIC_SIZE = 2


def sample_inputs(model: Model, archive: Path | None) -> dict[str, Array]:
    wanted = {}
    for value in model.graph.inputs:
        known = value.type
        if not isinstance(known, types.TensorType) or known.shape is None:
            raise OnnxImportError(
                f"validation needs ranked tensors, unlike {quote(value.name)}", code="bad-option"
            )
        wanted[value.name] = known
    if archive is None:
        generator = np.random.default_rng(0)
        return {name: _seeded(known, generator) for name, known in wanted.items()}
    given = _read(archive)
    if missing := [quote(name) for name in wanted if name not in given]:
        raise OnnxImportError(
            f"{quote(archive)} lacks {listing(missing, 10)}; it has "
            f"{listing(list(map(quote, given)), 10) or 'nothing'}\n"
            "Name each array after its input: numpy.savez(file, **inputs).",
            code="bad-option",
        )
    for name, known in wanted.items():
        dtype = numpy_dtype(known.dtype)
        array = with_lost_dtype(given[name], dtype)
        array = given[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype != dtype or types.contradicts(known, types.TensorType(0, array.shape)):
            raise OnnxImportError(
                f"{quote(name)} in {quote(archive)} is {array.dtype}{list(array.shape)}, but the "
                f"input is {printable(types.describe(known))}",
                code="bad-option",
            )
    return {name: given[name] for name in wanted}


def _seeded(known: types.TensorType, generator: np.random.Generator) -> Array:
    shape = [size if isinstance(size, int) else _DYNAMIC_SIZE for size in known.shape or ()]
    dtype = DTYPES[known.dtype]
    values: Array
    if dtype.is_float:
        values = generator.standard_normal(shape)
    elif dtype.is_integer and dtype.bits <= 8:  # pixels or quantized data
        values = generator.integers(0, 1 << (dtype.bits - 1), shape)
    elif shape:
        # Zeros and ones in ascending order are valid indices, masks and offsets alike.
        values = np.sort(generator.integers(0, 2, shape))
    else:
        values = np.ones(())
    return np.asarray(values).astype(numpy_dtype(known.dtype))


def _read(archive: Path) -> dict[str, Array]:
    with os_errors(f"read {quote(archive)}"), archive.open("rb") as file:
        try:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        except (zipfile.BadZipFile, ValueError, EOFError) as error:
            raise OnnxImportError(
                f"{quote(archive)} is not a .npz file of numbers\nWrite it with numpy.savez.",
                code="bad-option",
            ) from error
