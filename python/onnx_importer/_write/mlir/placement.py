"""Decides which weights stay in the module and which become parameters."""

from __future__ import annotations

from dataclasses import dataclass, field

from onnx import TensorProto

from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Value
from onnx_importer._ir.operands import value_operands
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.tensors.weights import byte_count, element_count, is_large
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, counted, listing, printable, quote
from onnx_importer._support.options import ImportOptions
from onnx_importer._support.thresholds import LITERAL_BYTES

_WIDE_FLOATS = (TensorProto.DOUBLE, TensorProto.COMPLEX128)
_PASS_THROUGH = ("Cast", "Concat", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Placement:
    """A parameter's key is the name of its value."""

    uses_parameters: bool = False
    scope: str = ""
    parameters: dict[str, TensorProto] = field(default_factory=dict)
    parameter_inputs: frozenset[str] = frozenset()  # inputs whose data the user will supply
    elides: bool = False
    uses_literals: bool = False
    reflection: str = ""  # a signature, which IREE places in the binary

    def is_literal(self, tensor: TensorProto) -> bool:
        """The lowering of onnx.Constant copies its data, but also unpacks bools and nibbles."""
        is_plain = DTYPES[tensor.data_type].bits >= 8 and tensor.data_type != TensorProto.BOOL
        return self.uses_literals and is_plain and byte_count(tensor) >= LITERAL_BYTES


def plan_placement(model: Model, options: ImportOptions, report: Report) -> Placement:
    if options.elide_weights:
        if options.externalize_params:
            raise OnnxImportError(
                "--elide-weights and --externalize-params exclude each other", code="bad-option"
            )
        report.warning(
            "the large weights are elided: the module compiles, but computes with zeros",
            code="weights-elided",
        )
        return Placement(elides=True)
    if not options.externalize_params:
        return Placement(uses_literals=options.legalize)
    read_by_lowerings = {value.name for value in _read_by_lowerings(model) if value.is_weight}
    parameters = {
        value.name: tensor
        for value in model.graph.values()
        if value.is_weight
        and (tensor := value.stored or value.tensor) is not None
        and element_count(tensor) >= max(options.num_elements_threshold, 1)
        and tensor.data_type != TensorProto.STRING
        and value.name not in read_by_lowerings
    }
    wide = [name for name, tensor in parameters.items() if tensor.data_type in _WIDE_FLOATS]
    if wide:
        report.warning(
            f"{counted(len(wide), 'f64 weight')} kept inline ({listing(list(map(quote, wide)))}): "
            "IREE demotes f64 to f32 by default, and would silently misread such a parameter",
            code="f64-parameter",
        )
    for name in wide:
        del parameters[name]
    inputs = _parameter_inputs(model, options.externalize_inputs_threshold, report)
    return Placement(True, options.params_scope, parameters, inputs, uses_literals=options.legalize)


def _read_by_lowerings(model: Model) -> set[Value]:
    """Return the values that a lowering needs the contents of, directly or nearly so."""
    nodes = list(model.graph.walk())
    found = {value for node in nodes for value in value_operands(node)}
    pending = list(found)
    while pending:
        producer = pending.pop().producer
        for value in producer.inputs if producer and producer.op_type in _PASS_THROUGH else ():
            is_weight = value is not None and value.tensor is not None and is_large(value.tensor)
            if value is not None and value not in found and not is_weight:
                found.add(value)
                pending.append(value)
    for node in nodes:
        # Scales, zero points, bounds and exponents become scalars of the lowered operator.
        if node.op_type.startswith(("Q", "Dequantize", "Clip", "Pow")) or "Integer" in node.op_type:
            found.update(
                value
                for value in node.inputs
                if value is not None
                and value.tensor is not None
                and element_count(value.tensor) == 1
            )
    return found


def _parameter_inputs(model: Model, first: int | None, report: Report) -> frozenset[str]:
    if first is None:
        return frozenset()
    names = [value.name for value in model.graph.inputs]
    if not 0 <= first < len(names):
        raise OnnxImportError(
            f"--externalize-inputs-threshold is {first}, but the model has "
            f"{counted(len(names), 'input')}\nGive the index of an input, counting from 0.",
            code="bad-option",
        )
    for value in model.graph.inputs[first:]:
        name, known = value.name, value.type
        if types.static_shape(known) is None:
            raise OnnxImportError(
                f"input {quote(name)} is {printable(types.describe(model.signature[name]))}, "
                "but a parameter needs a fixed shape\nSet it with --input-shape.",
                code="bad-option",
            )
        if types.innermost(known).dtype in _WIDE_FLOATS:
            report.warning(
                f"parameter {quote(name)} is f64, which IREE misreads unless it compiles "
                "with --iree-input-demote-f64-to-f32=false",
                code="f64-parameter",
            )
    return frozenset(names[first:])
