"""Seeded sets of inputs that a model runs on, and that between them reach all of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, combinations, count, islice
from typing import NamedTuple

import numpy as np

from onnx_importer._check.validate.comparison import largest_value, share_of_numbers
from onnx_importer._check.validate.input_sets import InputSet
from onnx_importer._check.validate.sample_sizes import PLANS, Choice, Sizes
from onnx_importer._check.validate.sample_values import Floats, Style, inputs_of
from onnx_importer._ir.model import Model
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._support.errors import OnnxImportError, listing, printable, shorten

_MAX_ELEMENTS = 1 << 24
_MAX_SPLITS = 24  # tries at telling equal sizes apart
_REDRAWS = 8
# IREE gives a kernel's workers up to 64 indices of an axis each, and may start too few of them.
_LONG_SIZES, _MAX_LONG_ELEMENTS, _MAX_BYTES_FOR_LONG = (67, 96), 1 << 20, 10**9
_MAX_ALONE = 8  # sizes, and flags, that get a set of their own
# So few values may miss a fault by chance, so each kind of them is drawn several times.
_FEW_ELEMENTS, _DRAWS_OF_FEW = 64, 6
_DOMAINS: tuple[Floats, ...] = ("positive", "above 1", "spread")
_EDGES: tuple[Floats, ...] = ("whole", "zero", "tiny", "equal", "large", "larger")
Run = Callable[[dict[str, Array]], list[Array]]
_Group = tuple[str, ...]  # sizes that the model needs equal


class _Sample(NamedTuple):
    choice: Choice
    style: Style
    feeds: dict[str, Array]
    outputs: list[Array]

    def share_of_numbers(self) -> float:
        return sum(share_of_numbers(array) for array in self.outputs)


def seeded_sets(model: Model, run: Run, seed: int = 0) -> list[InputSet]:
    """`run` returns the reference's outputs, or raises if the model does not take the inputs."""
    search = _Search(model, run, seed)
    search.vary_sizes()
    search.vary_flags()
    search.vary_values()
    if model.constant_bytes <= _MAX_BYTES_FOR_LONG:
        search.lengthen()
    return search.sets()


