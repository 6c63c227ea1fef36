"""The search: each step proposes smaller cases, and keeps those that fail in the same way."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

from onnx_importer._check.reduce import control_flow, cuts, seeding, sizes
from onnx_importer._check.reduce.case import Case, key_of
from onnx_importer._check.reduce.judge import Failure, Judge
from onnx_importer._check.reduce.store import Store
from onnx_importer._check.reduce.values import Values
from onnx_importer._ir.proto.graphs import node_name
from onnx_importer._support.errors import OnnxImportError

_Edit = Callable[[Case], Case]
_SEEDS = 2
_STEPS = (0, 1, 2, 3, 5, 8, 13)
# Once one compile has shown the machine's speed, a hang need not be waited for as long.
_BASE_SECONDS = 15


class Reduction:
    """`best` and `failure` are valid at any time, so the search may be cut short."""

    def __init__(
        self, case: Case, failure: Failure, judge: Judge, store: Store, show: Callable[[str], None]
    ) -> None:
        self.best, self.failure = case, failure
        self._first = failure
        self._judge, self._store, self._show = judge, store, show
        self._tried: set[bytes] = set()
        self._values: tuple[Case, Values] | None = None

    def run(self) -> None:
        self._judge.base_seconds = _BASE_SECONDS
        self._try("pruned", Case.prune, always=True)
        self._judge.stop_where_it_fails(self.best, self.failure)
        self._cut_to_suspects()
        before = None
        while before is not self.best:
            before = self.best
            self._remove_nodes()
        self._shrink()
        self._seed()

    def _cut_to_suspects(self) -> None:
        """Keep only what lies round the node that the compiler blames, or those of a warning."""
        present = set(map(node_name, self.best.nodes()))
        suspects = [names for names in self.failure.suspects if present.intersection(names)]
        for steps, names, hides in product(_STEPS, suspects, (True, False)):
            far = cuts.far_from(self.best, names, steps)
            if self._try("cut", partial(self._cut, keys=far, hides=hides)):
                return

    def _cut(self, case: Case, keys: Sequence[str], hides: bool = True) -> Case:
        return cuts.cut(case, keys, self._known(), hides)

    def _remove_nodes(self) -> None:
        for hides in (True, False):
            self._remove("cut", _outer_keys, partial(self._cut, hides=hides))
        self._remove(
            "dropped outputs", lambda c: [v.name for v in c.graph.output], cuts.drop_outputs
        )
        for key, index in control_flow.bodies(self.best):
            if self._try("hoisted", partial(_hoist, key=key, index=index), always=True):
                return
        for name in control_flow.unused_results(self.best):
            if name in control_flow.unused_results(self.best):
                self._try("dropped a result", partial(control_flow.drop_result, name=name))
        self._remove(
            "bypassed",
            lambda case: list(cuts.bypassable(case, self._known())),
            lambda case, keys: cuts.bypass(case, keys, self._known()),
        )
        self._remove("cut inside", _inner_keys, self._cut)

    def _shrink(self) -> None:
        settled: set[int] = set()
        while left := [size for size in sizes.sizes_of(self.best) if size not in settled]:
            edits = (
                partial(sizes.shrink, how=how, store=self._store)
                for how in sizes.shrinks(self.best, left[-1])
            )
            if not any(self._try("shrank", edit) for edit in edits):
                settled.add(left[-1])

    def _seed(self) -> None:
        for attempt in range(_SEEDS):
            edit = partial(seeding.seed, attempt=attempt, store=self._store)
            self._remove("seeded", seeding.originals, edit, always=True)

    def _remove(
        self,
        step: str,
        items_of: Callable[[Case], list[str]],
        without: Callable[[Case, Sequence[str]], Case],
        always: bool = False,
    ) -> None:
        """Try to do without all the items, then each half, and so on down to each one."""
        size = len(items_of(self.best))
        while size:
            start = 0
            while chunk := (items := items_of(self.best))[start : start + size]:
                if not self._try(step, lambda case: without(case, chunk), always):
                    start += size
            size = 0 if size == 1 else min((size + 1) // 2, (len(items) + 1) // 2)

    def _try(self, step: str, edit: _Edit, always: bool = False) -> bool:
        """Keep the edit if the case still fails and, unless `always`, has become smaller."""
        try:
            case = edit(self.best.copy())
            is_smaller = always or _cost(case) < _cost(self.best)
            if not (case.graph.output and is_smaller):
                return False
            if (digest := _digest(case)) == _digest(self.best):
                self.best = case
                return True
            if digest in self._tried:
                return False
            self._tried.add(digest)
            failure = self._judge.failure(case, self._judge.expected(case))
        except OnnxImportError:  # the edit has made an invalid model
            return False
        if failure is None or not failure.is_like(self._first):
            return False
        self.best, self.failure = case, failure
        self._show(step)
        return True

    def _known(self) -> Values:
        if self._values is None or self._values[0] is not self.best:
            self._values = self.best, Values(self.best, self._judge, self._store)
        return self._values[1]


def _hoist(case: Case, key: str, index: int) -> Case:
    return control_flow.hoist(case, key, index).prune()


def _outer_keys(case: Case) -> list[str]:
    return [key_of(node) for node in reversed(case.graph.node)]


def _inner_keys(case: Case) -> list[str]:
    outer = set(map(key_of, case.graph.node))
    return [key for key in map(key_of, reversed(case.nodes())) if key not in outer]


def _cost(case: Case) -> tuple[int, ...]:
    nodes = case.nodes()
    real = sum(node.op_type != "Identity" for node in nodes)
    results = len(case.graph.output) + sum(len(node.output) for node in nodes)
    return real, results, case.data_bytes()


def _digest(case: Case) -> bytes:
    digest = hashlib.sha256(case.model.SerializeToString())
    for array in case.feeds.values():
        digest.update(repr(array.shape).encode() + array.tobytes())
    return digest.digest()
