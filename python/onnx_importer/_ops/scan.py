"""Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx_importer._builder import Builder, InvalidNodeError, Tensor
from onnx_importer._graph.nodes import Graph
from onnx_importer._infer.sweep import outside_of
from onnx_importer._ops.decomposition import Results, decomposition, unsupported
from onnx_importer._ops.loop.parts import counted_loop


class Layout(NamedTuple):
    """Along which axis, and in which direction, each operand is read and each result written."""

    scan_input_axes: Sequence[int] = ()
    scan_input_directions: Sequence[int] = ()
    scan_output_axes: Sequence[int] = ()
    scan_output_directions: Sequence[int] = ()

    @property
    def is_plain(self) -> bool:
        return not any(map(any, self))


@decomposition("Scan")
def forward_on_first_axis(
    b: Builder, *operands: Tensor, body: Graph, num_scan_inputs: int, layout: Layout
) -> Results:
    states, zeros = len(operands) - num_scan_inputs, [0] * (len(operands) + len(body.outputs))
    in_axes, in_reversed, out_axes, out_reversed = ([*entries, *zeros] for entries in layout)
    scanned = [
        value.move_axis(axis, 0).flip(0) if is_reversed else value.move_axis(axis, 0)
        for value, axis, is_reversed in zip(operands[states:], in_axes, in_reversed, strict=False)
    ]
    results = b.again(*operands[:states], *scanned, **dict.fromkeys(Layout._fields))
    stacked = [
        None if value is None else (value.flip(0) if is_reversed else value).move_axis(0, axis)
        for value, axis, is_reversed in zip(results[states:], out_axes, out_reversed, strict=False)
    ]
    return [*results[:states], *stacked]


@decomposition("Scan")
def as_loop(
    b: Builder, *operands: Tensor, body: Graph, num_scan_inputs: int, layout: Layout
) -> Results:
    if not layout.is_plain:
        raise unsupported(b.node, "axes or directions")
    if not 0 < num_scan_inputs <= len(operands):
        raise InvalidNodeError(f"it cannot scan {num_scan_inputs} of its operands")
    states = len(operands) - num_scan_inputs
    scanned = operands[states:]

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        return b.inline(body, [*state, *(value.take(index, 0) for value in scanned)])

    state_types = [outside_of(body, argument.type) for argument in body.inputs[:states]]
    return counted_loop(b, scanned[0].extent(0), operands[:states], state_types, step)
