"""Damages the models of the search: their attributes, operands, types and sizes."""

import random

from onnx import AttributeProto, TensorProto, numpy_helper

from devtools.search.draft import Draft
from devtools.search.recipes import RECIPES
from onnx_importer._ir.proto.graphs import walk_graphs, walk_nodes

_NUMBERS = [0, 0, -1, 1, 2, 3, -7, 100, 50_000, 2**31, -(2**40), 2**62]


def mutant(seed):
    """Return a damaged model, and whether it is to be imported with the checker."""
    rng = random.Random(seed)
    recipe = rng.choices(RECIPES, [3 if item.domain else item.weight for item in RECIPES])[0]
    draft = Draft(str(seed), recipe.domain, recipe.name)
    model = draft.finish(recipe.build(draft))
    for _ in range(rng.choice([1, 1, 2])):
        rng.choice(_DAMAGES)(rng, model.graph, rng.choice(list(walk_nodes(model.graph.node))))
    return model, rng.random() < 0.5


def _drop_attribute(rng, graph, node):
    if node.attribute:
        del node.attribute[rng.randrange(len(node.attribute))]


def _change_attribute(rng, graph, node):
    attribute = rng.choice(node.attribute) if node.attribute else AttributeProto()
    if attribute.ints:
        attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(_NUMBERS)
    elif attribute.type == AttributeProto.INT:
        attribute.i = rng.choice(_NUMBERS)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = rng.choice([0, -1, 1e30, float("nan"), float("inf")])
    elif attribute.type == AttributeProto.STRING:
        attribute.s = rng.choice([b"", b"nonsense", b"\xff"])


def _misshape_attribute(rng, graph, node):
    attribute = rng.choice(node.attribute) if node.attribute else AttributeProto()
    if (items := attribute.ints or attribute.floats or attribute.strings) and rng.random() < 0.7:
        del items[rng.randrange(len(items)) :]
    else:
        attribute.CopyFrom(AttributeProto(name=attribute.name, type=AttributeProto.STRING, s=b"1"))


def _change_operands(rng, graph, node):
    names = rng.choice([node.input, node.input, node.output])
    if names and rng.random() < 0.5:
        del names[rng.randrange(len(names)) :]
    elif names:
        names[rng.randrange(len(names))] = rng.choice(["", *node.input])


def _change_input(rng, graph, node):
    if not graph.input:
        return
    tensor = rng.choice(graph.input).type.tensor_type
    kind, dims = rng.randrange(5), tensor.shape.dim
    if kind == 0:
        tensor.elem_type = rng.choice([1, 2, 6, 7, 8, 9, 10, 14, 21])
    elif kind == 1 or not dims:
        dims.add(dim_value=2)
    elif kind == 2:
        del dims[rng.randrange(len(dims)) :]
    else:
        rng.choice(dims).dim_value = abs(rng.choice(_NUMBERS))


def _change_constant(rng, graph, node):
    tensors = [
        t for t in graph.initializer if t.data_type in (TensorProto.INT64, TensorProto.FLOAT)
    ]
    if tensors and (array := numpy_helper.to_array(tensor := rng.choice(tensors)).copy()).size:
        array.flat[rng.randrange(array.size)] = rng.choice(_NUMBERS)
        array = rng.choice([array, array, array, array.ravel()[1:], array[None]])
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def _change_subgraph(rng, graph, node):
    body = rng.choice(list(walk_graphs(graph)))
    if body is not graph and (values := rng.choice([body.input, body.output])):
        del values[rng.randrange(len(values)) :]


_DAMAGES = [
    *[_change_attribute] * 3,
    *[_change_input] * 2,
    _drop_attribute,
    _misshape_attribute,
    _change_operands,
    _change_constant,
    _change_subgraph,
]
