"""Types the model's inputs, with the sizes and values that the user fixed."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnx_importer._ir import types
from onnx_importer._ir.proto.graphs import replace_all
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.sizes import Expression, Origin, input_symbol
from onnx_importer._ir.types import Dim, ValueType
from onnx_importer._read.prepare.frozen import freeze
from onnx_importer._support.errors import OnnxImportError, listing, printable, quote
from onnx_importer._support.options import ImportOptions

# Exporters use these for "any size", so two of them need not be equal.
_PLACEHOLDERS = ("?", "*", "-1", "None", "unk", "unknown", "dynamic")


def fix_inputs(
    file: ModelFile, signature: Mapping[str, ValueType], options: ImportOptions
) -> tuple[dict[str, ValueType], dict[str, int]]:
    """Return the type of each input that remains, and the named sizes that are now fixed."""
    inputs = {value.name: signature[value.name] for value in file.graph.input}
    options = without_names(options, file.cut_off)
    size_names = [d for t in inputs.values() for d in _labels(t) if isinstance(d, str)]
    _require_known("--dim", options.dims, size_names, "named input dimension")
    _require_known("--distinct-dim", options.distinct_dims, size_names, "named input dimension")
    _require_known("--input-shape", options.input_shapes, inputs, "input")
    _require_known("--freeze-input", options.frozen_inputs, inputs, "input")

    sizes = {name: _size("--dim", name, size) for name, size in options.dims.items()}
    unrelated = {*_PLACEHOLDERS, *options.distinct_dims}
    for name, shape in options.input_shapes.items():
        inputs[name] = _fit("--input-shape", name, inputs[name], shape, sizes, unrelated)
    for name, array in options.frozen_inputs.items():
        _fit("--freeze-input", name, inputs[name], np.shape(array), sizes, unrelated)
        freeze(file, name, inputs.pop(name), np.asanyarray(array))
    replace_all(file.graph.input, [value for value in file.graph.input if value.name in inputs])

    firsts: dict[str, Expression] = {}

    def own_size(dim: Dim, origin: Origin) -> Dim:
        label = types.label_of(dim)
        if isinstance(label, int):
            return label
        if label is None or label in _PLACEHOLDERS:
            return input_symbol(f"{origin.input}[{origin.axis}]", origin, None)
        size = input_symbol(label, origin, None if label in unrelated else firsts.get(label))
        firsts.setdefault(label, size)
        return size

    for value in file.graph.input:
        fixed = with_sizes(inputs[value.name], sizes)
        declared = types.innermost(fixed).shape or ()
        dims = tuple(own_size(dim, Origin(value.name, axis)) for axis, dim in enumerate(declared))
        inputs[value.name] = types.with_shape(fixed, dims) if dims else fixed
        if types.innermost(fixed).dtype:  # for onnx's own inference
            value.type.CopyFrom(types.to_proto(inputs[value.name], lambda size: size.label or ""))
    return inputs, sizes


def without_names(options: ImportOptions, names: Container[str] | None) -> ImportOptions:
    if names is None:
        return options
    return replace(
        options,
        dims={name: size for name, size in options.dims.items() if name not in names},
        distinct_dims=[name for name in options.distinct_dims if name not in names],
        input_shapes={name: x for name, x in options.input_shapes.items() if name not in names},
        frozen_inputs={name: x for name, x in options.frozen_inputs.items() if name not in names},
    )


def with_sizes(value_type: ValueType, sizes: Mapping[str, int]) -> ValueType:
    """Return the type with numbers for the named sizes that are fixed."""

    def fixed(dim: Dim) -> Dim:
        label = types.label_of(dim)
        return sizes.get(label, dim) if isinstance(label, str) else dim

    return types.with_dims(value_type, fixed)


def _labels(value_type: ValueType) -> list[int | str | None]:
    return list(map(types.label_of, types.innermost(value_type).shape or ()))


def _require_known(flag: str, given: Iterable[str], known: Iterable[str], noun: str) -> None:
    names = dict.fromkeys(known)
    for name in given:
        if name not in names:
            choices = listing([quote(choice) for choice in names], 20) or "none"
            raise OnnxImportError(
                f"{flag}: there is no {noun} {quote(name)}\nThe model has {choices}.",
                code="bad-option",
            )


def _size(flag: str, name: str, size: object) -> int:
    if not isinstance(size, int | np.integer) or not 0 <= size < 1 << 62:
        raise OnnxImportError(
            f"{flag}: {size!r} is not a size, for {quote(name)}", code="bad-option"
        )
    return int(size)


def _fit(
    flag: str,
    name: str,
    declared: ValueType,
    shape: Sequence[int | None],
    sizes: dict[str, int],
    unrelated: Container[str],
) -> ValueType:
    """Return the input's type with this shape, and record the sizes of the names in it."""
    dims = tuple(None if size is None else _size(flag, name, size) for size in shape)
    wanted = types.with_shape(declared, dims)
    expected = with_sizes(declared, sizes)
    fits = not types.contradicts(expected, wanted)
    for dim, size in zip(_labels(declared), dims, strict=False):
        if isinstance(dim, str) and dim not in unrelated and size is not None:
            fits &= sizes.setdefault(dim, size) == size
    if not fits:
        spelled = str(list(dims)).replace("None", "?")
        raise OnnxImportError(
            f"{flag}: the shape {spelled} does not fit input {quote(name)}, which is "
            f"{printable(types.describe(expected))}\n"
            "Only dynamic sizes can be set, and sizes with one name must be equal unless "
            "--distinct-dim names it.",
            code="bad-option",
        )
    return types.refine(wanted, declared)
