"""Makes tensors smaller. Sizes that are equal are taken to be related, and shrink together."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnx_importer._check.reduce.case import Case
from onnx_importer._check.reduce.store import Store
from onnx_importer._ir.proto.graphs import walk_graphs
from onnx_importer._ir.tensors.arrays import Array

LONGEST_SHAPE = 8


class Shrink(NamedTuple):
    old: int
    new: int
    keeps_end: bool = False  # else the start
    edits_shapes: bool = False  # the size also stands in shape operands and attributes
    only: tuple[str, int] | None = None  # one axis of one tensor


def shrinks(case: Case, old: int) -> Iterator[Shrink]:
    """Yield the ways to shrink a size, boldest first."""
    smaller = sorted({new for new in (1, 2, old // 16, (old + 1) // 2) if 0 < new < old})
    places = [(n, axis) for n, shape in _shapes(case) for axis, d in enumerate(shape) if d == old]
    for new in smaller:
        yield Shrink(old, new, edits_shapes=True)
        yield Shrink(old, new)
    yield Shrink(old, smaller[-1], keeps_end=True, edits_shapes=True)
    if 1 < len(places) <= LONGEST_SHAPE:
        yield from (Shrink(old, new, only=place) for place in places for new in smaller[:1])


def sizes_of(case: Case) -> list[int]:
    return sorted({size for _, shape in _shapes(case) for size in shape if size > 1})


def shrink(case: Case, how: Shrink, store: Store) -> Case:
    for value in case.graph.input:
        array = case.feeds[value.name] = _crop(value.name, case.feeds[value.name], how).copy()
        for dim, size in zip(value.type.tensor_type.shape.dim, array.shape, strict=True):
            if dim.dim_value > 0:
                dim.dim_value = size
    for tensor in case.weights():
        if not is_shape(tensor) and how.old in tensor.dims:
            tensor.CopyFrom(store.tensor(tensor.name, _crop(tensor.name, store.array(tensor), how)))
        elif is_shape(tensor) and how.edits_shapes:
            array = store.array(tensor)
            tensor.CopyFrom(store.tensor(tensor.name, np.where(array == how.old, how.new, array)))
    _fit_indices(case, how)
    for graph in walk_graphs(case.graph):
        del graph.value_info[:]
        for value in (*graph.output, *(graph.input if graph is not case.graph else ())):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_value == how.old:
                    dim.Clear()
    for node in case.nodes() if how.edits_shapes else ():
        for attribute in node.attribute:
            if attribute.name in ("group", "hidden_size", "K", "N") and attribute.i == how.old:
                attribute.i = how.new
            elif attribute.name in ("kernel_shape", "split"):
                attribute.ints[:] = [how.new if n == how.old else n for n in attribute.ints]
    return case


def is_shape(tensor: TensorProto) -> bool:
    """Tell whether it looks like a shape, some axes or some other setting, and not like data."""
    is_short = len(tensor.dims) <= 1 and sum(tensor.dims) <= LONGEST_SHAPE
    return is_short and tensor.data_type == TensorProto.INT64


def _shapes(case: Case) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield from ((name, array.shape) for name, array in case.feeds.items())
    yield from ((t.name, tuple(t.dims)) for t in case.weights() if not is_shape(t))


def _crop(name: str, array: Array, how: Shrink) -> Array:
    kept = slice(-how.new, None) if how.keeps_end else slice(how.new)
    window = (
        kept if size == how.old and how.only in (None, (name, axis)) else slice(None)
        for axis, size in enumerate(array.shape)
    )
    return array[(*window, ...)]


def _fit_indices(case: Case, how: Shrink) -> None:
    """Keep the indices into a table that has shrunk within it."""
    shapes = dict(_shapes(case))
    for node in case.nodes():
        if node.op_type == "Gather" and node.input[1] in case.feeds and node.input[0] in shapes:
            axis = next(
                (attribute.i for attribute in node.attribute if attribute.name == "axis"), 0
            )
            if shapes[node.input[0]][axis] == how.new:
                case.feeds[node.input[1]] = np.asarray(np.fmod(case.feeds[node.input[1]], how.new))
