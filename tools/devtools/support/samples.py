"""The samples of each cell. They come from the search's recipes, and from the reproducers."""

from __future__ import annotations

import itertools
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from onnx import ModelProto
from onnx import TensorProto as T

from devtools.oracle import Oracle
from devtools.reproducers import Reproducer
from devtools.search.draft import Draft, Given, Plan, Size, values_of
from devtools.search.recipes import RECIPES, Recipe
from devtools.search.values import MIXTURES, draw_values
from onnx_importer import ImportOptions, OnnxImportError
from onnx_importer._backends.support import Cell
from onnx_importer._backends.targets import TARGETS
from onnx_importer._infer import Inference
from onnx_importer._ir.nodes import Operator
from onnx_importer._ir.operands import VALUE_OPERANDS
from onnx_importer._ir.proto.schemas import MICROSOFT, find_schema
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ir.tensors.dtypes import DTYPES, dtype_name
from onnx_importer._ops import RULE_SET
from onnx_importer._read.load import load
from onnx_importer._read.prepare import prepare
from onnx_importer._rewrite import Builder, UnknownError
from onnx_importer._rewrite.driver import legalize
from onnx_importer._rewrite.legality import Legality
from onnx_importer._rewrite.rule_set import RuleSet
from onnx_importer._rewrite.rules import Kind
from onnx_importer._support.diagnostics import Report

LEGALITY = Legality(TARGETS[None], RULE_SET.forms)
_CANONICAL = replace(RULE_SET, rules=[x for x in RULE_SET.rules if x.kind is Kind.CANONICALIZATION])
_WORKED_AROUND = replace(
    RULE_SET, rules=[*_CANONICAL.rules, *(x for x in RULE_SET.rules if x.kind is Kind.WORKAROUND)]
)
FLIPPED = "~"  # after a key: that sample with dynamic sizes for static ones, or the reverse
DTYPE_CODES = {dtype.name: code for code, dtype in DTYPES.items()}
_MOST_SMALL = 4  # samples of a form in its usual type; each other type gets the structure of one
_TRIES_OF_A_TYPE = 3


class Feeds(NamedTuple):
    name: str
    arrays: dict[str, Array]
    is_extreme: bool = False  # so that a difference makes a cell inexact, and not wrong


@dataclass
class Sample:
    key: str  # which gives it again
    model: ModelProto
    feeds: dict[str, Array]
    check: bool = True
    rounds: bool = False
    is_random: bool = False
    given_as: dict[str, Given] = field(default_factory=dict)
    dtype_options: Sequence[Sequence[int]] = ()

    def all_feeds(self) -> Iterator[Feeds]:
        """Yield its inputs, then other values, then other sizes."""
        yield Feeds("mild", self.feeds)
        free = {
            n: g for n, g in self.given_as.items() if isinstance(g.kind, str) and g.kind in MIXTURES
        }
        dtypes = {given.dtype for given in free.values()}
        is_wide = not dtypes.isdisjoint((T.FLOAT, T.DOUBLE, T.BFLOAT16))
        kinds = {"large": False, "tied": False, "limits": is_wide} if free else {}
        kinds |= {"tiny": False} if is_wide else {}
        kinds |= {"offset": False} if dtypes - {T.BOOL} == {T.DOUBLE} else {}
        kinds |= {"special": True} if any(DTYPES[dtype].is_float for dtype in dtypes) else {}
        numbers = np.random.default_rng(0)
        for kind, is_extreme in kinds.items():
            new = {
                n: draw_values(numbers, values_of(g.shape), g.dtype, kind) for n, g in free.items()
            }
            yield Feeds(kind, self.feeds | new, is_extreme)
        shapes = (given.shape for given in self.given_as.values())
        names = [size.name for shape in shapes for size in shape if isinstance(size, Size)]
        if dynamic := list(dict.fromkeys(filter(None, names))):
            yield from self._resized("ones", dict.fromkeys(dynamic, 1), numbers)
            yield from self._resized("empty", {dynamic[0]: 0}, numbers)

    def _resized(
        self, label: str, sizes: dict[str, int], numbers: np.random.Generator
    ) -> Iterator[Feeds]:
        arrays = dict(self.feeds)
        for name, given in self.given_as.items():
            shape = [
                n if isinstance(n, int) else sizes.get(n.name or "", n.value) for n in given.shape
            ]
            if shape != values_of(given.shape):
                if isinstance(given.kind, np.ndarray):
                    return
                kind = "mild" if given.kind in MIXTURES else given.kind
                arrays[name] = draw_values(numbers, shape, given.dtype, kind)
        yield Feeds(label, arrays, is_extreme=label == "empty")