class _Search:
    def __init__(self, model: Model, run: Run, seed: int) -> None:
        self._offset = seed << 32  # past the numbers of all the sets
        self._run, self._sizes, self._inputs = run, Sizes(model), inputs_of(model)
        self._errors: list[OnnxImportError] = []
        self._tried: set[tuple[object, ...]] = set()
        self._kept: list[_Sample] = []
        self._limit = max(_MAX_ELEMENTS, 2 * self._elements(self._sizes.choose(PLANS[0])))
        self._base = self._first_that_runs()
        self._groups = self._tell_sizes_apart()
        self._kept.append(self._base)
        self._avoid_nan()

    def sets(self) -> list[InputSet]:
        usual = tuple(map(largest_value, self._base.outputs))
        return [
            InputSet(self._label(s), s.feeds, None, s.outputs, () if s.style.off else usual)
            for s in self._kept
        ]

    def vary_sizes(self) -> None:
        base = self._base.choice
        pads = any(item.is_mask for item in self._inputs)
        others = self._other_choices()
        if not self._keep([*others, base], pads=pads) and pads:
            self._keep(others)
        self._keep([dict.fromkeys(base, 1)])
        # A size that must otherwise equal another may still be broadcast.
        singles = [(label,) for group in self._groups if len(group) > 1 for label in group]
        for group in (*self._groups[:_MAX_ALONE], *singles[:_MAX_ALONE]):
            self._keep([base | dict.fromkeys(group, 1)])
        if self._sizes.past is not None:
            self._keep([base | {self._sizes.past: 0}], pads=pads)
        # What the model refuses beside the first sizes, it may take beside others.
        for group in self._groups:
            for size in (1, base[group[0]] + 1 + base[group[0]] % 2):
                if not any(_is_like(sample.choice[group[0]], size) for sample in self._kept):
                    self._keep([s.choice | dict.fromkeys(group, size) for s in self._kept])

    def lengthen(self) -> None:
        base = self._base.choice
        for group in self._groups[:_MAX_ALONE]:
            if all(sample.choice[group[0]] < _LONG_SIZES[0] for sample in self._kept):
                choices = (base | dict.fromkeys(group, size) for size in _LONG_SIZES)
                self._keep(x for x in choices if self._elements(x) <= _MAX_LONG_ELEMENTS)

    def vary_flags(self) -> None:
        flags, base = [item.name for item in self._inputs if item.is_flag], self._base.choice
        # A merged decoder takes its first step without a past.
        choices = [base] if self._sizes.past is None else [base | {self._sizes.past: 0}, base]
        alone = flags[:_MAX_ALONE] if len(flags) > 1 else []
        for off in filter(None, [flags, *([name] for name in alone)]):
            self._keep(choices, off=frozenset(off))

    def vary_values(self) -> None:
        base, inputs = self._base.choice, self._inputs
        draws = _DRAWS_OF_FEW if 0 < self._elements(base) <= _FEW_ELEMENTS else 1
        for draw in range(draws):
            if draw or len(self._kept) == 1:
                self._keep([base], again=True)
            has_free = any(item.is_free_integer for item in inputs)
            if has_free and not self._keep([base], True, integers="several"):
                self._keep([base], True, integers="few")
            if any(item.may_be_wide for item in inputs):
                self._keep([base], True, integers="wide")
            for edge in _EDGES:
                if any(item.is_told_by(edge) for item in inputs):
                    self._keep([base], True, edge=edge)

    def _first_that_runs(self) -> _Sample:
        choices = map(self._sizes.choose, PLANS)
        if (found := self._first(choices, Style())) is None:
            raise self._errors[0]
        return found

    def _tell_sizes_apart(self) -> list[_Group]:
        """Move sizes that are equal to values of their own, alone or in the least company."""
        alike: dict[int, list[str]] = {}
        for label, size in self._base.choice.items():
            alike.setdefault(size, []).append(label)
        groups: list[_Group] = []
        for size, left in alike.items():
            subsets = [combinations(left, n) for n in range(1, len(left) // 2 + 1)]
            for group in islice(chain.from_iterable(subsets), _MAX_SPLITS):
                if set(group) < set(left):
                    choice = self._base.choice
                    moves = (choice | dict.fromkeys(group, n) for n in _next_sizes(size, choice))
                    if (found := self._first(moves, self._base.style)) is not None:
                        self._base, left = found, [name for name in left if name not in group]
                        groups.append(group)
            groups.append(tuple(left))
        return groups

    def _avoid_nan(self) -> None:
        """Go on with other floats if they give more to compare, as under a Log or a threshold."""
        for floats in _DOMAINS:
            if (share := self._base.share_of_numbers()) == len(self._base.outputs):
                break
            found = self._first([self._base.choice], self._base.style._replace(floats=floats))
            if found is not None and found.share_of_numbers() > share:
                self._base = found
        if self._base is not self._kept[0]:
            self._kept.append(self._base)

    def _other_choices(self) -> list[Choice]:
        """Return sizes of the other parity, or else other sizes, for as many as will change."""
        near, far = dict(self._base.choice), dict(self._base.choice)
        for group in sorted(self._groups, key=lambda group: -near[group[0]]):
            size = near[group[0]]
            flipped = next(n for n in count(size + 1, 2) if n not in near.values())
            near |= dict.fromkeys(group, flipped)
            far |= dict.fromkeys(group, flipped if size < 32 else 2 * size)
        batches = {name: self._base.choice[name] for name in self._sizes.batches}
        choices = [near, far, near | batches, far | batches]
        choices.append(self._base.choice | {name: near[name] for name in batches})
        return [choice for choice in choices if choice != self._base.choice]

    def _keep(self, choices: Iterable[Choice], again: bool = False, **traits: object) -> bool:
        """Add a set with the first sizes that run. Unless `again`, one that is there will do."""
        style = self._base.style._replace(**traits)  # type: ignore[arg-type]
        found = self._first(choices, style._replace(seed=len(self._tried)), again)
        # Sizes that give nothing to compare, as when a detector finds nothing, get other values.
        for _ in range(_REDRAWS if self._base.share_of_numbers() else 0):
            if found is not None and not found.share_of_numbers():
                redrawn = found.style._replace(seed=len(self._tried))
                found = self._first([found.choice], redrawn, again=True) or found
        if found is not None and not any(_are_same(found.feeds, s.feeds) for s in self._kept):
            self._kept.append(found)
        return found is not None

    def _first(
        self, choices: Iterable[Choice], style: Style, again: bool = False
    ) -> _Sample | None:
        is_usual = style.integers == "usual" and any(item.is_integer for item in self._inputs)
        for choice in choices:
            key = (*choice.values(), style if again else style._replace(seed=0))
            if key in self._tried or self._elements(choice) > self._limit:
                continue
            self._tried.add(key)
            for variant in (style, *[style._replace(integers="timid")] * is_usual):
                feeds = self._draw(choice, variant)
                try:
                    return _Sample(choice, variant, feeds, self._run(feeds))
                except OnnxImportError as error:
                    if error.code in ("timed-out", "missing-package"):
                        raise
                    self._errors.append(error)
        return None

    def _draw(self, choice: Choice, style: Style) -> dict[str, Array]:
        style = style._replace(seed=style.seed + self._offset)
        generator, shapes = np.random.default_rng(style.seed), self._sizes.shapes(choice)
        past = 0 if self._sizes.past is None else choice[self._sizes.past]
        return {x.name: x.draw(shapes[x.name], past, style, generator) for x in self._inputs}

    def _elements(self, choice: Choice) -> int:
        return sum(map(math.prod, self._sizes.shapes(choice).values()))

    def _label(self, sample: _Sample) -> str:
        sizes = self._sizes.all_sizes(sample.choice).items()
        named = listing([f"{shorten(printable(label), 40)}={size}" for label, size in sizes], 12)
        traits = ", ".join(filter(None, [named, *sample.style.traits()]))
        return f"seeded inputs with {traits}" if traits else "seeded inputs"


def _next_sizes(size: int, taken: Choice) -> Iterator[int]:
    """Yield a size nearby that no other has, and a multiple, for a model that halves it."""
    for step in dict.fromkeys((1, size if size < 32 else 32)):
        yield next(n for n in count(size + step, step) if n not in taken.values())


def _is_like(size: int, wanted: int) -> bool:
    return size == 1 if wanted == 1 else size > 1 and size % 2 == 1


def _are_same(first: dict[str, Array], second: dict[str, Array]) -> bool:
    return all(np.array_equal(first[name], second[name]) for name in first)
