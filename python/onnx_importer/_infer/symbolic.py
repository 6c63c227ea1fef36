"""onnx-shape-inference, which computes with symbolic sizes and knows the contrib operators."""

from __future__ import annotations

import re
from collections.abc import Iterable, Set
from typing import TYPE_CHECKING

from onnx import GraphProto, ModelProto

from onnx_importer._graph import types
from onnx_importer._graph.types import Dim, TensorType
from onnx_importer._infer.contrib import MISTYPED
from onnx_importer._infer.flat import flat_model, typed_value
from onnx_importer._proto.constants import literal_tensors
from onnx_importer._proto.model_file import Model
from onnx_importer._proto.schemas import MICROSOFT

if TYPE_CHECKING:
    import onnx_ir

_FUNCTIONS = {"floor", "ceiling", "Max", "Min", "Mod"}
_MAX_RETRIES = 8


def infer_symbolically(model: Model, failed: Set[str]) -> bool:
    """Refine the model's types, and tell whether any gained something."""
    left_out, has_gained = {*failed, *_guessed_results(model)}, False
    for _ in range(_MAX_RETRIES):
        flat = _seeded_view(model, left_out)
        graph, culprit = _run_engine(flat)
        has_gained |= _adopt(model, graph)
        if culprit is None:
            break
        # The engine stops at the first node that it cannot handle.
        left_out.update(name for name in flat.graph.node[culprit].output if name)
    return has_gained


def _guessed_results(model: Model) -> list[str]:
    """Return the results for which the engine would give a wrong type, or guess one."""
    nodes, literals = model.census.nodes, literal_tensors(model)
    guessed = [node for name in MISTYPED for node in nodes.get((MICROSOFT, name), ())]
    # Without constant axes, it takes every dynamic size to be above 1.
    squeezes = (node for node in nodes.get(("", "Squeeze"), ()) if not node.attribute)
    guessed += [node for node in squeezes if literals.keys().isdisjoint(node.input[1:])]
    return [name for node in guessed for name in node.output if name]


def _hide_slice_bounds(model: Model, graph: GraphProto) -> None:
    """The engine takes a dynamic axis to be long enough for any Slice, so it may not know them."""
    shapes = {node.output[0] for node in model.census.nodes.get(("", "Shape"), ())}
    for node in graph.node:
        if node.op_type != "Slice" or node.domain or node.input[0] in shapes:
            continue
        if types.static_shape(model.type_of(node.input[0])) is not None:
            continue
        if len(node.input) < 3:  # the bounds are attributes, which the sweep can read
            node.domain = "hidden"
            continue
        unknown = typed_value(model, node.input[1])
        unknown.name = node.input[1] = model.names.fresh("start")
        graph.input.append(unknown)


def _seeded_view(model: Model, left_out: Set[str]) -> ModelProto:
    flat = flat_model(model, left_out)
    flat.opset_import.add(domain="hidden", version=1)
    _hide_slice_bounds(model, flat.graph)
    for index, node in enumerate(flat.graph.node):
        node.name = f"node-{index}"
        known = (name for name in node.output if name in model.types)
        flat.graph.value_info.extend(typed_value(model, name) for name in known)
    # Without a type, an input would only make the engine log a complaint.
    for value in flat.graph.input:
        if value.type.WhichOneof("value") is None:
            value.type.tensor_type.elem_type = 0
    return flat


def _run_engine(flat: ModelProto) -> tuple[Iterable[onnx_ir.Node], int | None]:
    """Return the annotated nodes, and the index of the node at which the engine gave up."""
    # These take over a second to import, and most models never get here.
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    try:
        loaded = onnx_ir.from_proto(flat)
    except onnx_ir.serde.SerdeError:  # such as a sequence of unknown elements
        return (), None
    try:
        infer_symbolic_shapes(loaded, warn_on_missing=False, adopt_declared_symbols=False)
    except Exception as error:  # whatever goes wrong, the types so far stand
        found = re.search(r"node-(\d+)", str(error))
        return loaded.graph, int(found[1]) if found else None
    return loaded.graph, None


def _adopt(model: Model, graph: Iterable[onnx_ir.Node]) -> bool:
    import onnx_ir

    has_gained = False
    for node in graph:
        for value in node.outputs:
            if not value.name or not isinstance(value.type, onnx_ir.TensorType):
                continue
            shape = None if value.shape is None else tuple(_dim(model, d) for d in value.shape)
            known = model.type_of(value.name)
            refined = types.refine(known, TensorType(int(value.type.dtype), shape))
            if refined != known and types.innermost(refined).dtype:
                model.types[value.name] = refined
                has_gained = True
    return has_gained


def _dim(model: Model, dim: int | onnx_ir.SymbolicDim) -> Dim:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    words = set(re.findall(r"[A-Za-z_]\w*", dim.value or "")) - _FUNCTIONS
    return dim.value if words and words <= model.symbols.keys() else None
