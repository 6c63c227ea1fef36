"""Chooses the dynamic sizes of seeded inputs.

A model does not say which sizes it takes. Their names and uses say some of it, and ONNX Runtime
is then asked about one plan after another.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from itertools import count
from typing import NamedTuple

from onnx_importer._graph import types
from onnx_importer._graph.model import Model
from onnx_importer._graph.nodes import Node, Value
from onnx_importer._validate.input_sets import input_types

_MAX_ELEMENTS = 1 << 24


class Plan(NamedTuple):
    batch: int
    first: int  # of the other sizes
    step: int  # from one of those to the next

    def relatives(self) -> list[Plan]:
        """Return plans for a second set, from the most different on."""
        batch, first = self.batch + 1, self.first + (self.step or self.first)
        return [
            Plan(batch, first, self.step),
            Plan(1, first, self.step),
            self._replace(batch=batch),
        ]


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
        self._shapes = {
            name: [types.label_of(dim) or 0 for dim in known.shape or ()]
            for name, known in input_types(model).items()
        }
        self._required = dict(pair for node in model.graph.walk() for pair in _required_by(node))
        self._owners: dict[str, list[tuple[str, int]]] = {}
        for name, shape in self._shapes.items():
            for axis, label in enumerate(shape):
                if isinstance(label, str):
                    self._owners.setdefault(label, []).append((name, axis))

    def shapes(self, plan: Plan) -> dict[str, list[int]] | None:
        """Return each input's shape, or None if they would be too large to try."""
        sizes, numbers = dict(self._required), count(plan.first, plan.step)
        totals = [label for label in self._owners if self._is_total(label)]
        formulas = [label for label in self._owners if re.search(r"[+*/]| - ", label)]
        for label in self._owners:
            if label not in (*sizes, *totals, *formulas):
                sizes[label] = plan.batch if self._is_batch(label) else next(numbers)
        # One mask covers all the caches.
        if pasts := [label for label in self._owners if self._is_past(label) and label in sizes]:
            sizes |= dict.fromkeys(pasts, sizes[pasts[0]])
        for label in dict.fromkeys([*formulas, *totals]):
            value = _value_of(label, sizes) or (label in totals and self._total(sizes))
            sizes.setdefault(label, value or next(numbers))
        shapes = {
            name: [sizes[size] if isinstance(size, str) else size for size in shape]
            for name, shape in self._shapes.items()
        }
        is_modest = sum(map(math.prod, shapes.values())) <= _MAX_ELEMENTS
        return shapes if is_modest or plan in (PLANS[0], PLANS[-1]) else None

    def past_length(self, shapes: Mapping[str, list[int]]) -> int:
        owners = (self._owners[label][0] for label in self._owners if self._is_past(label))
        return next((shapes[name][axis] for name, axis in owners), 0)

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


def _value_of(formula: str, sizes: Mapping[str, int]) -> int:
    """Work out a label such as "past + 2*length", or return 0."""
    total = 0
    for term in re.split(r"(?=[+-])", formula.replace(" ", "")):
        product = -1 if term.startswith("-") else 1
        for operator, factor in re.findall(r"(\*|/+|^)[+-]?([^*/]+)", term):
            if not (number := int(factor[:6]) if factor.isdecimal() else sizes.get(factor, 0)):
                return 0
            product = product // number if "/" in operator else product * number
        total += product
    return max(total, 0)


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


def _required_by(node: Node) -> Iterator[tuple[str, int]]:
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
            if isinstance(label := types.label_of(one), str) and isinstance(other, int):
                yield label, other
