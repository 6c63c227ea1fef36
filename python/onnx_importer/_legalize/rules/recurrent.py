"""RNN, GRU and LSTM as Loops, for the forms that their lowerings reject or get wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from onnx import TensorProto as T

from onnx_importer._legalize.loop_parts import counted_loop
from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value

Activation = Callable[[Value], Value]

_OPERATORS = "RNN GRU LSTM"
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


def _has_ignored_feature(n: Site) -> bool:
    activations = {name.lower() for name in n.attr("activations", ())}
    has_odd_activation = bool(activations - {"relu", "tanh", "sigmoid"})
    return bool(n.input(4) or n.input(7) or n.attr("clip") or has_odd_activation)


def _has_rejected_feature(n: Site) -> bool:
    directions = ("forward", "bidirectional") if n.op_type == "LSTM" else ("forward",)
    return bool(
        n.attr("direction", "forward") not in directions
        or n.attr("input_forget", 0)
        or n.attr("hidden_size") is None
        or (n.op_type != "LSTM" and not n.x.is_static)
    )


def _as_loops(n: Site) -> list[Value]:
    is_batch_first = n.attr("layout", 0)
    x = n.x.transpose([1, 0, 2]) if is_batch_first else n.x
    direction, activations = n.attr("direction", "forward"), _activations(n)
    reversals = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    runs = []
    for index, is_reversed in enumerate(reversals):
        functions = [next(activations) for _ in _DEFAULT_ACTIVATIONS[n.op_type]]
        runs.append(_Direction(n, index, functions).run(x, is_reversed))
    outputs, *finals = zip(*runs, strict=True)
    y = n.concat([output.unsqueeze(1) for output in outputs], 1)
    states = [n.concat([state.unsqueeze(0) for state in final], 0) for final in finals]
    if is_batch_first:
        return [y.transpose([2, 0, 1, 3]), *(state.transpose([1, 0, 2]) for state in states)]
    return [y, *states]


_ignored = miscomputes(
    _OPERATORS,
    "ignore sequence lengths, peepholes, clip and most activations",
    _has_ignored_feature,
)(_as_loops)
_rejected = rejects(
    _OPERATORS, "take only plain recurrent layers of static shape", _has_rejected_feature
)(_as_loops)


def _activations(n: Site) -> Iterator[Activation]:
    names = (n.attr("activations") or _DEFAULT_ACTIVATIONS[n.op_type]) * 2
    alphas, betas = iter(n.attr("activation_alpha", ())), iter(n.attr("activation_beta", ()))

    def make(name: str) -> Activation:
        if name in ("affine", "scaledtanh"):
            a, b = next(alphas, 1.0), next(betas, float(name != "affine"))
            return lambda x: x * a + b if name == "affine" else (x * b).apply("Tanh") * a
        if name not in _ACTIVATIONS:
            raise CannotRewriteError
        op_type, count = _ACTIVATIONS[name]
        alpha = next(alphas, None) if count > 0 else None
        beta = next(betas, None) if count > 1 else None
        return lambda x: x.apply(op_type, alpha=alpha, beta=beta)

    return (make(name.lower()) for name in names)


class _Direction:
    """One direction of a layer."""

    def __init__(self, n: Site, index: int, activations: list[Activation]) -> None:
        self._n, self._activations = n, activations
        _, weights, recurrence, bias, self._lengths, *initial, peepholes = n.operands(8)
        self._hidden = recurrence.size(2)
        self._weights = weights.take(index, 0).transpose([1, 0])
        self._recurrence = recurrence.take(index, 0).transpose([1, 0])
        width = recurrence.size(1)
        biases = bias.take(index, 0) if bias else n.full([2 * width], 0, n.x.dtype)
        self._input_bias, self._state_bias = biases.slice(0, 0, width), biases.slice(0, width)
        self._peepholes = self._gates(peepholes.take(index, 0)) if peepholes else None
        axis = n.attr("layout", 0)
        self._initial = [s and s.take(index, axis) for s in initial[: 1 + (n.op_type == "LSTM")]]

    def run(self, x: Value, is_reversed: bool) -> list[Value]:
        """Return all the hidden states, then the last value of each state."""
        n, steps, batch = self._n, x.extent(0), x.extent(1)
        projected = x @ self._weights + self._input_bias
        zeros = n.full([batch, self._hidden], 0, x.dtype)
        initial = [state or zeros for state in self._initial]
        lengths = self._lengths and self._lengths.cast(T.INT64).unsqueeze(1)

        def step(index: Value, state: list[Value]) -> list[Value]:
            time = steps - 1 - index if is_reversed else index
            new = self._cell(projected.take(time, 0), *state)
            if not lengths:
                return [*new, new[0].apply("Identity")]
            is_live = lengths > time
            kept = [is_live.where(after, before) for after, before in zip(new, state, strict=True)]
            return [*kept, is_live.where(new[0], 0)]

        *finals, outputs = counted_loop(n, steps, initial, [zeros.type] * len(initial), step)
        if lengths:
            finals = [(lengths > 0).where(state, 0) for state in finals]
        return [outputs.flip(0) if is_reversed else outputs, *finals]

    def _gates(self, packed: Value) -> list[Value]:
        starts = range(0, packed.size(-1), self._hidden)
        return [packed.slice(-1, start, start + self._hidden) for start in starts]

    def _activate(self, position: int, value: Value) -> Value:
        limit = self._n.attr("clip")
        return self._activations[position](value.clamp(-limit, limit) if limit else value)

    def _cell(self, given: Value, hidden: Value, cell: Value | None = None) -> list[Value]:
        recurred = hidden @ self._recurrence + self._state_bias
        if cell is not None:
            return self._lstm_cell(self._gates(given + recurred), cell)
        if self._n.op_type == "RNN":
            return [self._activate(0, given + recurred)]
        (x_z, x_r, x_h), (h_z, h_r, h_h) = self._gates(given), self._gates(recurred)
        update, reset = self._activate(0, x_z + h_z), self._activate(0, x_r + h_r)
        if self._n.attr("linear_before_reset", 0):
            remembered = reset * h_h
        else:
            matrix, bias = self._gates(self._recurrence)[2], self._gates(self._state_bias)[2]
            remembered = (reset * hidden) @ matrix + bias
        return [(1 - update) * self._activate(1, x_h + remembered) + update * hidden]

    def _lstm_cell(self, gates: list[Value], cell: Value) -> list[Value]:
        def gate(position: int, seen: Value) -> Value:
            peep = self._peepholes
            return self._activate(
                0, gates[position] + peep[position] * seen if peep else gates[position]
            )

        admit = gate(0, cell)
        keep = 1 - admit if self._n.attr("input_forget", 0) else gate(2, cell)
        cell = keep * cell + admit * self._activate(1, gates[3])
        return [gate(1, cell) * self._activations[2](cell), cell]
