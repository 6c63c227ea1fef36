"""Chooses the dynamic sizes of seeded inputs.

A model does not say which sizes it takes. Their names and uses say some of it, and ONNX Runtime
is then asked about one plan after another.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import NamedTuple

from onnx_importer._backends.signature import input_types
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.sizes import Expression, by_name

Choice = dict[str, int]  # a number for each size that is free


class Plan(NamedTuple):
    batch: int
    first: int  # of the other sizes
    step: int  # from one of those to the next


PLANS = [
    Plan(2, 5, 2),
    Plan(1, 5, 2),  # GroupQueryAttention takes several tokens after a past only for one sample
    Plan(2, 64, 32),  # images that are halved five times
    Plan(2, 4000, 1280),  # sound
    *(Plan(2, size, 0) for size in (2, 32, 64, 128, 224, 256, 384, 512, 640, 3000, 16000)),
    Plan(1, 1, 0),
]


class Sizes:
    """Each dynamic size goes by its label."""

    def __init__(self, model: Model) -> None:
        self._labels: dict[types.Dim, str] = {}
        self._shapes = {
            name: [self._label(dim, name, axis) for axis, dim in enumerate(known.shape or ())]
            for name, known in input_types(model).items()
        }
        self._required = {
            self._labels[by_name(dim)]: size
            for node in model.graph.walk()
            for dim, size in _required_by(node)
            if by_name(dim) in self._labels
        }
        self._owners: dict[str, list[tuple[str, int]]] = {}
        for name, shape in self._shapes.items():
            for axis, label in enumerate(shape):
                if isinstance(label, str):
                    self._owners.setdefault(label, []).append((name, axis))
        formulas = [label for label in self._owners if re.search(r"[+*/]| - ", label)]
        plain = dict.fromkeys(self._owners.keys() - set(formulas), 1)
        formulas = [label for label in formulas if _value_of(label, plain) is not None]
        derived = dict.fromkeys([*formulas, *filter(self._is_total, self._owners)])
        self._derived = [label for label in derived if label not in self._required]
        # One mask covers all the caches, so they have one length.
        self._pasts = [n for n in self._owners if self._is_past(n) and n not in derived]
        self.past = next(iter(self._pasts), None)
        bound = {*self._required, *derived, *self._pasts[1:]}
        self._free = [label for label in self._owners if label not in bound]
        self.batches = list(filter(self._is_batch, self._free))

    def _label(self, dim: types.Dim, name: str, axis: int) -> int | str:
        """Sizes of one name share a label, unless the user has said that they are distinct."""
        if not isinstance(dim, Expression):
            return dim or 0
        is_own = dim.label is None or dim.label in self._labels.values()
        return self._labels.setdefault(
            by_name(dim), f"{name}[{axis}]" if is_own else dim.label or ""
        )

    def choose(self, plan: Plan) -> Choice:
        numbers = count(plan.first, plan.step)
        return {n: plan.batch if n in self.batches else next(numbers) for n in self._free}

    def all_sizes(self, choice: Choice) -> dict[str, int]:
        sizes = self._required | choice | dict.fromkeys(self._pasts, choice.get(self.past or "", 0))
        for label in self._derived:
            value = _value_of(label, sizes)
            sizes[label] = max(self._total(sizes) if value is None else value, 1)
        return {label: sizes[label] for label in self._owners}

    def shapes(self, choice: Choice) -> dict[str, list[int]]:
        sizes = self.all_sizes(choice)
        return {
            name: [sizes[size] if isinstance(size, str) else size for size in shape]
            for name, shape in self._shapes.items()
        }

    def _is_batch(self, label: str) -> bool:
        is_first = all(axis == 0 and len(self._shapes[n]) > 1 for n, axis in self._owners[label])
        return "batch" in label.lower() or is_first

    def _is_past(self, label: str) -> bool:
        owners = [name for name, _ in self._owners[label]]
        is_cache = all(re.search("past|cache", name) and "encoder" not in name for name in owners)
        return is_cache and not self._is_batch(label) and label not in self._required

    def _is_total(self, label: str) -> bool:
        """The mask of a decoder covers the past and the new tokens."""
        owners = [name for name, _ in self._owners[label]]
        is_mask = all("mask" in name and "encoder" not in name for name in owners)
        return is_mask and not self._is_batch(label) and any(map(self._is_past, self._owners))

    def _total(self, sizes: Mapping[str, int]) -> int:
        past = next((sizes.get(label, 0) for label in self._owners if self._is_past(label)), 0)
        tokens = (shape[1] for shape in self._shapes.values() if len(shape) > 1)
        length = next(tokens, 0)
        return past + (sizes.get(length, 0) if isinstance(length, str) else length)


def _value_of(formula: str, sizes: Mapping[str, int]) -> int | None:
    """Work out a label such as "past + 2*length"."""
    total = 0
    for term in filter(None, re.split(r"(?=[+-])", formula.replace(" ", ""))):
        product = -1 if term.startswith("-") else 1
        for operator, factor in re.findall(r"(\*|/+|^)[+-]?([^*/]+)", term):
            number = int(factor[:6]) if factor.isdecimal() else sizes.get(factor)
            if number is None:
                return None
            product = product // max(number, 1) if "/" in operator else product * number
        total += product
    return total


def _shape_of(value: Value) -> types.Shape:
    return types.innermost(value.type).shape or ()


def _made_static_by(reshape: Node) -> list[tuple[types.Dim, types.Dim]]:
    """Return the old and new sizes, if a Reshape only gives dynamic ones a number."""
    data = reshape.input(0)
    if data is not None and data.producer is not None and data.producer.is_op("Flatten"):
        data = data.producer.input(0)
    old, new = () if data is None else _shape_of(data), _shape_of(reshape.results[0])
    changes = [pair for pair in zip(old, new, strict=False) if pair[0] != pair[1]]
    only_fixes = all(isinstance(after, int) and not isinstance(b, int) for b, after in changes)
    return changes if only_fixes and len(old) == len(new) else []


def _required_by(node: Node) -> Iterator[tuple[Expression, int]]:
    """Yield the sizes that a node's other operands dictate."""
    shapes = [_shape_of(value) for value in node.inputs if value is not None]
    pairs: list[tuple[types.Dim, types.Dim]] = []
    if len(shapes) < 2 or not shapes[0]:
        return
    if node.is_op("Conv") and min(map(len, shapes[:2])) > 2 and shapes[1][1] is not None:
        pairs = [(shapes[0][1], shapes[1][1] * node.attr("group", 1))]
    elif node.is_op("MatMul") and len(shapes[1]) > 1:
        pairs = [(shapes[0][-1], shapes[1][-2])]
    elif node.is_op("Concat") and len(shapes[0]) == len(shapes[1]):
        axis = node.attr("axis", 0) % len(shapes[0])
        pairs = [pair for i, pair in enumerate(zip(*shapes[:2], strict=True)) if i != axis]
    elif node.is_op("Reshape"):
        pairs = _made_static_by(node)
    for first, second in pairs:
        for one, other in ((first, second), (second, first)):
            if isinstance(one, Expression) and isinstance(other, int):
                yield one, other
