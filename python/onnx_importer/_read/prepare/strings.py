"""Replaces the labels of ai.onnx.ml's operators by their indices, where all of them are constant.

Strings that can meet form a group, which is numbered in the order in which they are listed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnx_importer._ir.proto.graphs import attribute_value, walk_nodes
from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._ir.proto.schemas import ML
from onnx_importer._ir.tensors.arrays import from_array

_CLASSIFIERS = {
    "LinearClassifier": "classlabels_ints",
    "SVMClassifier": "classlabels_ints",
    "TreeEnsembleClassifier": "classlabels_int64s",
}
# These only move strings about, or only tell them apart, so indices suit them as well.
_MOVERS = """ArrayFeatureExtractor Concat Expand Flatten Gather GatherElements GatherND Identity
    Reshape Slice Split Squeeze Tile Transpose Unsqueeze Where"""
_READERS = "CategoryMapper Equal LabelEncoder OneHotEncoder Shape Size"
_FIRST_OPSET_WITH_KEYS = 2


@dataclass(eq=False)
class Group:
    names: list[str]
    is_closed: bool = True  # nothing else makes or reads its strings
    labels: list[bytes] = field(default_factory=list)
    tensors: list[TensorProto] = field(default_factory=list)
    makers: list[NodeProto] = field(default_factory=list)
    users: list[NodeProto] = field(default_factory=list)
    numbers: dict[bytes, int] = field(default_factory=dict)


def number_strings(file: ModelFile) -> list[Group]:
    """Return the groups that were numbered. The nodes must be in order."""
    if file.opsets.get(ML, 0) < _FIRST_OPSET_WITH_KEYS and (ML, "LabelEncoder") in file.index.nodes:
        return []
    groups = [
        group
        for group in _find_groups(file)
        if group.is_closed and any(node.domain == ML for node in (*group.makers, *group.users))
    ]
    for group in groups:
        numbers = group.numbers = {x: i for i, x in enumerate(dict.fromkeys(group.labels))}
        for tensor in group.tensors:
            indices = np.array([numbers[label] for label in tensor.string_data], np.int64)
            name, dims = tensor.name, tensor.dims[:]
            tensor.CopyFrom(from_array(indices.reshape(dims)))
            tensor.name = name
        for node in group.users:
            _read_numbers(file, node, numbers)
        for node in group.makers:
            _make_numbers(file, node, numbers)
    return groups


def _find_groups(file: ModelFile) -> list[Group]:
    found: dict[str, Group] = {}

    def add_constant(name: str, tensor: TensorProto) -> None:
        if tensor.data_type == TensorProto.STRING:
            found[name] = Group([name], labels=tensor.string_data[:], tensors=[tensor])

    for graph in file.index.graphs:
        for value in graph.input:
            if value.type.tensor_type.elem_type == TensorProto.STRING:
                found[value.name] = Group([value.name], is_closed=False)
        for tensor in graph.initializer:
            add_constant(tensor.name, tensor)
    for node in walk_nodes(file.graph.node):
        if not node.output:
            continue
        group = _merge([found[name] for name in node.input if name in found], found)
        casts = node.op_type == "Cast" and attribute_value(node, "to") == TensorProto.STRING
        if group is not None:
            group.users.append(node)
        if node.op_type == "Constant" and (tensor := attribute_value(node, "value")) is not None:
            add_constant(node.output[0], tensor)
        elif node.domain == ML and (made := _strings_made(node, group is not None)):
            found[node.output[0]] = Group(node.output[:1], labels=made, makers=[node])
        elif casts and group is None:
            found[node.output[0]] = Group(node.output[:1], is_closed=False)
        elif group is not None and node.op_type not in _READERS.split():
            group.is_closed &= (casts or node.op_type in _MOVERS.split()) and node.domain in (
                "",
                ML,
            )
            group.names += node.output
            found |= dict.fromkeys(node.output, group)
    for graph in file.index.graphs[1:]:
        for name in found.keys() & {value.name for value in graph.output}:
            found[name].is_closed = False
    return list(dict.fromkeys(found.values()))


def _merge(groups: list[Group], found: dict[str, Group]) -> Group | None:
    for other in dict.fromkeys(groups):
        if other is not groups[0]:
            groups[0].is_closed &= other.is_closed
            for part in ("names", "labels", "tensors", "makers", "users"):
                getattr(groups[0], part).extend(getattr(other, part))
            found |= dict.fromkeys(other.names, groups[0])
    return groups[0] if groups else None


def _strings_made(node: NodeProto, reads_strings: bool) -> list[bytes]:
    """Return all that its first result may hold, if those are strings. A default comes last."""
    if node.op_type in _CLASSIFIERS:
        return list(_strings(node, "classlabels"))
    is_mapper = node.op_type == "CategoryMapper" and not reads_strings
    strings = _strings(node, "cats" if is_mapper else "values")
    defaults = [*_strings(node, "default"), attribute_value(node, "default_string"), b"_Unused"]
    return [*strings, next(text for text in defaults if text is not None)] if strings else []


def _read_numbers(file: ModelFile, node: NodeProto, numbers: dict[bytes, int]) -> None:
    def numbered(strings: Iterable[bytes]) -> list[int]:
        """A string that the operand never holds gets a number that it never holds."""
        return [numbers.get(label, -1 - index) for index, label in enumerate(strings)]

    if node.op_type == "Cast":
        _set(node, to=TensorProto.INT64)
    elif node.op_type == "OneHotEncoder":
        _set(node, cats_int64s=numbered(_strings(node, "cats")), cats_strings=None)
    elif node.op_type == "LabelEncoder":
        keys = numbered(_strings(node, "keys"))
        _set(node, keys_int64s=keys, keys_strings=None, keys_tensor=None)
    elif node.op_type == "CategoryMapper":
        values, default = (attribute_value(node, n) for n in ("cats_int64s", "default_int64"))
        _as_label_encoder(file, node, numbered(_strings(node, "cats")), values, default)


def _make_numbers(file: ModelFile, node: NodeProto, numbers: dict[bytes, int]) -> None:
    indices = [numbers[label] for label in _strings_made(node, reads_strings=False)]
    if node.op_type in _CLASSIFIERS:
        _set(node, **{_CLASSIFIERS[node.op_type]: indices}, classlabels_strings=None)
    elif node.op_type == "CategoryMapper":
        keys = attribute_value(node, "cats_int64s")
        _as_label_encoder(file, node, keys, indices[:-1], indices[-1])
    else:
        _set(node, values_int64s=indices[:-1], values_strings=None, values_tensor=None)
        _set(node, default_int64=indices[-1], default_string=None, default_tensor=None)


def _as_label_encoder(
    file: ModelFile, node: NodeProto, keys: Any, values: Any, default: int | None
) -> None:
    file.set_opset(ML, max(file.opsets.get(ML, 0), _FIRST_OPSET_WITH_KEYS))
    node.op_type = "LabelEncoder"
    node.ClearField("attribute")
    _set(node, keys_int64s=keys, values_int64s=values, default_int64=default)


def _strings(node: NodeProto, role: str) -> Sequence[bytes]:
    tensor = attribute_value(node, f"{role}_tensor")
    return list(attribute_value(node, f"{role}_strings") or getattr(tensor, "string_data", ()))


def _set(node: NodeProto, **values: Any) -> None:
    """None removes an attribute."""
    for index in reversed([i for i, old in enumerate(node.attribute) if old.name in values]):
        del node.attribute[index]
    given = (item for item in values.items() if item[1] not in (None, []))
    node.attribute.extend(helper.make_attribute(*item) for item in given)
