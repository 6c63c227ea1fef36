"""A Reshape that merges dynamic sizes while it also regroups static ones."""

from __future__ import annotations

from itertools import pairwise

from onnx_importer._legalize.rule import miscomputes
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value


def _layout(value: Value) -> list[int | None]:
    """Return the static sizes, with None for each run of dynamic ones."""
    sizes = [size if isinstance(size, int) else None for size in value.shape]
    return [size for before, size in pairwise([0, *sizes]) if (before, size) != (None, None)]


def _dynamic_count(value: Value) -> int:
    return sum(not isinstance(size, int) for size in value.shape)


def _merges_and_regroups(n: Site) -> bool:
    return _dynamic_count(n.y) == 1 and _dynamic_count(n.x) > 1 and _layout(n.x) != _layout(n.y)


@miscomputes("Reshape", "take merged dynamic sizes to be 1", _merges_and_regroups)
def _flatten_first(n: Site) -> Value:
    flat = n.x.apply("Flatten", axis=0)
    return flat.reshape([size if isinstance(size, int) else -1 for size in n.y.shape])
