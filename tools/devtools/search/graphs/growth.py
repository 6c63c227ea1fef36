"""A graph that grows step by step, with the contents of every value known.

NNSmith has a solver find valid shapes, and gradients find finite values. Here ONNX Runtime runs
each step as it is added, and one that it refuses or whose results tell nothing is taken back. So
any recipe of a single form serves as a step, and needs no description of its constraints.

Each value also has a shaken twin, computed with errors the size of a few roundings. If the twins
part, as behind a near tie or a cancellation, two right back ends could differ too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from devtools.oracle import Oracle
from devtools.search.draft import Draft, Name, Shape, Size, T
from devtools.search.values import MIXTURES
from onnx_importer._check.reduce.case import Case
from onnx_importer._check.validate.comparison import Tolerance, compare
from onnx_importer._ir.proto.graphs import operands_of, walk_nodes
from onnx_importer._ir.tensors.arrays import Array

FEWEST_NODES, MOST_NODES = 5, 40
_MOST_OUTPUTS, _MOST_ELEMENTS, _MOST_RANK = 3, 40_000, 5
# ONNX Runtime skips the roundings between nodes of 16-bit floats, so those cannot be compared.
_DTYPES = "float32 float64 int64 int32 int8 uint8 bool"
_LARGEST, _ROUNDING = 3e3, 2e-6
_COPIES = """Concat Expand Flatten Gather Identity Pad Reshape Slice Split Squeeze Tile Transpose
    Unsqueeze Where Shape"""
_BARELY = Tolerance(times=0.2)
Step = Callable[[], Sequence[Name]]


class MisfitError(Exception):
    """The step cannot go on from this value."""


class Growth(Draft):
    def __init__(self, seed: str) -> None:
        self._last_draw = 0, 0, 0  # the bounds, and the number
        super().__init__(seed, "", "")
        self.opset = self.pick(13, 17, 17, 18, 21, 23)
        self.opsets: dict[str, int] = {}  # of the other domains, unless it is 1
        self.pool: list[Name] = []  # the values that a step may read, oldest first
        self.steps: list[tuple[list[NodeProto], Sequence[Name]]] = []  # those in scope
        self.arrays: dict[str, Array] = {}
        self.shaken: dict[str, Array] = {}
        self.shape_to_follow: tuple[int, ...] | None = None
        self._names: dict[int, Size] = {}
        self._first_node = self._first_input = 0  # of the present step

    # What recipes draw

    def between(self, low: int, high: int) -> int:
        """Numbers drawn in a row are often equal, as a real model's are on all axes."""
        if self._last_draw[:2] != (low, high) or self.random.random() < 0.3:
            self._last_draw = low, high, super().between(low, high)
        return self._last_draw[2]

    def chance(self, probability: float = 0.5) -> bool:
        self._last_draw = 0, 0, 0
        return super().chance(probability)

    def sized(self, value: int) -> Size:
        """Sizes of one value mostly have one name, as a real model's do."""
        if value not in self._names or self.chance(0.15):
            self._names[value] = super().sized(value)
        return self._names[value]

    def shape(self, low: int = 1, high: int = 4, may_be_empty: bool = False) -> list[Size]:
        given, self.shape_to_follow = self.shape_to_follow, None
        is_fit = given is not None and low <= len(given) <= high
        return list(map(self.sized, given)) if given and is_fit else super().shape(low, high)

    def tensor(self, shape: Shape, dtype: int, kind: Any = "any", constant: float = 0.0) -> Name:
        is_free = isinstance(kind, str) and kind in MIXTURES
        return super().tensor(shape, dtype, "mild" if is_free else kind, constant)

    # The values so far

    def source(self, shape: Shape, dtype: int = T.FLOAT) -> Name:
        name = self.tensor(shape, dtype)
        self.learn(name, self.feeds[name], self.feeds[name])
        return name

    def learn(self, name: str, array: Array, shaken: Array) -> None:
        self.pool.append(Name(name))
        self.arrays[name], self.shaken[name] = array, shaken

    def twins_of(self, array: Array) -> list[Name]:
        """Return the values of that shape and type."""
        wanted = array.shape, array.dtype
        return [x for x in self.pool if (self.arrays[x].shape, self.arrays[x].dtype) == wanted]

    def new_inputs(self) -> list[str]:
        """Return those that the present step has added."""
        return [value.name for value in self._graph.input[self._first_input :]]

    def new_nodes(self) -> list[NodeProto]:
        return self._nodes[self._first_node :]

    def add_nodes(self, nodes: Sequence[NodeProto]) -> None:
        self._nodes += nodes

    @property
    def graph(self) -> GraphProto:
        """It has the inputs and the constants."""
        return self._graph

    def fresh(self) -> Name:
        return Name(self._fresh("y"))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What a subgraph learns is forgotten after it."""
        outer = list(self.pool), list(self.steps), self._nodes, self._first_node, self._first_input
        try:
            yield
        finally:
            self.pool, self.steps, self._nodes, self._first_node, self._first_input = outer

    # Steps

    def attempt(self, step: Step, is_given: bool = False) -> bool:
        """A step that `is_given` may have any values, such as a mask's, that can be compared."""
        first = self._first_node = len(self._nodes)
        self._first_input, opset = len(self._graph.input), self.opset
        try:
            results = step()
            runs = self._run(self._nodes[first:], results) if self.opset == opset else None
        except MisfitError:
            runs = None
        is_random, self.opset, self.is_random = self.is_random, opset, False
        is_sound = runs is not None and not is_random and all(map(_is_comparable, *runs))
        if runs is None or not is_sound or not (is_given or all(map(self._is_telling, runs[0]))):
            del self._nodes[first:]
            return False
        self.steps.append((self._nodes[first:], results))
        rounds = any(node.op_type not in _COPIES.split() for node in self._nodes[first:])
        for name, array, shaken in zip(results, *runs, strict=True):
            self.learn(name, array, self._shake(shaken) if rounds else shaken)
        return True

    def _run(
        self, nodes: list[NodeProto], results: Sequence[Name]
    ) -> tuple[list[Array], list[Array]] | None:
        read = dict.fromkeys(name for node in nodes for name in operands_of(node))
        made = {name for node in walk_nodes(nodes) for name in node.output}
        made |= {v.name for n in walk_nodes(nodes) for a in n.attribute for v in a.g.input}
        known = self.feeds | self.arrays
        feeds = {name: known[name] for name in read if name in known and name not in made}
        graph = GraphProto(
            name="step",
            node=nodes,
            input=[declaration(name, array, array.shape) for name, array in feeds.items()],
            initializer=[tensor for tensor in self._graph.initializer if tensor.name in read],
            output=[ValueInfoProto(name=name) for name in results],
        )
        oracle = Oracle(self._model_of(graph))
        try:
            shaken = {name: self.shaken.get(name, array) for name, array in feeds.items()}
            return oracle.run(feeds), oracle.run(shaken)
        except Exception:  # it has a class for each status
            return None

    def _is_telling(self, array: Array) -> bool:
        is_sound = array.ndim <= _MOST_RANK and bool((np.abs(array.astype(float)) < _LARGEST).all())
        is_flat = not array.size or (array.size > 3 and bool((array == array.flat[0]).all()))
        return is_sound and (not is_flat or self.chance(0.15))

    def _shake(self, array: Array) -> Array:
        if array.dtype.kind != "f":
            return array
        sizes = np.where(np.abs(array) < _LARGEST, np.abs(array), 0)
        scale = sizes + (sizes != 0) * sizes.max(initial=0) / 10
        noise = self.numbers.standard_normal(array.shape)
        return np.asarray(array + _ROUNDING * scale * noise, array.dtype)

    # The whole

    def _model_of(self, graph: GraphProto) -> ModelProto:
        used = {node.domain for node in walk_nodes(graph.node)}
        opsets = {"": self.opset} | {name: self.opsets.get(name, 1) for name in sorted(used - {""})}
        imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
        return ModelProto(ir_version=10, graph=graph, opset_import=imports)

    def _case(self) -> Case:
        """Its outputs are the last few values that nothing reads, so most values stay inside."""
        read = {name for node in self._nodes for name in operands_of(node)}
        leaves = [x for _, results in self.steps for x in results if x not in read]
        graph = GraphProto(
            name="main", node=self._nodes, input=self._graph.input,
            initializer=self._graph.initializer,
            output=[ValueInfoProto(name=name) for name in leaves[-_MOST_OUTPUTS:]],
        )  # fmt: skip
        return Case(self._model_of(graph), self.feeds).prune()

    def live_count(self) -> int:
        return len(self._case().nodes())

    def model(self) -> tuple[ModelProto, dict[str, Array]]:
        case = self._case()
        return case.model, case.feeds


def _is_comparable(array: Array, shaken: Array) -> bool:
    is_fit = array.dtype.name in _DTYPES.split() and array.size <= _MOST_ELEMENTS
    return is_fit and compare(shaken, array, _BARELY).matches


def declaration(name: str, like: Array, dims: Sequence[int | str | None]) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), dims)
