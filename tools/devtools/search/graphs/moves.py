"""The ways in which a graph grows. None is written for any particular fault."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper

from devtools.search.draft import Name, Plan, T
from devtools.search.graphs.growth import Growth, MisfitError, declaration
from devtools.search.graphs.idioms import IDIOMS
from devtools.search.recipes import RECIPES, Recipe
from onnx_importer._ir.proto.graphs import replace_all, subgraphs
from onnx_importer._ir.proto.schemas import find_schema
from onnx_importer._ir.tensors.arrays import Array

# What exporters write most, and what every graph may therefore have.
_COMMON = """Add Mul Sub Div Relu Tanh Sigmoid Neg Concat Transpose Reshape Slice Gather MatMul Conv
    Softmax Where Cast ReduceSum ReduceMean Unsqueeze Greater LayerNormalization MaxPool"""
_OPERATORS = [r for r in RECIPES if not r.name.islower() and r.name not in ("If", "Loop", "Scan")]
_SIZES = (1, 1, 2, 2, 3, 4, 5, 7, 8, 16)
_TRIES, _DEEPEST = 8, 2


class Moves:
    def __init__(self, g: Growth) -> None:
        self._g, self._depth = g, 0
        # Each graph has a few operators of its own. So they meet often, as in swarm testing.
        common = [recipe for recipe in _OPERATORS if recipe.name in _COMMON.split()]
        weights = [recipe.weight * (0.3 if recipe.domain else 1) for recipe in _OPERATORS]
        self._recipes = [
            *g.random.sample(common, g.between(3, 8)),
            *g.random.choices(_OPERATORS, weights, k=g.between(1, 6)),
        ]
        self._moves = {
            self._operator: 10,
            self._variation: g.pick(1, 2, 4),
            self._rejoin: g.pick(0, 1, 2),
            self._idiom: g.pick(0, 1, 3),
            self._branch: g.pick(0, 0, 1),
            self._loop: g.pick(0, 0, 1),
        }
        if not g.pool:
            dims = [g.pick(*_SIZES) for _ in range(g.pick(1, 2, 2, 3, 3, 3))]
            image = [g.between(1, 2), g.pick(1, 2, 2, 8), g.between(4, 12), g.between(4, 12)]
            shape = list(map(g.sized, image if g.chance(0.35) else dims))
            for dtype in (T.FLOAT, g.pick(T.FLOAT, T.FLOAT, T.INT64))[: g.between(1, 2)]:
                g.source(shape, dtype)

    def make_one(self) -> None:
        (move,) = self._g.random.choices(list(self._moves), list(self._moves.values()))
        move()

    def _anchor(self) -> Name:
        """Mostly the graph goes on from its end. Otherwise an earlier value gets another user."""
        g = self._g
        return g.pick(g.pool[-1], g.pool[-1], g.pick(*g.pool[-4:]), g.pick(*g.pool))

    def _operator(self) -> None:
        g, recipe = self._g, self._g.pick(*self._recipes)
        if recipe.domain or find_schema("", recipe.name, g.opset) is not None:
            x = self._anchor()
            any(g.attempt(partial(self._apply, recipe, x)) for _ in range(_TRIES))

    def _apply(self, recipe: Recipe, x: Name) -> Sequence[Name]:
        """Draw a form, and put the anchor and other values of the graph in its inputs' places."""
        g, array = self._g, self._g.arrays[x]
        g.domain, g.op_type, g.shape_to_follow = recipe.domain, recipe.name, array.shape
        g.plan, g.dtype_options = Plan((helper.np_dtype_to_tensor_dtype(array.dtype),)), []
        try:
            results = recipe.build(g)
        except (ValueError, IndexError):  # it was not written for sizes that it did not choose
            raise MisfitError from None
        bound: dict[str, str] = {}
        for name in g.new_inputs():
            own, kind = g.feeds[name], g.given_as[name].kind
            is_alike = (own.dtype, own.ndim) == (array.dtype, array.ndim)
            # ONNX Runtime does not check the number of features against the coefficients.
            is_alike &= recipe.domain != "ai.onnx.ml" or own.shape[1:] == array.shape[1:]
            twins = [twin for twin in g.twins_of(own) if _is_of_kind(g.arrays[twin], kind)]
            if x not in bound.values() and is_alike and _is_of_kind(array, kind):
                bound[name] = x
            elif twins and g.chance(0.75):
                bound[name] = g.pick(*twins)
        if x not in bound.values():
            raise MisfitError
        _rename(g.new_nodes(), bound)
        return results

    def _variation(self) -> None:
        """Repeat an earlier step, as it is or with one operand changed, and perhaps join them."""
        g = self._g
        plain = [step for step in g.steps if step[0] and not any(map(subgraphs, step[0]))]

        def repeat() -> Sequence[Name]:
            # Only a step with several operands can share one and differ in another.
            known, recent = g.feeds | g.arrays, plain[-6:]
            floats = [
                sum(x in known and known[x].dtype.kind == "f" for x in nodes[-1].input)
                for nodes, _ in recent
            ]
            ((nodes, results),) = g.random.choices(recent, [1 + 3 * (n > 1) for n in floats])
            copies = [NodeProto.FromString(node.SerializeToString()) for node in nodes]
            names = {name: g.fresh() for node in nodes for name in node.output if name}
            places = [(n, i) for n in copies for i, x in enumerate(n.input) if x in known]
            if places and g.chance(0.8):
                node, index = g.pick(*places)
                if (array := known[node.input[index]]).dtype.kind == "f":
                    node.input[index] = self._twin(Name(node.input[index]), array)
            _rename(copies, names)
            g.add_nodes(copies)
            new = [names[name] for name in results if name in names]
            return [g.op("Sub", results[0], new[0])] if new and g.chance() else new

        if plain:
            g.attempt(repeat)

    def _twin(self, x: Name, array: Array) -> Name:
        """Return another value with that shape and type: the graph's, one made from x, or new."""
        g = self._g
        if (twins := [twin for twin in g.twins_of(array) if twin != x]) and g.chance(0.4):
            return g.pick(*twins)
        if g.chance(0.6):
            return g.op(g.pick("Neg", "Abs", "Tanh"), x)
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        return g.tensor(list(map(g.sized, array.shape)), dtype, constant=0.2)

    def _rejoin(self) -> None:
        """Give a value a second path to the end, as a skip connection or a gate does."""
        g, last, earlier = self._g, self._g.pool[-1], self._anchor()

        def join() -> Sequence[Name]:
            dtype = helper.np_dtype_to_tensor_dtype(g.arrays[last].dtype)
            is_alike = g.arrays[earlier].shape == g.arrays[last].shape
            other = earlier if is_alike else g.op("ReduceMax", earlier, keepdims=0)
            return [g.op(g.pick("Add", "Mul"), last, g.op("Cast", other, to=dtype))]

        g.attempt(join)

    def _idiom(self) -> None:
        g, x = self._g, self._anchor()
        if g.arrays[x].ndim:
            g.attempt(lambda: [g.pick(*IDIOMS)(g, x)])

    # Subgraphs

    def _grown(self, first: Name, rank_only: bool = False) -> Name:
        """Make a few moves, and return the last value that can stand where `first` does."""
        g, count = self._g, len(self._g.pool)
        like = g.arrays[first]
        g.pool.append(first)
        self._depth += 1
        try:
            for _ in range(g.between(1, 5)):
                self.make_one()
        finally:
            self._depth -= 1
        kin = [
            x for x in g.pool if (g.arrays[x].dtype, g.arrays[x].ndim) == (like.dtype, like.ndim)
        ]
        return next(
            x for x in g.pool[count:][::-1] if x in (kin if rank_only else g.twins_of(like))
        )

    def _flag(self, x: Name) -> Name:
        g = self._g
        if g.arrays[x].ndim and g.chance(0.4):
            size = g.op("Gather", g.op("Shape", x), g.const(g.between(0, g.arrays[x].ndim - 1)))
            return g.op("Greater", size, g.const(g.pick(1, 3)))
        if g.chance(0.3):
            return g.given(g.chance(), T.BOOL, constant=0)
        total = g.op("ReduceSum", g.op("Cast", x, to=T.FLOAT), keepdims=0)
        return g.op("Less", total, g.const(g.pick(0.3, 20.3), T.FLOAT))

    def _branch(self) -> None:
        g, x, rank_only = self._g, self._anchor(), self._g.chance(0.3)

        def side() -> GraphProto:
            with g.scope():
                return g.subgraph([], lambda: [self._grown(x, rank_only)])

        if self._depth < _DEEPEST:
            g.attempt(lambda: [g.op("If", self._flag(x), then_branch=side(), else_branch=side())])

    def _loop(self) -> None:
        g = self._g
        initial = [self._anchor() for _ in range(g.pick(1, 1, 2))]
        stops, scans, grows = g.chance(0.35), g.chance(0.3), g.chance(0.15)
        grows &= not scans and bool(g.arrays[initial[0]].ndim)

        def body(index: Name, running: Name, *state: Name) -> list[Name]:
            g.learn(index, np.array(0), np.array(0))
            for name, first in zip(state, initial, strict=True):
                g.learn(name, g.arrays[first], g.shaken[first])
            new = [self._grown(name) for name in state]
            flag = g.op("Less", index, g.const(2)) if g.chance() else self._flag(new[0])
            if grows:
                new[0] = g.op("Concat", new[0], initial[0], axis=g.axis(g.arrays[new[0]].ndim))
            running = g.op("And", flag, g.op("Less", index, g.const(5))) if stops else running
            return [running, *new, *new[:scans]]

        def loop() -> Sequence[Name]:
            with g.scope():
                graph = g.subgraph([T.INT64, T.BOOL, *[T.FLOAT] * len(initial)], body)
            arguments: list[ValueInfoProto] = list(graph.input[2:])
            for value, first in zip(arguments, initial, strict=True):
                value.CopyFrom(
                    declaration(value.name, g.arrays[first], [None] * g.arrays[first].ndim)
                )
            limit = 2**63 - 1 if stops and g.chance() else g.between(1, 4)
            start = self._flag(initial[0]) if stops and not scans and g.chance() else None
            operands = g.given(limit, constant=0.6), start or g.const(True, T.BOOL), *initial
            return g.ops(len(initial) + scans, "Loop", *operands, body=graph)

        if self._depth < _DEEPEST:
            g.attempt(loop)


def _is_of_kind(array: Array, kind: object) -> bool:
    """Tell whether a recipe that draws such values could have drawn these."""
    if isinstance(kind, tuple):
        return bool(((kind[0] <= array) & (array < kind[1])).all())
    return isinstance(kind, str)


def _rename(nodes: Sequence[NodeProto], names: dict[str, str] | dict[str, Name]) -> None:
    for node in nodes:
        replace_all(node.input, [names.get(name, name) for name in node.input])
        replace_all(node.output, [names.get(name, name) for name in node.output])
        for graph in subgraphs(node):
            _rename(graph.node, names)
