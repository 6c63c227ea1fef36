"""Sizes as expressions over symbols, and what can be told about them.

An expression is a polynomial with integer coefficients. Its factors are atoms: symbols, and the
functions that a polynomial cannot express. Equal expressions are one object, so they compare
and hash quickly. A question has the answer True, False or None, which means unknown.

Each dynamic axis of an input has a symbol of its own. ONNX Runtime lets two sizes of one name
differ, so they are only namesakes, which are equal once the module has checked that.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple, NoReturn, TypeAlias
from weakref import WeakValueDictionary

# A larger expression becomes one opaque atom, so that no model can make the algebra slow.
_MAX_WEIGHT = 48
_MAX_COEFFICIENT = 1 << 63

_serials = itertools.count()
_atoms: WeakValueDictionary[object, _Atom] = WeakValueDictionary()
_expressions: WeakValueDictionary[object, Expression] = WeakValueDictionary()


class Origin(NamedTuple):
    """The axis of a model's input that a symbol stands for."""

    input: str
    axis: int


class _Atom:
    __slots__ = (
        "__weakref__", "has_namesake", "high", "kind", "label", "low", "namesake", "operands",
        "origin", "scopes", "serial", "varies", "weight",
    )  # fmt: skip

    def __init__(
        self, kind: str, operands: tuple[Size, ...], low: float, high: float, varies: bool
    ) -> None:
        self.kind, self.operands, self.low, self.high = kind, operands, low, high
        self.varies = varies
        self.label: str | None = None
        self.origin: Origin | None = None
        self.namesake: Expression | None = None  # the first symbol with its label
        self.serial = next(_serials)
        inner = [operand for operand in operands if isinstance(operand, Expression)]
        self.has_namesake: bool = any(operand.has_namesake for operand in inner)
        self.weight: int = 1 + sum(operand.weight for operand in inner)
        self.scopes: frozenset[object] = frozenset().union(*(operand.scopes for operand in inner))


_Monomial: TypeAlias = tuple[_Atom, ...]  # newest atom first; empty for the constant term


class Expression:
    """A number that is known only at run time."""

    __slots__ = (
        "__weakref__",
        "by_name",
        "has_namesake",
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
        self.has_namesake = any(atom.has_namesake for atom in atoms)
        self.by_name: Size | None = None  # once it has been asked for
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

    @property
    def origin(self) -> Origin | None:
        atom = _lone_atom(self)
        return None if atom is None else atom.origin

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


def input_symbol(label: str, origin: Origin, namesake: Expression | None) -> Expression:
    """Return a new size for an axis of an input. `namesake` is an earlier one with its label."""
    atom = _Atom("symbol", (), 0, math.inf, varies=True)
    atom.label, atom.origin, atom.namesake = label, origin, namesake
    atom.has_namesake = namesake is not None
    return _of_atom(atom)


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
        return constant_term(size) % divisor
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


def unless_zero(size: Size, other: Size) -> Size:
    """Return the first size, or the second if that is 0."""
    if (is_zero := equal(size, 0)) is not None:
        return other if is_zero else size
    high = max(bounds(size)[1], bounds(other)[1])
    return _function("unless_zero", (size, other), min(bounds(other)[0], 1), high, varies=False)


def vanishes_with(size: Size, other: Expression) -> bool:
    """Tell whether the first size is sure to be 0 whenever the other is."""
    if size == 0 or size == other:
        return True
    if len(other.terms) > 1:
        return _exact_quotient(size, other) is not None
    (factors,) = other.terms
    return all(set(factors) <= set(monomial) for monomial in _terms(size))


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


def common_by_name(column: Sequence[Size]) -> Expression | None:
    """Return the size that these broadcast to, if only their names say that none is stretched."""
    dynamic = [size for size in column if isinstance(size, Expression)]
    if not any(size.has_namesake for size in dynamic):
        return None
    if len(dynamic) + column.count(1) < len(column) or not _any_may_stretch(dynamic):
        return None
    named = list(map(by_name, dynamic))
    common = reduce(broadcast, named)
    return None if common not in named or _any_may_stretch(named) else dynamic[named.index(common)]


def _any_may_stretch(column: Sequence[Size]) -> bool:
    result = reduce(broadcast, column)
    return any(may_stretch(size, result) for size in column)


def by_name(size: Size) -> Size:
    """Return what the size would be if all sizes of one name were equal."""
    if isinstance(size, int) or not size.has_namesake:
        return size
    if size.by_name is None:
        terms = size.terms.items()
        size.by_name = sum(product([c, *map(_atom_by_name, monomial)]) for monomial, c in terms)
    return size.by_name


def _atom_by_name(atom: _Atom) -> Size:
    if atom.namesake is not None:
        return atom.namesake
    if not atom.has_namesake or atom.kind not in _FUNCTIONS:
        return _of_atom(atom)
    operands = list(map(by_name, atom.operands))
    is_division = atom.kind in ("floordiv", "mod")
    if is_division and not (operands[1] != 0 and at_least(operands[1], 0)):
        return _of_atom(atom)
    return reduce(_FUNCTIONS[atom.kind], operands)


def differing_namesakes(
    first: Size | None, second: Size | None
) -> tuple[Expression, Expression] | None:
    """Return two symbols of one name that are equal just if these two sizes are."""
    difference = 0 if first is None or second is None else first - second
    if len(symbols := symbols_in(difference)) != 2 or by_name(difference) != 0:
        return None
    is_linear = all(
        len(monomial) == 1 and monomial[0].kind == "symbol" for monomial in _terms(difference)
    )
    return (symbols[0], symbols[1]) if is_linear else None


def symbols_in(size: Size) -> list[Expression]:
    """Return the symbols that a size depends on, oldest first."""
    found: set[_Atom] = set()
    pending = [size]
    while pending:
        atoms = {atom for monomial in _terms(pending.pop()) for atom in monomial} - found
        found |= atoms
        pending += (operand for atom in atoms for operand in atom.operands)
    symbols = (atom for atom in found if atom.kind == "symbol")
    return list(map(_of_atom, sorted(symbols, key=lambda atom: atom.serial)))


def constant_term(size: Size) -> int:
    return _terms(size).get((), 0)


def _is_larger(first: Size, second: Size) -> bool | None:
    return True if at_least(first, second) else False if at_least(second, first) else None


def _is_capped(size: Size, original: Size) -> bool:
    atom = _lone_atom(size)
    if atom is None or atom.kind != "min" or original not in atom.operands:
        return False
    return all(item == original or (isinstance(item, int) and item > 0) for item in atom.operands)


def _floor_divide(size: Size, divisor: Size) -> Size:
    """The divisor must be positive: a model that divides by 0 has no result."""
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


_FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "broadcast": broadcast,
    "floordiv": _floor_divide,
    "max": maximum,
    "min": minimum,
    "mod": remainder,
    "unless_zero": unless_zero,
}
