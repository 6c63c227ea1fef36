"""Draws the values of seeded inputs, each as its name and its uses allow."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from onnx_importer._check.validate.roundings import numbers_read
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.proto.graphs import attribute_value, subgraphs, walk_nodes
from onnx_importer._ir.tensors.arrays import Array, numpy_dtype
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._support.errors import quote

_MAX_STEPS = 12  # from an input to a table that it indexes
# These move their first operand's numbers, and the others are exact in each of theirs.
_MOVES = {"Expand", "Flatten", "Gather", "Pad", "Reshape", "Slice", "Split", "Squeeze", "Tile"}
_MOVES |= {"Transpose", "Unsqueeze", "ReduceMax", "ReduceMin", "CumSum"}
_EXACT = {"Abs", "Add", "Cast", "Clip", "Concat", "Div", "Identity", "Max", "Min", "Mod", "Mul"}
_EXACT |= {"Neg", "Relu", "Sign", "Sub", "Where", "BitShift"}
_EXACT |= {"BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor"}
_COMPARES = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ArgMax", "ArgMin"}
_DIVISORS = {("Div", 1), ("Mod", 1), ("QuantizeLinear", 1), ("Reciprocal", 0)}

Floats = Literal[
    "normal", "positive", "above 1", "spread", "large", "larger", "whole", "zero", "tiny", "equal"
]
# The operators that behave otherwise on such floats, and so the inputs that get them.
_TOLD_BY = {
    "whole": "",
    "zero": "Normalization|DynamicQuantize",
    "tiny": "Normalization",
    "equal": "^(Ceil|Floor|Equal|.*OrEqual)$",
    "large": "^Cast to float8|Softplus|Asinh|^scaled",
    "larger": "LogSumExp",
}
_INTEGER_ENDS = {"few": 3, "several": 8}


class Style(NamedTuple):
    floats: Floats = "normal"
    edge: Floats | None = None  # replaces `floats` in the inputs that it tells something of
    integers: Literal["timid", "usual", "few", "several", "wide"] = "usual"
    pads: bool = False
    off: frozenset[str] = frozenset()  # the flags that are false
    seed: int = 0

    def traits(self) -> list[str]:
        integers = {"few": "small integers", "several": "small integers", "wide": "any integers"}
        return [
            *(f"{kind} floats" for kind in (self.floats, self.edge) if kind and kind != "normal"),
            *filter(None, [integers.get(self.integers)]),
            *["padded masks"] * self.pads,
            *(f"{quote(name)} false" for name in sorted(self.off)),
        ]


class _Use(NamedTuple):
    node: NodeProto
    place: int
    as_float: bool  # an integer has been cast on its way there

    @property
    def passes_on(self) -> bool:
        return self.node.op_type in _EXACT or (self.node.op_type in _MOVES and not self.place)

    @property
    def what(self) -> str:
        if self.is_of("Gemm", "FusedMatMul") and abs(attribute_value(self.node, "alpha") or 1) < 1:
            return "scaled product"  # which may overflow before it is scaled
        target = DTYPES.get(attribute_value(self.node, "to")) if self.is_of("Cast") else None
        return self.node.op_type if target is None else f"Cast to {target.name}"

    def is_of(self, *op_types: str) -> bool:
        return self.node.op_type in op_types

    @property
    def takes_any_integer(self) -> bool:
        if self.is_of("Cast"):  # one from a float that is out of range is undefined
            return self.what in ("Cast to float", "Cast to double") or not (
                self.as_float or "float" in self.what
            )
        if self.is_of("Mod") and attribute_value(self.node, "fmod"):
            return False  # ONNX Runtime computes it in doubles
        return self.passes_on or self.node.op_type in _COMPARES


class Input:
    """One input of the model."""

    def __init__(self, value: Value, uses: list[_Use]) -> None:
        self.name, self._uses = value.name, uses
        self._dtype = dtype = DTYPES[types.innermost(value.type).dtype]
        self._lowered_name = name = value.name.lower()
        self._is_single = set(types.innermost(value.type).shape or ()) <= {1}
        self.is_integer = dtype.is_integer
        is_discrete = dtype.is_integer or dtype.code == TensorProto.BOOL
        is_tested = any(use.what in ("Cast to bool", "Equal", "Greater") for use in uses)
        self.is_flag = "use_cache" in name or (
            self._is_single and is_discrete and (is_tested or not dtype.is_integer)
        )
        self.is_mask = not self.is_flag and bool(
            re.search("(attention|padding|input|pixel)_mask|^mask$", name)
            or (is_discrete and re.search("mask$", name))
        )
        is_plain = dtype.is_integer and not (self.is_flag or self.is_mask)
        takes_any = all(use.takes_any_integer for use in uses)
        # The import's graph shows the tables inside fused operators, but has some of its own too.
        gathers = any(use.node.op_type.startswith("Gather") and use.place for use in uses)
        may_index = (
            is_plain and "offset" not in name and (not takes_any if dtype.bits > 8 else gathers)
        )
        self._rows = _shortest_table(value) if may_index else None
        # A contrib operator may take lengths that do not fit, and read what it should not.
        is_bound = re.search("position|offset", name) or any(use.node.domain for use in uses)
        self.is_free_integer = is_plain and dtype.bits > 8 and not (self._rows or is_bound)
        self.may_be_wide = self.is_free_integer and (
            takes_any
            or (dtype.bits == 16 and all(use.as_float or use.passes_on for use in uses))  # sound
        )

    def is_told_by(self, edge: Floats) -> bool:
        is_plain = self._dtype.is_float and not (self.is_mask or self.is_flag)
        if edge == "tiny" and self._dtype.bits < 32:  # their squares would underflow
            return False
        return is_plain and any(re.search(_TOLD_BY[edge], use.what) for use in self._uses)

    def draw(
        self, shape: list[int], past: int, style: Style, generator: np.random.Generator
    ) -> Array:
        numbers: Array | int
        if self.is_flag:
            numbers = int(self.name not in style.off)
        elif self.is_mask:
            numbers = _padded(shape) if style.pads else 1
        elif self.is_integer:
            numbers = self._integers(shape, past, style, generator)
        elif self._dtype.code == TensorProto.BOOL:
            numbers = generator.integers(0, 2, shape)
        else:
            edge = style.edge if style.edge and self.is_told_by(style.edge) else None
            numbers = _floats(edge or style.floats, shape, style.seed, generator)
        divides = any((use.node.op_type, use.place) in _DIVISORS for use in self._uses)
        if divides or (self._is_single and style.edge == "whole" and self._dtype.is_float):
            numbers = np.where(numbers == 0, 1, numbers)
        return np.array(np.broadcast_to(numbers, shape)).astype(numpy_dtype(self._dtype.code))

    def _integers(
        self, shape: list[int], past: int, style: Style, generator: np.random.Generator
    ) -> Array | int:
        bits, is_signed = self._dtype.bits, self._dtype.name.startswith("int")
        low = -(1 << (bits - 1)) if is_signed else 0
        high, is_wide = low + (1 << bits), style.integers == "wide" and self.may_be_wide
        if style.integers != "timid" and shape and bits > 8 and "position" in self._lowered_name:
            return np.arange(past, past + shape[-1])
        if style.integers != "timid" and self._rows:
            return generator.integers(0, min(self._rows, high), shape)
        if (bits <= 8 or is_wide) and any(u.is_of("BitShift") and u.place for u in self._uses):
            return generator.integers(0, min(2 * bits, high), shape)
        if bits <= 8 or is_wide:
            return generator.integers(low, high, shape, np.int64 if is_signed else np.uint64)
        if self.is_free_integer and style.integers in _INTEGER_ENDS:
            scatters = all(u.node.op_type.startswith("Scatter") and u.place for u in self._uses)
            least = -2 if scatters and is_signed else int(self._is_single)
            return generator.integers(least, _INTEGER_ENDS[style.integers], shape)
        # Zeros and ones in ascending order are valid indices, masks and offsets alike.
        return np.sort(generator.integers(0, 2, shape)) if shape else 1


def inputs_of(model: Model) -> list[Input]:
    """The uses are those in the file, so that no rewrite changes what is drawn."""
    readers = _readers(model.file.graph)
    return [Input(value, list(_uses(value.name, readers))) for value in model.graph.inputs]


def _readers(graph: GraphProto) -> dict[str, list[tuple[NodeProto, int]]]:
    readers: dict[str, list[tuple[NodeProto, int]]] = {}
    for node in walk_nodes(graph.node):
        returned = [value.name for body in subgraphs(node) for value in body.output]
        for place, name in enumerate([*numbers_read(node), *returned]):
            readers.setdefault(name, []).append((node, place))
    return readers


def _uses(name: str, readers: Mapping[str, list[tuple[NodeProto, int]]]) -> Iterator[_Use]:
    """Yield the nodes that read a value, or what exact operators make of it."""
    pending, seen = [(name, False)], {name}
    while pending:
        name, as_float = pending.pop()
        for node, place in readers.get(name, ()):
            yield (use := _Use(node, place, as_float))
            if use.passes_on and use.what != "Cast to bool":
                is_cast = bool(re.match("Cast to .*(float|double)", use.what))
                pending += [(n, as_float or is_cast) for n in node.output if n and n not in seen]
                seen.update(node.output)


def _floats(kind: Floats, shape: list[int], seed: int, generator: np.random.Generator) -> Array:
    if kind == "whole":
        return generator.integers(-2, 3, shape)
    if kind in ("positive", "above 1"):
        return generator.uniform(0.05, 0.95, shape) + (kind == "above 1")
    if kind == "equal":
        generator = np.random.default_rng(seed)
    factor = {"spread": 8, "large": 300, "larger": 2000, "tiny": 1e-3, "zero": 0}.get(kind, 1)
    return np.asarray(generator.standard_normal(shape) * factor + 0.0)  # no negative zero


def _padded(shape: list[int]) -> Array:
    """Return ones, with zeros at the end of the first row and then of every other one."""
    mask = np.ones(shape, np.int8)
    if shape and shape[-1] > 1:
        mask.reshape(-1, shape[-1])[::2, -min(2, shape[-1] - 1) :] = 0
    return mask


def _shortest_table(indices: Value) -> int | None:
    """Return the length of the shortest table that a Gather reads with these, or nearly these."""
    lengths, values = [], {indices}
    for _ in range(_MAX_STEPS):
        users = {user for value in values for user in value.uses if isinstance(user, Node)}
        for gather in (user for user in users if user.is_op("Gather")):
            table, axis = gather.input(0), gather.attr("axis", 0)
            shape = () if table is None else types.innermost(table.type).shape or ()
            if gather.input(1) in values and -len(shape) <= axis < len(shape):
                lengths.append(shape[axis])
        passers = (user for user in users if not user.is_op("Shape", "Size", "Gather"))
        values = {v for user in passers for v in user.results if _is_integer(v)}
    return min((length for length in lengths if isinstance(length, int)), default=None)


def _is_integer(value: Value) -> bool:
    dtype = DTYPES.get(types.innermost(value.type).dtype)
    return dtype is not None and dtype.is_integer
