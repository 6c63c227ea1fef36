"""Scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx_importer._infer.sweep import outside_of
from onnx_importer._ir.nodes import Graph
from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._rewrite import Builder, InvalidNodeError, NodeView, Tensor, op
from onnx_importer._rewrite.binding import read_group
from onnx_importer._rewrite.forms import ANY, form, untyped
from onnx_importer._rewrite.rules import Results, decomposition


class Layout(NamedTuple):
    """Along which axis, and in which direction, each operand is read and each result written."""

    scan_input_axes: Sequence[int] = ()
    scan_input_directions: Sequence[int] = ()
    scan_output_axes: Sequence[int] = ()
    scan_output_directions: Sequence[int] = ()

    @property
    def is_plain(self) -> bool:
        return not any(map(any, self))


def _has_layout(n: NodeView) -> bool:
    return not read_group(n, Layout).is_plain


@decomposition(op.Scan, when=_has_layout)
def scan_forward_on_first_axis(
    b: Builder, *operands: Tensor, body: Graph, num_scan_inputs: int, layout: Layout
) -> Results:
    states, zeros = len(operands) - num_scan_inputs, [0] * (len(operands) + len(body.outputs))
    in_axes, in_reversed, out_axes, out_reversed = ([*entries, *zeros] for entries in layout)
    scanned = [
        value.move_axis(axis, 0).flip(0) if is_reversed else value.move_axis(axis, 0)
        for value, axis, is_reversed in zip(operands[states:], in_axes, in_reversed, strict=False)
    ]
    results = b.same_op(*operands[:states], *scanned, **dict.fromkeys(Layout._fields))
    stacked = [
        None if value is None else (value.flip(0) if is_reversed else value).move_axis(0, axis)
        for value, axis, is_reversed in zip(results[states:], out_axes, out_reversed, strict=False)
    ]
    return [*results[:states], *stacked]


@decomposition(op.Scan, when=lambda n: not _has_layout(n))
def scan_as_loop(
    b: Builder, *operands: Tensor, body: Graph, num_scan_inputs: int, layout: Layout
) -> Results:
    if not 0 < num_scan_inputs <= len(operands):
        raise InvalidNodeError(f"it cannot scan {num_scan_inputs} of its operands")
    states = len(operands) - num_scan_inputs
    scanned = operands[states:]

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        return b.inline(body, [*state, *(value.take(index, 0) for value in scanned)])

    state_types = [outside_of(body, argument.type) for argument in body.inputs[:states]]
    return counted_loop(b, scanned[0].extent(0), operands[:states], state_types, step)


_ANY_LAYOUT: dict[str, Any] = dict.fromkeys((*Layout._fields, "num_scan_inputs"), ANY)


FORMS = [form(op.Scan, apart={"scan-layout": _has_layout}, typed_by=untyped, **_ANY_LAYOUT)]
RULES = [scan_forward_on_first_axis, scan_as_loop]
