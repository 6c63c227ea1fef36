"""`inspect_model`, whose result has the keys of the JSON document as attributes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from onnx_importer._api.terms import in_python_terms, public_errors
from onnx_importer._support.options import ImportOptions, Source


@dataclass(frozen=True)
class ValueFacts:
    name: str
    type: str
    dtype: str | None
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class OperatorFacts:
    domain: str
    name: str
    count: int
    status: str


@dataclass(frozen=True)
class TensorPlace:
    name: str
    offset: int
    bytes: int


@dataclass(frozen=True)
class DataFileFacts:
    location: str
    status: str
    bytes: int | None
    needed_bytes: int
    tensors: tuple[TensorPlace, ...]


@dataclass(frozen=True)
class TensorFacts:
    name: str
    dtype: str
    shape: tuple[int, ...]
    bytes: int
    location: str | None


@dataclass(frozen=True)
class Inspection:
    """See "Inspecting a model" in docs/cli.md."""

    format_version: int
    model: str | None
    model_bytes: int
    ir_version: int
    producer: str
    opsets: Mapping[str, int]
    inputs: tuple[ValueFacts, ...]
    outputs: tuple[ValueFacts, ...]
    operators: tuple[OperatorFacts, ...]
    tensor_count: int
    internal_bytes: int
    external_bytes: int
    data_dir: str
    data_files: tuple[DataFileFacts, ...]
    largest_tensors: tuple[TensorFacts, ...]
    problems: tuple[str, ...]


def inspect_model(model: Source, options: ImportOptions | None = None) -> Inspection:
    """Describe a model without reading its large weights. Faults in its data are `problems`."""
    with public_errors():
        from onnx_importer._check.inspect import survey_model

        facts = survey_model(model, options or ImportOptions()).facts
    for file in facts["data_files"]:
        file["tensors"] = tuple(TensorPlace(**row) for row in file["tensors"])
    for tensor in facts["largest_tensors"]:
        tensor["shape"] = tuple(tensor["shape"])
    kinds: dict[str, Any] = {
        "inputs": ValueFacts,
        "outputs": ValueFacts,
        "operators": OperatorFacts,
        "data_files": DataFileFacts,
        "largest_tensors": TensorFacts,
    }
    facts |= {key: tuple(kind(**row) for row in facts[key]) for key, kind in kinds.items()}
    facts["opsets"] = MappingProxyType(facts["opsets"])
    facts["problems"] = tuple(map(in_python_terms, facts["problems"]))
    return Inspection(**facts)
