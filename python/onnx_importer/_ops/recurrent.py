"""RNN, GRU and LSTM, as a Loop over time for each direction."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from onnx import TensorProto as T

from onnx_importer._ops.formulas.packed_product import is_large_matrix
from onnx_importer._ops.loop.history import run_with_history, stacked
from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._rewrite import Builder, InvalidNodeError, NodeView, Tensor, op
from onnx_importer._rewrite.binding import unsupported
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition

Activation = Callable[[Tensor], Tensor]

_UNROLLED_STEPS = 4
_GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}
_DEFAULT_ACTIVATIONS = {
    "RNN": ["Tanh"],
    "GRU": ["Sigmoid", "Tanh"],
    "LSTM": ["Sigmoid", "Tanh", "Tanh"],
}
# Each activation's operator, and how many of alpha and beta it takes.
_ACTIVATIONS = {
    name.lower(): (name, count)
    for count, names in enumerate(
        ("Relu Tanh Sigmoid Softsign Softplus", "LeakyRelu ThresholdedRelu Elu", "HardSigmoid")
    )
    for name in names.split()
}


class Settings(NamedTuple):
    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float = 0.0
    input_forget: int = 0
    linear_before_reset: int = 0


# R's shape says the same as hidden_size.
@decomposition(op.RNN, op.GRU, op.LSTM, neutral={"hidden_size": ANY})
def recurrent_as_loops(
    b: Builder,
    x: Tensor,  # [time, batch, features]
    w: Tensor,  # [directions, gates * hidden, features]
    r: Tensor,  # [directions, gates * hidden, hidden]
    bias: Tensor | None,  # [directions, 2 * gates * hidden]
    sequence_lens: Tensor | None,  # [batch]
    initial_h: Tensor | None,  # [directions, batch, hidden]
    initial_c: Tensor | None,
    peepholes: Tensor | None,  # [directions, 3 * hidden]
    *,
    settings: Settings,
    direction: str,
    layout: int = 0,  # 1 puts the batch first, in x and in the states
) -> Results:
    if not 0 < r.size(1) == _GATE_COUNTS[b.node.op_type] * r.size(2):
        raise InvalidNodeError("the shape of R does not fit its gates")

    def products(index: int) -> Products:
        given, recurred = (matrix.take(index, 0).transpose([1, 0]) for matrix in (w, r))
        return Products(lambda x: x @ given, lambda h: h @ recurred, r.size(2), recurred)

    def swapped(item: Tensor) -> Tensor:
        return item.transpose([1, 0, 2]) if layout else item

    given = (initial_h, initial_c) if b.node.op_type == "LSTM" else (initial_h,)
    initial = [None if state is None else swapped(state) for state in given]
    network = Network(b, b.node.op_type, settings, products, bias, peepholes)
    y, *states = network.run(swapped(x), sequence_lens, initial, direction)
    return [y.transpose([2, 0, 1, 3]) if layout else y, *map(swapped, states)]


class Products(NamedTuple):
    """How one direction multiplies its input, and its hidden state."""

    given: Callable[[Tensor], Tensor]
    recurred: Callable[[Tensor], Tensor]
    hidden: int
    recurrence: Tensor | None = None  # the second matrix, of which a GRU may need a part
    quantizes: bool = False  # the hidden state


class Network(NamedTuple):
    """One or two directions."""

    b: Builder
    kind: str
    settings: Settings
    products: Callable[[int], Products]
    bias: Tensor | None
    peepholes: Tensor | None

    def run(
        self, x: Tensor, lengths: Tensor | None, initial: list[Tensor | None], direction: str
    ) -> list[Tensor]:
        """A large layer has a branch for a batch of one, whose products then have static sizes."""
        b, batch = self.b, x.extent(1)
        general = partial(self._run_directions, x, lengths, initial, direction)
        if isinstance(batch, int) or b.node.is_nested:
            return general()
        if not is_large_matrix(b, math.prod(b.node.operand(2).sizes[1:])):
            return general()

        def single(item: Tensor) -> Tensor:
            return item.reshape([item.extent(0), 1, item.extent(2)])

        def with_one_row() -> list[Tensor]:
            states = [None if state is None else single(state) for state in initial]
            length = None if lengths is None else lengths.reshape([1])
            return self._run_directions(single(x), length, states, direction)

        one, many = b.subgraph([], with_one_row), b.subgraph([], general)
        return b.ops(len(one.outputs), "If", batch.equals(1), then_branch=one, else_branch=many)

    def _run_directions(
        self, x: Tensor, lengths: Tensor | None, initial: list[Tensor | None], direction: str
    ) -> list[Tensor]:
        b, activations = self.b, _activations(self.b.node, self.kind, self.settings)
        reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
        if isinstance(count := b.node.operand(1).shape[0], int) and count != len(reversals):
            raise InvalidNodeError("the shape of W does not fit its direction")
        runs = []
        for index, is_reversed in enumerate(reversals):
            functions = [next(activations) for _ in _DEFAULT_ACTIVATIONS[self.kind]]
            first = [None if state is None else state.take(index, 0) for state in initial]
            runs.append(_Layer(self, index, functions).run(x, first, lengths, is_reversed))
        outputs, *finals = zip(*runs, strict=True)
        y = b.concat([output.unsqueeze(1) for output in outputs], 1)
        # To write a state into a Concat's buffer, IREE may move a Loop ahead of what it reads.
        return [y, *(stacked(b, final) for final in finals)]


def _activations(node: NodeView, kind: str, settings: Settings) -> Iterator[Activation]:
    defaults = _DEFAULT_ACTIVATIONS[kind]
    names = [*(settings.activations or defaults)] * 2
    if len(names) < 2 * len(defaults):
        raise InvalidNodeError("it has too few activations")
    alphas, betas = iter(settings.activation_alpha), iter(settings.activation_beta)

    def make(name: str) -> Activation:
        if name in ("affine", "scaledtanh"):
            a, b = next(alphas, 1.0), next(betas, float(name != "affine"))
            return lambda x: x * a + b if name == "affine" else (x * b).apply("Tanh") * a
        if name not in _ACTIVATIONS:
            raise unsupported(node, f"the activation {name}")
        op_type, count = _ACTIVATIONS[name]
        alpha = next(alphas, None) if count > 0 else None
        beta = next(betas, None) if count > 1 else None
        return lambda x: x.apply(op_type, alpha=alpha, beta=beta)

    return (make(name.lower()) for name in names)


class _Layer:
    """One direction, with its own weights."""

    def __init__(self, network: Network, index: int, activations: list[Activation]) -> None:
        self._b, self._kind, self._settings, products, bias, peepholes = network
        self._products, self._activations = products(index), activations
        self._hidden = self._products.hidden
        width = _GATE_COUNTS[self._kind] * self._hidden
        zeros = self._b.full([2 * width], 0, self._b.node.x.dtype)
        both = zeros if bias is None else bias.take(index, 0)
        self._input_bias, self._state_bias = both.slice(0, 0, width), both.slice(0, width)
        self._peepholes = None if peepholes is None else self._gates(peepholes.take(index, 0))

    def run(
        self, x: Tensor, initial: list[Tensor | None], lengths: Tensor | None, is_reversed: bool
    ) -> list[Tensor]:
        """Return all the hidden states, then the last value of each state."""
        b, steps, batch = self._b, x.extent(0), x.extent(1)
        projected = self._products.given(x) + self._input_bias
        zeros = b.full([batch, self._hidden], 0, x.dtype)
        ends = None if lengths is None else lengths.cast(T.INT64).unsqueeze(1)

        def step(time: Tensor, state: list[Tensor]) -> list[Tensor]:
            new = self._cell(projected.take(time, 0), *state)
            if ends is None:
                return [*new, new[0]]
            is_live = ends > time
            kept = [is_live.where(after, before) for after, before in zip(new, state, strict=True)]
            return [*kept, is_live.where(new[0], 0)]

        first = [zeros if state is None else state for state in initial]
        # A Loop of static tensors runs in chunks, where the target has that optimization.
        is_static = isinstance(batch, int) and (isinstance(steps, int) or b.device is not None)
        # With a history, IREE misplaces the scalars of a step that quantizes its state.
        if is_static or self._products.quantizes:
            *finals, outputs = counted_loop(
                b,
                steps,
                first,
                [zeros.type] * len(first),
                lambda index, state: step(steps - 1 - index if is_reversed else index, state),
            )
            outputs = outputs.flip(0) if is_reversed else outputs
        else:
            unrolled = 1 if b.device is None else _UNROLLED_STEPS
            *finals, outputs = run_with_history(b, steps, first, step, is_reversed, unrolled)
        if ends is not None:
            finals = [(ends > 0).where(state, 0) for state in finals]
        return [outputs, *finals]

    def _gates(self, packed: Tensor) -> list[Tensor]:
        starts = range(0, packed.size(-1), self._hidden)
        return [packed.slice(-1, start, start + self._hidden) for start in starts]

    def _activate(self, position: int, value: Tensor) -> Tensor:
        limit = self._settings.clip
        return self._activations[position](value.clamp(-limit, limit) if limit else value)

    def _cell(self, given: Tensor, hidden: Tensor, cell: Tensor | None = None) -> list[Tensor]:
        recurred = self._products.recurred(hidden) + self._state_bias
        if cell is not None:
            return self._lstm_cell(self._gates(given + recurred), cell)
        if self._kind == "RNN":
            return [self._activate(0, given + recurred)]
        (x_z, x_r, x_h), (h_z, h_r, h_h) = self._gates(given), self._gates(recurred)
        update, reset = self._activate(0, x_z + h_z), self._activate(0, x_r + h_r)
        if self._settings.linear_before_reset:
            remembered = reset * h_h
        else:
            assert self._products.recurrence is not None
            matrix, bias = (
                self._gates(t)[2] for t in (self._products.recurrence, self._state_bias)
            )
            remembered = (reset * hidden) @ matrix + bias
        return [(1 - update) * self._activate(1, x_h + remembered) + update * hidden]

    def _lstm_cell(self, gates: list[Tensor], cell: Tensor) -> list[Tensor]:
        def gate(position: int, seen: Tensor) -> Tensor:
            peep = None if self._peepholes is None else self._peepholes[position] * seen
            return self._activate(0, gates[position].plus(peep))

        admit = gate(0, cell)
        keep = 1 - admit if self._settings.input_forget else gate(2, cell)
        cell = keep * cell + admit * self._activate(1, gates[3])
        return [gate(1, cell) * self._activations[2](cell), cell]


def _has_ignored_feature(n: NodeView) -> bool:
    activations = set(n.attr("activations", ()))
    return bool(n.has(4) or n.has(7) or n.attr("clip") or activations - {"Relu", "Tanh", "Sigmoid"})


def _has_rejected_feature(n: NodeView) -> bool:
    directions = ("forward", "bidirectional") if n.op_type == "LSTM" else ("forward",)
    return bool(
        n.attr("direction", "forward") not in directions
        or n.attr("input_forget", 0)
        or n.attr("hidden_size") is None
        or not n.x.is_static
    )


_PARTS = {
    "recurrent-ignored-features": _has_ignored_feature,
    "recurrent-forms": _has_rejected_feature,
}
_ANY_CELL: dict[str, Any] = dict.fromkeys((*Settings._fields, "direction", "hidden_size"), ANY)


FORMS = [form(op.RNN, op.GRU, op.LSTM, apart=_PARTS, **_ANY_CELL)]
recurrent_in_blocks = recurrent_as_loops.tuned(
    "recurrent-in-blocks",
    lambda n: not n.x.is_static,
    "each step of a Loop copies the results of all the others",
)
RULES = [recurrent_in_blocks, recurrent_as_loops]
