"""Einsum's equations."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """Return a label for each axis of each operand, and of the result, or raise ValueError.

    The axes of an ellipsis are labelled by their distance from its end, as they broadcast.
    """
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    pattern = r"[A-Za-z]*(\.\.\.)?[A-Za-z]*"
    if len(terms) != len(ranks) or not all(re.fullmatch(pattern, t) for t in (*terms, right)):
        raise ValueError("its equation does not fit its operands")
    widths = [rank - len(t.replace(".", "")) for t, rank in zip(terms, ranks, strict=True)]
    inputs = list(map(_labels, terms, widths))
    if not arrow:
        counts = Counter(letter for letter in left if letter.isalpha())
        right = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    output = _labels(right, max(widths))
    is_known = set(output) <= set().union(*inputs) and len(set(output)) == len(output)
    if list(map(len, inputs)) != list(ranks) or not is_known:
        raise ValueError("its equation does not fit its operands")
    return inputs, output


def _labels(term: str, width: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    return [*before, *map(str, range(width if ellipsis else 0, 0, -1)), *after]
