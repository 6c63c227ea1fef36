"""Seeded inputs that a model can run on."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

import numpy as np

from onnx_importer._graph import types
from onnx_importer._graph.model import Model
from onnx_importer._graph.nodes import Node, Value
from onnx_importer._reporting.errors import OnnxImportError
from onnx_importer._tensors.arrays import Array, numpy_dtype
from onnx_importer._tensors.dtypes import DTYPES
from onnx_importer._validate.input_sets import InputSet
from onnx_importer._validate.sample_sizes import PLANS, Plan, Sizes

_MAX_STEPS = 12  # from an input to a table that it indexes


def seeded_sets(model: Model, try_out: Callable[[InputSet], object]) -> list[InputSet]:
    """Return two sets, or one if no other sizes run. `try_out` raises if a set does not."""
    sizes, errors = Sizes(model), []

    def first_that_runs(
        plans: Iterable[Plan], seed: int, but: object
    ) -> tuple[Plan, InputSet] | None:
        tried = [but]
        for plan in plans:
            if (shapes := sizes.shapes(plan)) is None or shapes in tried:
                continue
            tried.append(shapes)
            past = sizes.past_length(shapes)
            for is_timid in (False, True):
                candidate = _draw(model, shapes, past, seed, is_timid)
                try:
                    try_out(candidate)
                except OnnxImportError as error:
                    if error.code == "timed-out":
                        raise
                    errors.append(error)
                else:
                    return plan, candidate
        return None

    if (found := first_that_runs(PLANS, 0, None)) is None:
        raise errors[0]
    plan, first = found
    second = first_that_runs([*plan.relatives(), plan._replace(batch=1)], 1, sizes.shapes(plan))
    return [first] if second is None else [first, second[1]]


def _draw(
    model: Model, shapes: dict[str, list[int]], past: int, seed: int, is_timid: bool
) -> InputSet:
    generator, feeds = np.random.default_rng(seed), {}
    for value in model.graph.inputs:
        dtype = numpy_dtype(types.innermost(value.type).dtype)
        numbers = _numbers(value, shapes[value.name], past, generator, is_timid)
        feeds[value.name] = np.array(np.broadcast_to(numbers, shapes[value.name])).astype(dtype)
    dynamic = [v.name for v in model.graph.inputs if types.static_shape(v.type) is None]
    listed = " and ".join(dict.fromkeys(str(shapes[name]) for name in dynamic[:3]))
    return InputSet(f"seeded inputs{f' of {listed}' if listed else ''}", feeds)


def _numbers(
    value: Value, shape: list[int], past: int, generator: np.random.Generator, is_timid: bool
) -> Array | int:
    name, dtype = value.name.lower(), DTYPES[types.innermost(value.type).dtype]
    if re.search("(attention|padding|input|pixel)_mask|^mask$|use_cache", name):
        return 1
    if dtype.is_float:
        return generator.standard_normal(shape)
    if dtype.is_integer and dtype.bits <= 8:  # pixels or quantized data
        return generator.integers(0, 1 << (dtype.bits - 1), shape)
    if not shape:
        return 1
    if dtype.is_integer and not is_timid:
        if "position" in name:
            return np.arange(past, past + shape[-1])
        if "offset" not in name and (rows := _shortest_table(value)):
            return generator.integers(0, rows, shape)
    # Zeros and ones in ascending order are valid indices, masks and offsets alike.
    return np.sort(generator.integers(0, 2, shape))


def _shortest_table(indices: Value) -> int | None:
    """Return the length of the shortest table that a Gather reads with these, or nearly these."""
    lengths, values = [], {indices}
    for _ in range(_MAX_STEPS):
        users = {user for value in values for user in value.uses if isinstance(user, Node)}
        for gather in (user for user in users if user.is_op("Gather")):
            table, axis = gather.input(0), gather.attr("axis", 0)
            shape = () if table is None else types.innermost(table.type).shape or ()
            if gather.input(1) in values and -len(shape) <= axis < len(shape):
                lengths.append(shape[axis])
        passers = (user for user in users if not user.is_op("Shape", "Size", "Gather"))
        values = {v for user in passers for v in user.results if _is_integer(v)}
    return min((length for length in lengths if isinstance(length, int)), default=None)


def _is_integer(value: Value) -> bool:
    dtype = DTYPES.get(types.innermost(value.type).dtype)
    return dtype is not None and dtype.is_integer
