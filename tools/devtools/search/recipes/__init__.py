"""A recipe for each operator that the importer claims, and for some short programs."""

from devtools.search.recipes import (  # noqa: F401 (each registers its recipes)
    attention,
    elementwise,
    indexing,
    language,
    layout,
    microsoft,
    ml,
    products,
    programs,
    reductions,
    sampling,
    windows,
)
from devtools.search.recipes.book import RECIPES, Recipe

__all__ = ["NOT_DRAWN", "RECIPES", "Recipe"]

# The claimed operators without a recipe of their own, and why.
NOT_DRAWN = {
    "Constant SequenceMap ConcatFromSequence": "the programs have them",
    "Scatter MemcpyFromHost MemcpyToHost": "they are another operator under an old name",
}
