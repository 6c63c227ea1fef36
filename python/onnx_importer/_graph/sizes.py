"""Sizes as expressions over symbols, and what can be told about them.

An expression is a polynomial with integer coefficients. Its factors are atoms: symbols, and the
functions that a polynomial cannot express. Equal expressions are one object, so they compare
and hash quickly. A question has the answer True, False or None, which means unknown.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import NoReturn, TypeAlias
from weakref import WeakValueDictionary

# A larger expression becomes one opaque atom, so that no model can make the algebra slow.
_MAX_WEIGHT = 48
_MAX_COEFFICIENT = 1 << 63

_serials = itertools.count()
_atoms: WeakValueDictionary[object, _Atom] = WeakValueDictionary()
_expressions: WeakValueDictionary[object, Expression] = WeakValueDictionary()


class _Atom:
    __slots__ = (
        "__weakref__", "follows_inputs", "high", "kind", "label", "low", "operands", "scopes",
        "serial", "varies", "weight",
    )  # fmt: skip

    def __init__(
        self, kind: str, operands: tuple[Size, ...], low: float, high: float, varies: bool
    ) -> None:
        self.kind, self.operands, self.low, self.high = kind, operands, low, high
        self.varies = varies
        self.label: str | None = None
        self.serial = next(_serials)
        inner = [operand for operand in operands if isinstance(operand, Expression)]
        self.follows_inputs: bool = varies or any(operand.follows_inputs for operand in inner)
        self.weight: int = 1 + sum(operand.weight for operand in inner)
        self.scopes: frozenset[object] = frozenset().union(*(operand.scopes for operand in inner))


_Monomial: TypeAlias = tuple[_Atom, ...]  # newest atom first; empty for the constant term


class Expression:
    """A number that is known only at run time."""

    __slots__ = (
        "__weakref__",
        "follows_inputs",
        "high",
        "low",
        "scopes",
        "terms",
        "varies",
        "weight",
    )

    def __init__(self, terms: Mapping[_Monomial, int]) -> None:
        atoms = [atom for monomial in terms for atom in monomial]
        self.terms = terms
        self.weight = sum(atom.weight for atom in atoms)
        # The subgraphs outside of which the expression means nothing.
        self.scopes: frozenset[object] = frozenset().union(*(atom.scopes for atom in atoms))
        # Whether any part of it is up to the model's inputs.
        self.follows_inputs = any(atom.follows_inputs for atom in atoms)
        # Whether it surely differs between runs. A - B, for one, may always be the same.
        self.varies = all(atom.varies for atom in atoms) and all(
            coefficient > 0 for monomial, coefficient in terms.items() if monomial
        )
        self.low: float = 0
        self.high: float = 0
        for monomial, coefficient in terms.items():
            low: float = coefficient
            high: float = coefficient
            for atom in monomial:
                corners = [a and b and a * b for a in (low, high) for b in (atom.low, atom.high)]
                low, high = _finite(min(corners), -math.inf), _finite(max(corners), math.inf)
            self.low += low
            self.high += high

    @property
    def label(self) -> str | None:
        """The file's name for the size, if it is one that the file names."""
        atom = _lone_atom(self)
        return None if atom is None else atom.label

    def __bool__(self) -> NoReturn:
        raise TypeError("a dynamic size has no truth value")

    def __add__(self, other: Size) -> Size:
        terms = dict(self.terms)
        for monomial, coefficient in _terms(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return _polynomial(terms)

    def __mul__(self, other: Size) -> Size:
        terms: dict[_Monomial, int] = {}
        for (left, a), (right, b) in itertools.product(self.terms.items(), _terms(other).items()):
            monomial = _monomial(left + right)
            terms[monomial] = terms.get(monomial, 0) + a * b
        return _polynomial(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)


Size: TypeAlias = int | Expression


def symbol(label: str | None = None, *, varies: bool = False, scope: object = None) -> Expression:
    """Return a new size, of which nothing is known but that it is not negative."""
    atom = _Atom("symbol", (), 0, math.inf, varies)
    atom.label = label
    if scope is not None:
        atom.scopes = frozenset([scope])
    return _of_atom(atom)


def may_involve(size: Size, labels: Set[str]) -> bool:
    """Tell whether it may depend on a size that has one of those names in the file."""
    return bool(labels) and any(
        atom.label in labels
        or atom.kind == "opaque"
        or any(may_involve(operand, labels) for operand in atom.operands)
        for monomial in _terms(size)
        for atom in monomial
    )


def bounds(size: Size) -> tuple[float, float]:
    return (size, size) if isinstance(size, int) else (size.low, size.high)


def at_least(size: Size, bound: Size) -> bool | None:
    low, high = bounds(size - bound)
    return True if low >= 0 else False if high < 0 else None


def equal(first: Size, second: Size) -> bool | None:
    difference = first - second
    if isinstance(difference, int):
        return difference == 0
    step = math.gcd(*(c for monomial, c in difference.terms.items() if monomial))
    misses_zero = difference.low > 0 or difference.high < 0 or difference.terms.get((), 0) % step
    return False if misses_zero else None


def is_multiple(size: Size, factor: int) -> bool | None:
    terms = _terms(size)
    if any(coefficient % factor for monomial, coefficient in terms.items() if monomial):
        return None
    return terms.get((), 0) % factor == 0


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def remainder(size: Size, divisor: Size) -> Size:
    """Return the remainder of a division that rounds down, by a divisor that is not negative."""
    if isinstance(size, int) and isinstance(divisor, int):
        return size % divisor
    if isinstance(divisor, int) and is_multiple(size, divisor) is not None:
        return _terms(size).get((), 0) % divisor
    if _exact_quotient(size, divisor) is not None:
        return 0
    return _function("mod", (size, divisor), 0, bounds(divisor)[1] - 1, varies=False)


def minimum(first: Size, second: Size) -> Size:
    if (is_first := _is_larger(first, second)) is not None:
        return second if is_first else first
    operands = _flattened("min", first, second)
    lows, highs = zip(*map(bounds, operands), strict=True)
    # min(N, 1) differs only for an empty input, which most models do not allow.
    varies = all(item > 1 if isinstance(item, int) else item.varies for item in operands)
    return _function("min", operands, min(lows), min(highs), varies)


def maximum(first: Size, second: Size) -> Size:
    if (is_first := _is_larger(first, second)) is not None:
        return first if is_first else second
    operands = _flattened("max", first, second)
    lows, highs = zip(*map(bounds, operands), strict=True)
    varies = any(_varies(item) and bounds(item)[1] == math.inf for item in operands)
    return _function("max", operands, max(lows), max(highs), varies)


def broadcast(first: Size, second: Size) -> Size:
    """Return the size of the result, given that the two can be broadcast together."""
    if first == second or second == 1:
        return first
    if first == 1 or isinstance(second, int):
        return second
    if isinstance(first, int):
        return first
    every = _flattened("broadcast", first, second)
    # table[:N] has min(N, 512) rows. Where that is not N, it is 1 or the broadcast fails.
    operands = [item for item in every if not any(_is_capped(item, other) for other in every)]
    if len(operands) == 1:
        return operands[0]
    high = max(bounds(item)[1] for item in operands)
    return _function("broadcast", frozenset(operands), 0, high, all(map(_varies, operands)))


def may_stretch(size: Size | None, result: Size | None) -> bool:
    """Tell whether a dynamic size may be 1 at run time while the one it broadcasts to is not."""
    if size is None or result is None:
        return not isinstance(size, int)
    if isinstance(size, int) or size == result or equal(size, 1) is False:
        return False
    return not (_is_capped(size, result) and size.high > 1)


def _is_larger(first: Size, second: Size) -> bool | None:
    return True if at_least(first, second) else False if at_least(second, first) else None


def _is_capped(size: Size, original: Size) -> bool:
    atom = _lone_atom(size)
    if atom is None or atom.kind != "min" or original not in atom.operands:
        return False
    return all(item == original or (isinstance(item, int) and item > 0) for item in atom.operands)


def _floor_divide(size: Size, divisor: Size) -> Size:
    """The divisor must not be negative. It is taken not to be 0, for which nothing is right."""
    if (exact := _exact_quotient(size, divisor)) is not None:
        return exact
    if isinstance(divisor, Expression):
        low, high = bounds(size)
        return _function("floordiv", (size, divisor), min(low, 0), max(high, 0), varies=False)
    # What the divisor divides moves out of the quotient.
    parts = {monomial: divmod(c, divisor) for monomial, c in _terms(size).items()}
    moved = {m: quotient for m, (quotient, left) in parts.items() if not (m and left)}
    rest = size - _polynomial(moved) * divisor
    if isinstance(rest, int):
        return _polynomial(moved) + rest // divisor
    constant = rest.terms.get((), 0)
    inner = _lone_atom(rest - constant)
    if inner is not None and inner.kind == "floordiv" and isinstance(inner.operands[1], int):
        numerator, first = inner.operands[0], inner.operands[1]
        if first * divisor < _MAX_COEFFICIENT:
            return _polynomial(moved) + (numerator + constant * first) // (first * divisor)
    low, high = (bound if math.isinf(bound) else bound // divisor for bound in bounds(rest))
    return _polynomial(moved) + _function("floordiv", (rest, divisor), low, high, rest.varies)


def _exact_quotient(size: Size, divisor: Size) -> Size | None:
    """Divide two polynomials the long way, and give up at the first remainder."""
    leading, factor = _leading_term(divisor)
    quotient: Size = 0
    for _ in range(_MAX_WEIGHT):
        if size == 0:
            return quotient
        monomial, coefficient = _leading_term(size)
        if coefficient % factor or Counter(leading) - Counter(monomial):
            return None
        left = _monomial((Counter(monomial) - Counter(leading)).elements())
        term = _polynomial({left: coefficient // factor})
        quotient, size = quotient + term, size - term * divisor
    return None


def _leading_term(size: Size) -> tuple[_Monomial, int]:
    terms = _terms(size).items()
    return max(terms, key=lambda term: (len(term[0]), [atom.serial for atom in term[0]]))


def _terms(size: Size) -> Mapping[_Monomial, int]:
    return {(): size} if isinstance(size, int) else size.terms


def _monomial(atoms: Iterable[_Atom]) -> _Monomial:
    return tuple(sorted(atoms, key=lambda atom: -atom.serial))


def _varies(size: Size) -> bool:
    return isinstance(size, Expression) and size.varies


def _finite(bound: float, otherwise: float) -> float:
    return bound if abs(bound) <= _MAX_COEFFICIENT else otherwise


def _lone_atom(size: Size) -> _Atom | None:
    if isinstance(size, int) or len(size.terms) != 1:
        return None
    ((monomial, coefficient),) = size.terms.items()
    return monomial[0] if coefficient == 1 and len(monomial) == 1 else None


def _flattened(kind: str, *sizes: Size) -> frozenset[Size]:
    atoms = [(size, _lone_atom(size)) for size in sizes]
    return frozenset().union(
        *(atom.operands if atom is not None and atom.kind == kind else [s] for s, atom in atoms)
    )


def _polynomial(terms: Mapping[_Monomial, int]) -> Size:
    terms = {monomial: coefficient for monomial, coefficient in terms.items() if coefficient}
    if not any(terms):
        return terms.get((), 0)
    key = frozenset(terms.items())
    found = _expressions.get(key)
    if found is None:
        found = _expressions.setdefault(key, Expression(terms))
    if found.weight <= _MAX_WEIGHT and max(map(abs, terms.values())) <= _MAX_COEFFICIENT:
        return found
    return _function("opaque", (found,), found.low, found.high, found.varies)


def _function(
    kind: str, operands: tuple[Size, ...] | frozenset[Size], low: float, high: float, varies: bool
) -> Size:
    if low == high:
        return int(low)
    atom = _atoms.get((kind, operands))
    if atom is None:
        atom = _Atom(kind, tuple(operands), low, high, varies)
        if kind == "opaque" or atom.weight > _MAX_WEIGHT:
            atom.kind, atom.weight = "opaque", 1
        atom = _atoms.setdefault((kind, operands), atom)
    return _of_atom(atom)


def _of_atom(atom: _Atom) -> Expression:
    terms: dict[_Monomial, int] = {(atom,): 1}
    return _expressions.setdefault(frozenset(terms.items()), Expression(terms))
