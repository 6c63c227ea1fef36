"""Whole graphs, for the faults that lie between nodes."""

from __future__ import annotations

from pathlib import Path

from onnx import ModelProto

from devtools.search.graphs.excerpts import cut_excerpt
from devtools.search.graphs.growth import FEWEST_NODES, MOST_NODES, Growth
from devtools.search.graphs.moves import Moves
from onnx_importer._ir.tensors.arrays import Array

_MOST_MOVES = 150


def draw_graph(seed: str, source: Path | None) -> tuple[ModelProto, dict[str, Array]] | None:
    """Return a model and its inputs. It grows from nothing, or from an excerpt of the source."""
    g = Growth(seed)
    if source is not None and not cut_excerpt(g, source):
        return None
    moves = Moves(g)
    wanted = g.live_count() + g.between(0, 6) if source else g.between(FEWEST_NODES, MOST_NODES - 5)
    for _ in range(_MOST_MOVES):
        if g.live_count() >= max(wanted, FEWEST_NODES):
            break
        moves.make_one()
    return g.model() if FEWEST_NODES <= g.live_count() <= MOST_NODES else None
