"""A small model under construction, whose every choice comes from one seed."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, defs, helper
from onnx.numpy_helper import from_array

from devtools.search.values import MIXTURES, draw_values
from onnx_importer._ir.proto.schemas import MICROSOFT, find_schema
from onnx_importer._ir.tensors.arrays import Array, numpy_dtype

T = TensorProto
_Item = TypeVar("_Item")

# Every type that IREE takes as an input and ONNX Runtime or onnx can compute with, by weight.
_DTYPE_WEIGHTS: dict[int, float] = {
    **{T.FLOAT: 8, T.FLOAT16: 3, T.DOUBLE: 1.5, T.BFLOAT16: 0.5, T.BOOL: 1},
    **{T.INT64: 2, T.INT32: 1.5, T.INT16: 0.5, T.INT8: 1},
    **{T.UINT64: 0.5, T.UINT32: 0.5, T.UINT16: 0.5, T.UINT8: 1.5},
}
FLOATS = (T.FLOAT, T.FLOAT16, T.DOUBLE, T.BFLOAT16)
HALVES = (T.FLOAT16, T.BFLOAT16)
FLOAT8S = (T.FLOAT8E4M3FN, T.FLOAT8E4M3FNUZ, T.FLOAT8E5M2, T.FLOAT8E5M2FNUZ)
DTYPES_OF_DATA = tuple(_DTYPE_WEIGHTS)
BYTES = (T.INT8, T.UINT8)
_REAL_LENGTHS, _REAL_ELEMENTS = (3, 7, 19, 37, 67), 6000
_OLDEST_OPSET = 7
_COMMON_OPSETS = (11, 13, 17, 18, 21)
# Attributes that a recipe need not set: integers that are 0 or 1, and choices of text.
_FLAGS = """align_corners antialias center_point_box count_include_pad detect_negative
    detect_positive exclude_outside exclusive input_forget is_causal keepdims largest
    linear_before_reset noop_with_empty_axes periodic reverse select_last_index storage_order
    upper interleaved"""
_CHOICES = {
    "approximate": "none tanh",
    "keep_aspect_ratio_policy": "stretch stretch not_larger not_smaller",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "padding_mode": "zeros border reflection",
}


class Size(NamedTuple):
    value: int  # in the run that is compared
    name: str | None = None  # if it is dynamic


Shape = Sequence[Size | int]


class Plan(NamedTuple):
    """What a sample must be like. The search leaves all of it to chance."""

    dtypes: tuple[int, ...] = ()  # the first choices of type
    sizes: Literal["any", "static", "dynamic", "run-time"] = "any"
    scale: Literal["small", "real", "units", "empty"] = "small"


class Given(NamedTuple):
    """How an input was drawn, so that it can be drawn again."""

    shape: Shape
    dtype: int
    kind: Any


class Name(str):
    """A value of the graph, as opposed to the text of an attribute."""


def values_of(shape: Shape) -> list[int]:
    return [size if isinstance(size, int) else size.value for size in shape]


_BY_CHANCE = Plan()


class Draft:
    def __init__(self, seed: str, domain: str, op_type: str, plan: Plan = _BY_CHANCE) -> None:
        self.plan = plan
        self.random = random.Random(seed)
        # Apart from the rest, so that one seed gives the same structure in every type.
        self._dtype_random = random.Random(seed)
        self.dtype_options: list[Sequence[int]] = []  # for each choice of type
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.domain, self.op_type = domain, op_type
        self.opset, self.domain_opset = self._draw_opset(), 1
        self.feeds: dict[str, Array] = {}
        self.rounds = False  # a result may be one step off, where a tie rounds the other way
        self.is_random = False  # only the results' shapes can be compared
        self.given_as: dict[str, Given] = {}
        share = self.pick(0.0, 0.5, 0.9)
        self._dynamic_share = {"static": 0.0, "dynamic": share or 0.7}.get(plan.sizes, share)
        self._elements = 1  # the product of the sizes so far
        self._graph = GraphProto(name="main")
        self._nodes: list[NodeProto] = []
        self._count = 0

    def _draw_opset(self) -> int:
        if self.domain:
            return self.pick(17, 21)
        history = defs.get_all_schemas_with_history()
        versions = [s.since_version for s in history if (s.domain, s.name) == ("", self.op_type)]
        first = max(min(versions, default=13), _OLDEST_OPSET)
        return self.pick(*sorted({max(v, first) for v in (*versions, *_COMMON_OPSETS)}))

    # Choices

    def pick(self, *options: _Item) -> _Item:
        return self.random.choice(options)

    def chance(self, probability: float = 0.5) -> bool:
        return self.random.random() < probability

    def maybe(self, item: _Item, probability: float = 0.5) -> _Item | None:
        return item if self.chance(probability) else None

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, high)

    def signed(self, index: int, length: int) -> int:
        """Return an axis or an index, perhaps counted from the end."""
        return index - length if self.opset >= 11 and self.chance(0.4) else index

    def axis(self, rank: int) -> int:
        return self.signed(self.between(0, rank - 1), rank)

    def axes(self, rank: int) -> list[int]:
        chosen = self.random.sample(range(rank), self.between(1, min(rank, 3)))
        return [self.signed(axis, rank) for axis in chosen]

    def dtype(self, parameter: int | str = 0, among: Sequence[int] = DTYPES_OF_DATA) -> int:
        """Return a type that the schema allows for an operand, or for a type parameter."""
        if (schema := find_schema(self.domain, self.op_type, self.opset)) is not None:
            if isinstance(parameter, int):
                allowed = set(schema.inputs[parameter].types)
            else:
                constraints = {c.type_param_str: c for c in schema.type_constraints}
                allowed = set(constraints[parameter].allowed_type_strs)
            among = [
                code for code in among if f"tensor({T.DataType.Name(code).lower()})" in allowed
            ]
        self.dtype_options.append(among)
        planned = self.plan.dtypes[len(self.dtype_options) - 1 :][:1]
        if planned and planned[0] in among:
            return planned[0]
        weights = [_DTYPE_WEIGHTS.get(code, 0.3) for code in among]
        return among[0] if planned else self._dtype_random.choices(among, weights)[0]

    # Sizes

    def size(
        self, low: int = 1, high: int | None = None, may_be_empty: bool = False, grows: bool = False
    ) -> Size:
        """Without a bound, or if it `grows`, a real sample makes it long and odd."""
        value, scale = self.between(low, high or 5), self.plan.scale
        if scale == "real" and (grows or high is None):
            lengths = [n for n in _REAL_LENGTHS if n * self._elements <= _REAL_ELEMENTS]
            value = max(low, self.pick(*lengths[-2:])) if lengths else min(value, max(low, 2))
        elif scale == "units" and self.chance(0.6):
            value = low
        elif (scale == "empty" and low == 1 and self.chance(0.4)) or (
            may_be_empty and self.plan.sizes == "any" and self.chance(0.02)
        ):
            value = 0
        self._elements *= value
        return self.sized(value)

    def sized(self, value: int) -> Size:
        """Return that size, static or under a new name."""
        return Size(value, self._fresh("n") if self.chance(self._dynamic_share) else None)

    def alike(self, size: Size) -> Size:
        """Return an equal size, which the model may not declare to be equal."""
        return size if self.chance(0.7) else self.sized(size.value)

    def shape(self, low: int = 1, high: int = 4, may_be_empty: bool = False) -> list[Size]:
        return [self.size(may_be_empty=may_be_empty) for _ in range(self.between(low, high))]

    def broadcastable(self, shape: Sequence[Size]) -> list[Size]:
        start = self.between(0, len(shape)) if self.chance(0.3) else 0
        return [self.sized(1) if self.chance(0.25) else self.alike(size) for size in shape[start:]]

    # Values

    def tensor(self, shape: Shape, dtype: int, kind: Any = "any", constant: float = 0.0) -> Name:
        """Add an input or, with that probability, a constant. See draw_values for the kinds."""
        is_planned = self.plan.sizes != "any" and isinstance(kind, str) and kind in MIXTURES
        array = draw_values(self.numbers, values_of(shape), dtype, "mild" if is_planned else kind)
        name = Name(self._fresh("x"))
        if self.chance(constant):
            self._graph.initializer.append(from_array(array, name))
        else:
            dims = [s if isinstance(s, int) else s.name or s.value for s in shape]
            self._graph.input.append(helper.make_tensor_value_info(name, dtype, dims))
            self.feeds[name], self.given_as[name] = array, Given(shape, dtype, kind)
        return name

    def weight(self, shape: Shape, dtype: int, kind: Any = "mild") -> Name:
        return self.tensor(shape, dtype, kind, constant=0.6)

    def factor(self, shape: Shape, dtype: int) -> Name:
        """Add bytes to multiply by. Without VNNI, ONNX Runtime saturates a full uint8 by int8."""
        return self.weight(shape, dtype, (-64, 64) if dtype == T.INT8 else "mild")

    def given(self, data: Any, dtype: int = T.INT64, constant: float = 0.9) -> Name:
        array = np.asarray(data).astype(numpy_dtype(dtype))
        if constant < 1:
            planned = {"any": constant, "run-time": 0.3}
            constant = planned.get(self.plan.sizes, float(constant > 0))
        return self.tensor(array.shape, dtype, array, constant)

    def const(self, data: Any, dtype: int = T.INT64) -> Name:
        return self.given(data, dtype, constant=1)

    # Nodes

    def node(self, *operands: Any, results: int = 1, **named: Any) -> list[Name]:
        """Add the operator that this form is about, with further attributes drawn at random."""
        schema = self._schema(self.domain, self.op_type)
        for name, attribute in sorted(schema.attributes.items()) if schema is not None else ():
            if name not in named and (attribute.required or self.chance()):
                named[name] = self._draw_attribute(name, attribute)
        return self.ops(results, self.op_type, *operands, domain=self.domain, **named)

    def _draw_attribute(self, name: str, attribute: defs.OpSchema.Attribute) -> Any:
        if name in _FLAGS.split():
            return self.between(0, 1)
        if name in _CHOICES:
            return self.pick(*_CHOICES[name].split())
        if attribute.default_value.type == attribute.default_value.FLOAT:
            return (attribute.default_value.f or 0.5) * self.pick(0.5, 1.0, 1.7)
        return None

    def op(self, op_type: str, *operands: Any, **named: Any) -> Name:
        return self.ops(1, op_type, *operands, **named)[0]

    def ops(
        self, count: int, op_type: str, *operands: Any, domain: str = "", **named: Any
    ) -> list[Name]:
        """A named argument becomes an operand or an attribute, as this opset has it, or neither."""
        schema = self._schema(domain, op_type)
        slots = [] if schema is None else [item.name for item in schema.inputs]
        inputs, attributes = list(operands), {}
        for name, value in named.items():
            if value is not None and name in slots:
                inputs += [None] * (slots.index(name) + 1 - len(inputs))
                inputs[slots.index(name)] = value
            elif value is not None and (schema is None or name in schema.attributes):
                attributes[name] = value.tolist() if isinstance(value, np.ndarray) else value
        while inputs and inputs[-1] is None:
            inputs.pop()
        outputs = [Name(self._fresh("y")) for _ in range(count)]
        names = list(map(self._operand, inputs))
        self._nodes.append(helper.make_node(op_type, names, outputs, domain=domain, **attributes))
        return outputs

    def _schema(self, domain: str, op_type: str) -> defs.OpSchema | None:
        return find_schema(domain, op_type, self.domain_opset if domain else self.opset)

    def _operand(self, item: Any) -> str:
        if item is None or isinstance(item, Name):
            return item or ""
        is_typed = isinstance(item, np.ndarray)
        return self.given(
            item, helper.np_dtype_to_tensor_dtype(item.dtype) if is_typed else T.INT64
        )

    def subgraph(self, arguments: Sequence[int], build: Any) -> GraphProto:
        """Return the graph of what `build` adds, given an argument of each type."""
        outer, self._nodes = self._nodes, []
        names = [Name(self._fresh("a")) for _ in arguments]
        results = [ValueInfoProto(name=self.op("Identity", name)) for name in build(*names)]
        inputs = [
            # A Loop's index and condition are scalars, which ONNX Runtime wants to be told.
            helper.make_tensor_value_info(name, dtype, [] if dtype != T.FLOAT else None)
            for name, dtype in zip(names, arguments, strict=True)
        ]
        nodes, self._nodes = self._nodes, outer
        return GraphProto(name="body", node=nodes, input=inputs, output=results)

    def finish(self, results: Sequence[Name]) -> ModelProto:
        self._graph.node.extend(self._nodes)
        self._graph.output.extend(ValueInfoProto(name=name) for name in results)
        opsets = {"": self.opset, MICROSOFT: 1} | (
            {self.domain: self.domain_opset} if self.domain else {}
        )
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return ModelProto(ir_version=10, graph=self._graph, opset_import=imports)

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"
