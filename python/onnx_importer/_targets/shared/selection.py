"""Operators that pick elements by their values."""

from __future__ import annotations

from onnx_importer._ops import reduction, selection
from onnx_importer._targets.limit import Effect, Limit, operators

LIMITS = (
    Limit(
        id="arg-dynamic",
        on=operators("ArgMax ArgMin"),
        effect=Effect.WRONG_NUMBERS,
        why="with dynamic sizes, the last index is miscounted and the stack overflows",
        when=lambda n: not n.x.is_static,
        fixes=[reduction.by_two_reductions],
    ),
    Limit(
        id="top-k-unused-result",
        on=operators("TopK"),
        effect=Effect.FAILS,
        why="an unused result is put on the stack",
        when=lambda n: sum(bool(result.users) for result in n.results) == 1,
        fixes=[selection.using_both_results],
        is_corrected_around=True,
    ),
    Limit(
        id="top-k-of-cast",
        on=operators("TopK"),
        effect=Effect.FAILS,
        why="an operand that is widened is put on the stack",
        when=lambda n: not n.x.is_static and n.x.made_by("Cast", "CastLike") is not None,
        fixes=[selection.of_a_copy],
    ),
    Limit(
        id="multinomial-logits",
        on=operators("Multinomial"),
        effect=Effect.WRONG_NUMBERS,
        why="the logits are taken for probabilities",
        fixes=[reduction.by_gumbel_noise],
    ),
    Limit(
        id="suppression-forms",
        on=operators("NonMaxSuppression"),
        effect=Effect.FAILS,
        why="there can be only one image and one class, with no score below the threshold",
        fixes=[selection.suppress_greedily],
    ),
)
