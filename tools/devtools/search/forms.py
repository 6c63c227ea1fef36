"""One generated model, with its inputs, its right results and its import."""

from __future__ import annotations

import random
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx import GraphProto, ModelProto, helper, numpy_helper

from devtools.oracle import Oracle
from devtools.search.draft import Draft
from devtools.search.graphs import draw_graph
from devtools.search.recipes import Recipe
from onnx_importer import ImportOptions, OnnxImportError, import_model
from onnx_importer._ir import types
from onnx_importer._ir.sizes import symbol
from onnx_importer._ir.tensors.arrays import Array

_MAX_DRAWS = 20
_PLAIN = ImportOptions()


@dataclass
class Form:
    index: int
    recipe: str
    model: ModelProto
    feeds: dict[str, Array]
    references: list[list[Array]]  # ONNX Runtime's results, then onnx's, where each has any
    rounds: bool
    module: str = ""
    refusal: str = ""
    warnings: tuple[str, ...] = ()


def make_form(
    seed: int, index: int, recipe: Recipe, options: ImportOptions = _PLAIN
) -> Form | None:
    """Draw until a model is valid, and import it."""
    for attempt in range(_MAX_DRAWS):
        draft = Draft(f"{seed} {index} {attempt}", recipe.domain, recipe.name)
        model = draft.finish(recipe.build(draft))
        if not draft.is_random and (references := list(Oracle(model).results(draft.feeds))):
            form = Form(index, recipe.name, model, draft.feeds, references, draft.rounds)
            return _imported(form, options)
    return None


def make_graph(
    seed: int, index: int, sources: Sequence[Path], options: ImportOptions
) -> Form | None:
    """With sources, one graph in four starts as an excerpt of one."""
    for attempt in range(_MAX_DRAWS):
        key = f"{seed} {index} {attempt}"
        source = random.Random(key).choice(sources) if sources and not index % 4 else None
        if (drawn := draw_graph(key, source)) is None:
            continue
        (model, feeds), kind = drawn, "excerpt" if source else "graph"
        if (results := Oracle(model).run_kernels(feeds)) is not None:
            return _imported(Form(index, kind, model, feeds, [results], False), options)
    return None


def draw_recipe(seed: int, index: int, recipes: list[Recipe]) -> Recipe:
    return random.Random(f"{seed} {index}").choices(recipes, [r.weight for r in recipes])[0]


def _imported(form: Form, options: ImportOptions) -> Form:
    """The search is blind to the warning of a rule that it has turned off."""
    try:
        result = import_model(form.model, options)
        with tempfile.TemporaryDirectory() as directory:
            result.save(Path(directory, "module.mlir"))
            form.module = Path(directory, "module.mlir").read_text()
    except OnnxImportError as error:
        form.refusal = str(error).partition("\n")[0]
    else:
        codes = (item.code for item in result.diagnostics if item.severity == "warning")
        form.warnings = tuple(code for code in codes if code not in options.disabled_rules)
    return form


def describe(form: Form) -> str:
    """Return the model on one line, with each input's type and run-time shape in its place."""
    spelled = {}
    for value in form.model.graph.input:
        known = types.from_proto(value.type, symbol)
        sizes = zip(types.innermost(known).shape or (), form.feeds[value.name].shape, strict=True)
        dims = (str(n) if isinstance(d, int) else f"{types.label_of(d)}={n}" for d, n in sizes)
        spelled[value.name] = f"{form.feeds[value.name].dtype}[{','.join(dims)}]"
    for tensor in form.model.graph.initializer:
        array = numpy_helper.to_array(tensor)
        is_short = array.size <= 8 and array.dtype.kind != "f"
        spelled[tensor.name] = (
            str(array.tolist()) if is_short else f"const {array.dtype}{list(array.shape)}"
        )
    return f"opset {form.model.opset_import[0].version}: {_nodes(form.model.graph, spelled)}"


def _nodes(graph: GraphProto, spelled: dict[str, str]) -> str:
    lines = []
    for node in graph.node:
        attributes = (
            f"{a.name}={{{_nodes(a.g, spelled)}}}"
            if a.HasField("g")
            else f"{a.name}={'tensor' if a.HasField('t') else helper.get_attribute_value(a)!s:.24}"
            for a in node.attribute
        )
        operands = (spelled.get(name, name or "_") for name in node.input)
        lines.append(
            f"{','.join(node.output)}={node.op_type}({', '.join([*operands, *attributes])})"
        )
    return "; ".join(lines)
