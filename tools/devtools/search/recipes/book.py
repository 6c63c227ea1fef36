"""The table of recipes. A recipe builds one valid form of an operator, and returns its outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from devtools.search.draft import Draft, Name

Build = Callable[[Draft], list[Name]]


class Recipe(NamedTuple):
    domain: str
    name: str  # an operator, or in lower case a kind of program
    build: Build
    weight: float  # operators with many forms are drawn more often


RECIPES: list[Recipe] = []


def recipe(names: str, domain: str = "", weight: float = 1) -> Callable[[Build], Build]:
    def register(build: Build) -> Build:
        RECIPES.extend(Recipe(domain, name, build, weight) for name in names.split())
        return build

    return register
