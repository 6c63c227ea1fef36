"""Scan, whose lowering knows only forward scans along axis 0 with static shapes."""

from __future__ import annotations

from onnx_importer._legalize.loop_parts import counted_loop
from onnx_importer._legalize.rule import miscomputes
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import Value

_LAYOUT = ("scan_input_axes", "scan_input_directions", "scan_output_axes", "scan_output_directions")


def _state_count(n: Site) -> int:
    return len(n.inputs) - int(n.attr("num_scan_inputs"))


@miscomputes(
    "Scan", "ignore Scan's directions and axes", lambda n: any(any(n.attr(a, ())) for a in _LAYOUT)
)
def _scan_forward(n: Site) -> list[Value]:
    states = _state_count(n)
    padding = [0] * (len(n.inputs) + len(n.outputs))
    in_axes, in_reversed, out_axes, out_reversed = ([*n.attr(a, ()), *padding] for a in _LAYOUT)
    scanned = [
        value.move_axis(axis, 0).flip(0) if is_reversed else value.move_axis(axis, 0)
        for value, axis, is_reversed in zip(n.inputs[states:], in_axes, in_reversed, strict=False)
    ]
    results = n.again([*n.inputs[:states], *scanned], **dict.fromkeys(_LAYOUT))
    stacked = [
        value and (value.flip(0) if is_reversed else value).move_axis(0, axis)
        for value, axis, is_reversed in zip(results[states:], out_axes, out_reversed, strict=False)
    ]
    return [*results[:states], *stacked]


def _is_dynamic(n: Site) -> bool:
    is_forward = n.model.opset >= 9 and not any(any(n.attr(name, ())) for name in _LAYOUT)
    return is_forward and not all(value and value.is_static for value in n.outputs)


@miscomputes("Scan", "assume that Scan's results have static shapes", _is_dynamic)
def _scan_as_loop(n: Site) -> list[Value]:
    states, body = _state_count(n), n.attr("body")
    scanned = n.inputs[states:]

    def step(index: Value, state: list[Value]) -> list[Value]:
        return n.inline(body, [*state, *(value.take(index, 0) for value in scanned)])

    state_types = [n.value(argument.name).type for argument in body.input[:states]]
    return counted_loop(n, scanned[0].extent(0), n.inputs[:states], state_types, step)
