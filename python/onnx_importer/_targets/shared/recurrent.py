"""RNN, GRU and LSTM."""

from __future__ import annotations

from onnx_importer._builder import Operation
from onnx_importer._ops import recurrent
from onnx_importer._targets.limit import Effect, Limit, operators

_LAYERS = operators("RNN GRU LSTM")


def _has_ignored_feature(n: Operation) -> bool:
    activations = {name.lower() for name in n.attr("activations", ())}
    return bool(n.has(4) or n.has(7) or n.attr("clip") or activations - {"relu", "tanh", "sigmoid"})


def _has_rejected_feature(n: Operation) -> bool:
    directions = ("forward", "bidirectional") if n.op_type == "LSTM" else ("forward",)
    return bool(
        n.attr("direction", "forward") not in directions
        or n.attr("input_forget", 0)
        or n.attr("hidden_size") is None
        or not n.x.is_static
    )


LIMITS = (
    Limit(
        id="recurrent-ignored-features",
        on=_LAYERS,
        effect=Effect.WRONG_NUMBERS,
        why="sequence lengths, peepholes, clip and most activations are ignored",
        when=_has_ignored_feature,
        fixes=[recurrent.as_loops],
    ),
    Limit(
        id="recurrent-forms",
        on=_LAYERS,
        effect=Effect.FAILS,
        why="only plain layers of static shape are lowered",
        when=_has_rejected_feature,
        fixes=[recurrent.as_loops],
    ),
)
