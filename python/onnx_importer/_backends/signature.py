"""What a compiled module says of itself, so that it runs by name without its ONNX file."""

from __future__ import annotations

import json
from typing import NamedTuple

from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.sizes import by_name, symbol
from onnx_importer._support.errors import OnnxImportError, quote

REFLECTION_KEY = "onnx_importer.signature"
_FORMAT_VERSION = 1
_Place = tuple[str, int]  # an input and an axis


class Signature(NamedTuple):
    inputs: dict[str, tuple[int, list[int | str | None]]]  # each with its element type and sizes
    outputs: list[tuple[str, int]]
    defaults: list[str]  # the model's inputs that were compiled in
    equal_sizes: list[tuple[str, list[_Place]]]  # by name, unless the module checks them itself
    scope: str | None  # of its parameters, if it has any
    device: str
    iree: str  # the compiler's version
    format_version: int = _FORMAT_VERSION

    @property
    def input_types(self) -> dict[str, types.TensorType]:
        return {
            name: types.TensorType(
                dtype, tuple(symbol(n) if isinstance(n, str) else n for n in dims)
            )
            for name, (dtype, dims) in self.inputs.items()
        }

    def to_json(self) -> str:
        return json.dumps(self._asdict())


def input_types(model: Model) -> dict[str, types.TensorType]:
    found = {}
    for value in model.graph.inputs:
        if not isinstance(value.type, types.TensorType) or value.type.shape is None:
            message = f"running a model needs ranked tensors, unlike {quote(value.name)}"
            raise OnnxImportError(message, code="bad-option")
        found[value.name] = value.type
    return found


def signature_of(
    model: Model, supplied: frozenset[str], scope: str | None, device: str, iree: str
) -> Signature:
    """The `supplied` inputs are parameters."""
    inputs = {name: known for name, known in input_types(model).items() if name not in supplied}
    namesakes: dict[types.Dim, list[_Place]] = {}
    for name, known in inputs.items():
        for axis, dim in enumerate(() if model.can_assert else known.shape or ()):
            if dim is not None and not isinstance(dim, int):
                namesakes.setdefault(by_name(dim), []).append((name, axis))
    return Signature(
        {name: (t.dtype, list(map(types.label_of, t.shape or ()))) for name, t in inputs.items()},
        [(value.name, types.innermost(value.type).dtype) for value in model.graph.outputs],
        [name for name in model.file.given_inputs if name not in inputs],
        [(str(types.label_of(dim)), places) for dim, places in namesakes.items()],
        scope,
        device,
        iree,
    )


def read_signature(text: str) -> Signature | None:
    fields = json.loads(text)
    return Signature(**fields) if fields["format_version"] == _FORMAT_VERSION else None