def operator_of(recipe: Recipe) -> Operator:
    """ONNX Runtime has a few operators of its own in the default domain."""
    is_contrib = not recipe.domain and not LEGALITY.has_form(("", recipe.name))
    return (MICROSOFT if is_contrib and "Simplified" in recipe.name else recipe.domain), recipe.name


_RECIPES = {f"{'ms.' * bool(recipe.domain)}{recipe.name}": recipe for recipe in RECIPES}
MEASURED = [name for name, recipe in _RECIPES.items() if LEGALITY.has_form(operator_of(recipe))]


def make_sample(key: str) -> Sample:
    """A key is a reproducer's name, or else RECIPE/SEED/TYPES/SIZES/SCALE."""
    if key.endswith(FLIPPED):
        return _flipped(make_sample(key.removesuffix(FLIPPED)))
    if "/" not in key:
        found = Reproducer(key)
        return Sample(key, found.model, found.feeds, found.check)
    name, seed, dtypes, sizes, scale = key.split("/")
    recipe = _RECIPES[name]
    plan = Plan(tuple(DTYPE_CODES[dtype] for dtype in dtypes.split(",")), sizes, scale)  # type: ignore[arg-type]
    d = Draft(f"{seed} {sizes} {scale}", recipe.domain, recipe.name, plan)
    model = d.finish(recipe.build(d))
    return Sample(key, model, d.feeds, True, d.rounds, d.is_random, d.given_as, d.dtype_options)


def _flipped(sample: Sample) -> Sample:
    graph = sample.model.graph
    dims = [
        pair
        for value in graph.input
        for pair in zip(
            value.type.tensor_type.shape.dim, sample.feeds[value.name].shape, strict=True
        )
    ]
    is_static = all(dim.HasField("dim_value") for dim, _ in dims)
    for dim, size in dims:
        if not is_static:
            dim.dim_value = size
        elif size > 1:
            dim.dim_param = f"n{size}"
    for value in graph.output:
        value.ClearField("type")
    given = {n: g._replace(shape=values_of(g.shape)) for n, g in sample.given_as.items()}
    return replace(sample, key=sample.key + FLIPPED, given_as=given)


def cell_for(key: str, operator: Operator) -> tuple[Sample, Cell] | None:
    """Return the sample with its cell, if it is valid and tests just one."""
    try:
        sample = make_sample(key)
        cells = cells_of(sample, operator)
    except (OnnxImportError, ValueError, IndexError, ZeroDivisionError):
        return None  # a recipe may not bear an empty size
    if sum(cell.sizes != "empty" for cell in cells) != 1:
        return None
    return (sample, cells[-1]) if next(Oracle(sample.model).results(sample.feeds), None) else None


def cells_of(
    sample: Sample, operator: Operator | None = None, rules: RuleSet = _CANONICAL
) -> list[Cell]:
    """Return those of the nodes of one operator, or of all."""
    options, report = ImportOptions(check=sample.check, opset_version=None), Report()
    with tempfile.TemporaryDirectory() as scratch:
        model = prepare(load(sample.model, options, report), options, report)
        inference = Inference(model, options, Path(scratch), report)
        inference.update()
        legalize(inference, rules, TARGETS[None], options, report)
    reader, cells = Builder(inference.sweep, LEGALITY), []
    for view in (reader.view(n) for n in model.graph.walk() if operator in (None, n.operator)):
        try:
            forms = LEGALITY.forms_of(view) if LEGALITY.has_form(view.node.operator) else []
        except UnknownError:
            continue
        if forms and (view.node.subgraphs or view.has_typed_operands):
            cells += (cell for cell, _ in LEGALITY.cells(view, forms[0]))
    return list(dict.fromkeys(cells))


def draw_samples(name: str, settled: Sequence[str] = ()) -> dict[str, Cell]:
    """Return the keys of an operator's samples. The forms that are `settled` need none."""
    return _Drawing(name, settled).run()


