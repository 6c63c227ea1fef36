"""The module and its one function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from onnx import TensorProto
from torch_mlir import ir

# torch_mlir.dialects.torch exports the same function, but first defines every op's wrapper.
from torch_mlir._mlir_libs._torchMlir import register_dialect

from onnx_importer._backends.signature import REFLECTION_KEY
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Graph, Value
from onnx_importer._support.errors import internal_error, one_line
from onnx_importer._write.mlir.attributes import array, integer
from onnx_importer._write.mlir.body import BodyEmitter
from onnx_importer._write.mlir.placement import Placement
from onnx_importer._write.mlir.printing import text_literal
from onnx_importer._write.mlir.repeats import MIN_NODES, Repeats
from onnx_importer._write.mlir.resources import MappedResources, Resources


@dataclass(frozen=True)
class Emitted:
    make_module: Callable[[], ir.Module]
    resources: dict[str, TensorProto]  # those that the module names but does not hold, by key
    is_verified: bool = True
    text: str | None = None  # the module's print without locations, if that is known already


def emit_skeleton(model: Model, placement: Placement) -> Emitted:
    """Build the module without any tensor data, for the write stage to complete."""

    def build(resources: Resources, graph: Graph = model.graph) -> ir.Module:
        # Loading every dialect and starting threads would cost more than a small import does.
        context = ir.Context(load_on_create_dialects=["func"])
        context.enable_multithreading(False)
        return _build(model, graph, placement, resources, context)

    resources = Resources(placement.elides)
    repeats = Repeats(model.graph) if len(model.graph.nodes) >= MIN_NODES else None
    if repeats is None or model.has_barriers or not repeats.pay_off(placement):
        module = build(resources)
        return Emitted(lambda: module, resources.tensors)
    sample = build(Resources(placement.elides), repeats.sample())
    text = repeats.fill_in(str(sample), placement, resources)
    return Emitted(lambda: build(Resources(placement.elides)), resources.tensors, text=text)


def emit_with_weights(model: Model, placement: Placement, context: ir.Context | None) -> ir.Module:
    """Build a complete module, whose large weights are mapped from their files."""
    resources = MappedResources(placement.elides, model.file.weights)
    context = ir.Context() if context is None else context
    module = _build(model, model.graph, placement, resources, context)
    with module.context, ir.Location.unknown():
        resources.attach(module)
    return module


def _build(
    model: Model, graph: Graph, placement: Placement, resources: Resources, context: ir.Context
) -> ir.Module:
    register_dialect(context)
    if placement.parameters or placement.parameter_inputs or model.has_barriers:
        context.allow_unregistered_dialects = True
    try:
        return ir.Module.parse(_module_text(model, graph, placement, resources), context)
    except ir.MLIRError as error:
        what = f"the module for {model.file.label} is not valid MLIR: {one_line(error)}"
        raise internal_error(what) from error


def _module_text(model: Model, graph: Graph, placement: Placement, resources: Resources) -> str:
    """The graph is the model's, or a sample of it."""
    inputs = [value for value in graph.inputs if value.name not in placement.parameter_inputs]
    body = BodyEmitter(placement, resources, graph.name)
    arguments = body.arguments(inputs)
    signature = (", ".join(map(body.type_of, values)) for values in (inputs, graph.outputs))
    facts = {
        **_model_facts(model),
        **_signature_facts(model, "input", inputs),
        **_signature_facts(model, "output", model.graph.outputs),
    }
    attributes = [
        f"sym_name = {text_literal(graph.name)}",
        "function_type = ({}) -> ({})".format(*signature),
        *(f"torch.onnx_meta.{name} = {value}" for name, value in facts.items()),
    ]
    if placement.reflection:
        attributes.append(
            f"iree.reflection = {{{REFLECTION_KEY} = {text_literal(placement.reflection)}}}"
        )
    body.emit(graph, "func.return")
    location = text_literal(f"graph:{graph.name}")
    return "\n".join(
        [
            *body.aliases.definitions(),
            f"module attributes {{{'torch.onnx_meta.weights_elided' * placement.elides}}} {{",
            *body.globals.lines,
            f'"func.func"() ({{ ^bb0({arguments}):',
            *body.lines,
            f"}}) {{{', '.join(attributes)}}} : () -> () loc({location})",
            "} loc(unknown)",
        ]
    )


def _model_facts(model: Model) -> dict[str, str]:
    proto = model.file.proto
    found = {
        "opset_version": integer(model.opset),
        "ir_version": integer(proto.ir_version),
        "producer_name": text_literal(proto.producer_name),
        "producer_version": text_literal(proto.producer_version),
    }
    others = [f"{text_literal(name)} = {integer(v)}" for name, v in model.opsets.items() if name]
    if others:
        found["opset_versions"] = f"{{{', '.join(others)}}}"
    return found


def _signature_facts(model: Model, side: str, values: Sequence[Value]) -> dict[str, str]:
    found = {f"{side}_names": _strings(value.name for value in values)}
    dim_names = [_dim_names(model, value) for value in values]
    if any(map(any, dim_names)):
        found[f"{side}_dim_names"] = array(map(_strings, dim_names))
    return found


def _dim_names(model: Model, value: Value) -> list[str]:
    """Return the file's name for each size that is still dynamic, and "" for the others."""
    actual = types.innermost(value.type).shape or ()
    declared = types.innermost(model.signature[value.name]).shape or ()
    if len(declared) != len(actual):
        return [""] * len(actual)
    return [
        label if isinstance(label, str) and not isinstance(size, int) else ""
        for label, size in zip(map(types.label_of, declared), actual, strict=True)
    ]


def _strings(items: Iterable[str]) -> str:
    return array(map(text_literal, items))
