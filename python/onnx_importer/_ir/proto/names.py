"""Names that are not yet taken."""

from __future__ import annotations

from collections.abc import Iterable


class UniqueNames:
    """Hands out each name once, adding a number where it must."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    def reserve(self, names: Iterable[str]) -> None:
        self._taken.update(names)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            suffix = self._last_suffix[wanted] = self._last_suffix.get(wanted, 0) + 1
            name = f"{wanted}_{suffix}"
        self._taken.add(name)
        return name