class _Drawing:
    def __init__(self, name: str, settled: Sequence[str]) -> None:
        self._name, self._settled, self._recipe = name, settled, _RECIPES[name]
        self._operator = operator_of(self._recipe)
        self._kept: dict[str, Cell] = {}
        self._cells: dict[str, Cell | None] = {}

    def run(self) -> dict[str, Cell]:
        weight = self._recipe.weight
        tries = max(8, int(14 * weight**1.3))
        is_varied = weight >= 1.5
        for sizes in ("static", "dynamic", *["run-time"] * (self._operator[1] in VALUE_OPERANDS)):
            small = self._diverse(sizes, "small", tries, _MOST_SMALL if is_varied else 1)
            real = self._diverse(sizes, "real", tries // 2, 1)
            self._diverse(sizes, "units", tries // 4, int(is_varied))
            for cell in dict.fromkeys([*real, *small]):
                keys = [*real.get(cell, [])[:1], *small.get(cell, [])]
                self._in_other_types(cell, keys)
        self._diverse("static", "empty", 12, 2)
        return self._kept

    def _diverse(self, sizes: str, scale: str, tries: int, most: int) -> dict[Cell, list[str]]:
        """Keep, for each cell of the usual type, the draws that add the most new traits."""
        found: dict[Cell, dict[str, set[object]]] = {}
        for seed in range(tries if most else 0):
            key = f"{self._name}/{seed}/float,float/{sizes}/{scale}"
            if (drawn := self._draw(key)) and (drawn[1].sizes == "empty") == (scale == "empty"):
                found.setdefault(drawn[1], {})[key] = self._traits(drawn[0])
        chosen: dict[Cell, list[str]] = {}
        for cell, options in found.items():
            seen: set[object] = set()
            room = most - sum(c == cell and k.endswith(scale) for k, c in self._kept.items())
            while options and len(chosen.get(cell, ())) < room:
                key = max(options, key=lambda key: len(options[key] - seen))
                if not (new := options.pop(key) - seen):
                    break
                seen |= new
                chosen.setdefault(cell, []).append(key)
                self._kept[key] = cell
        return chosen

    def _in_other_types(self, usual: Cell, keys: list[str]) -> None:
        """A structure may lack a type in its opset, so the later seeds of its plan stand by."""
        name, _, _, sizes, scale = keys[0].split("/")
        spare = (f"{name}/{seed}/float,float/{sizes}/{scale}" for seed in range(30))
        known, tries = set(self._kept.values()), Counter[tuple[int, ...]]()
        for key in dict.fromkeys([*keys, *spare]) if usual.dtypes else ():
            options = make_sample(key).dtype_options[:2]
            is_paired = name.startswith("Cast") or all(len(item) <= 4 for item in options)
            combinations = itertools.product(*options[: 1 + is_paired]) if options else ()
            wanted = [dtypes for dtypes in combinations if tries[dtypes] < _TRIES_OF_A_TYPE]
            if not wanted or (key not in keys and not self._is_like(self._cell(key), usual)):
                continue
            for dtypes in wanted:
                other = key.replace("float,float", ",".join(map(dtype_name, dtypes)))
                drawn = self._draw(other)
                tries[dtypes] += 1
                if drawn and self._is_like(drawn[1], usual):
                    tries[dtypes] = _TRIES_OF_A_TYPE
                    if drawn[1] not in known:
                        known.add(drawn[1])
                        self._kept[other] = drawn[1]

    @staticmethod
    def _is_like(cell: Cell | None, usual: Cell) -> bool:
        return cell is not None and cell._replace(dtypes=usual.dtypes) == usual

    def _cell(self, key: str) -> Cell | None:
        if key not in self._cells:
            self._cells[key] = (self._draw(key) or (None, None))[1]
        return self._cells[key]

    def _draw(self, key: str) -> tuple[Sample, Cell] | None:
        drawn = cell_for(key, self._operator)
        return None if drawn is None or drawn[1].form in self._settled else drawn

    def _traits(self, sample: Sample) -> set[object]:
        graph, opset = sample.model.graph, sample.model.opset_import[0].version
        node = next(node for node in graph.node if node.op_type == self._operator[1])
        schema = find_schema(*self._operator, opset)
        constants = {tensor.name for tensor in graph.initializer}
        is_kept = bool(cells_of(sample, self._operator, _WORKED_AROUND))
        return {
            *(("no workaround hides it", n) for n in range(8 * is_kept)),
            # Many times, so that every version of the operator comes before anything else.
            *(("version", schema.since_version if schema else 0, n) for n in range(4)),
            *((a.name, a.i, a.s, zlib.crc32(str(a.ints).encode()) % 3) for a in node.attribute),
            *(
                ("operand", index, name in constants)
                for index, name in enumerate(node.input)
                if name
            ),
            *(("rank", name, array.ndim) for name, array in sample.feeds.items()),
            ("results", len(node.output), len(graph.output)),
        }
