"""Computes the values of small constant expressions, on demand."""

from __future__ import annotations

import math
import warnings
from functools import cached_property

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

from onnx_importer._graph import types
from onnx_importer._graph.operands import is_random
from onnx_importer._infer import sizes
from onnx_importer._opsets.node_writer import make_attribute
from onnx_importer._proto.constants import literal_tensors
from onnx_importer._proto.graphs import constant_tensor, subgraphs
from onnx_importer._proto.model_file import Model
from onnx_importer._settings import thresholds
from onnx_importer._tensors.arrays import Array, numpy_dtype, to_array
from onnx_importer._tensors.dtypes import DTYPES
from onnx_importer._tensors.weights import is_stub

_SIZE_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)


class Values:
    """Knows each value's producer, and remembers what it has computed."""

    def __init__(self, model: Model, reads_shapes: bool) -> None:
        self._model = model
        self._reads_shapes = reads_shapes
        self._computed: dict[str, Array | None] = {}

    @cached_property
    def literals(self) -> dict[str, TensorProto]:
        return literal_tensors(self._model)

    @cached_property
    def producers(self) -> dict[str, NodeProto]:
        groups = self._model.census.nodes.values()
        return {name: node for nodes in groups for node in nodes for name in node.output[:]}

    @cached_property
    def users(self) -> dict[str, list[NodeProto | None]]:
        """The readers of each value when the sweep began. None stands for a graph's output."""
        users: dict[str, list[NodeProto | None]] = {}
        for graph in self._model.census.graphs:
            for value in graph.output[:]:
                users.setdefault(value.name, []).append(None)
            for node in graph.node[:]:
                for name in node.input[:]:
                    users.setdefault(name, []).append(node)
        return users

    def define(self, node: NodeProto) -> None:
        """Record a node. Loop bodies are visited again when their types widen."""
        for name in node.output[:]:
            self.producers[name] = node
            self._computed.pop(name, None)
        if (tensor := constant_tensor(node)) is not None and node.output:
            self.literals[node.output[0]] = tensor

    def exact(self, name: str) -> Array | None:
        """Return the value, if all of it is known."""
        value = self.partial(name)
        return None if value is None or value.dtype == object else value

    def partial(self, name: str) -> Array | None:
        """Return the value, as an array of objects if only some of it is known."""
        pending = [name]  # not recursive: chains can be of any length
        while pending:
            current = pending[-1]
            if current in self._computed:
                pending.pop()
                continue
            node = self._foldable_producer(current)
            node = node and self._as_cast(node)
            reads = [] if node is None or node.op_type in ("Shape", "Size") else node.input[:]
            missing = [item for item in reads if item and item not in self._computed]
            if missing:
                pending += missing
            else:
                self._computed[current] = self._compute(current, node)
        return self._computed[name]

    def _foldable_producer(self, name: str) -> NodeProto | None:
        node = self.producers.get(name)
        if node is None or name in self.literals or node.domain or subgraphs(node):
            return None
        if is_random(node):
            return None
        # NonZero's size is unknown in advance, but its operand bounds it.
        return node if self._small_shape(name) is not None or node.op_type == "NonZero" else None

    def _as_cast(self, node: NodeProto) -> NodeProto:
        """CastLike needs only the type of its second operand."""
        if node.op_type != "CastLike":
            return node
        cast = NodeProto(op_type="Cast", input=node.input[:1], output=node.output)
        dtype = types.innermost(self._model.type_of(node.output[0])).dtype
        cast.attribute.extend([*node.attribute, make_attribute("to", dtype)])
        return cast

    def _small_shape(self, name: str) -> tuple[int, ...] | None:
        shape = types.static_shape(self._model.type_of(name))
        return (
            shape
            if shape is not None and math.prod(shape) <= thresholds.MAX_FOLDED_ELEMENTS
            else None
        )

    def _compute(self, name: str, node: NodeProto | None) -> Array | None:
        if (tensor := self.literals.get(name)) is not None:
            is_readable = not is_stub(tensor) and tensor.data_type != TensorProto.STRING
            return to_array(tensor) if is_readable else None
        if node is None:
            return None
        if node.op_type in ("Shape", "Size"):
            shape = types.innermost(self._model.type_of(node.input[0])).shape
            if shape is None or not self._reads_shapes:
                return None
            return self._settle(name, sizes.shape_vector(node, shape))
        if node.op_type in sizes.OPERATORS and all(map(self._is_sizes, [name, *node.input])):
            return self._compute_sizes(name, node)
        return self._evaluate(name, node)

    def _is_sizes(self, name: str) -> bool:
        shape = self._small_shape(name)
        dtype = types.innermost(self._model.type_of(name)).dtype
        return not name or (shape is not None and len(shape) <= 1 and dtype in _SIZE_TYPES)

    def _compute_sizes(self, name: str, node: NodeProto) -> Array | None:
        inputs: list[Array | None] = []
        for item in node.input:
            value = self._computed.get(item)
            unknown = item and value is None
            inputs.append(np.full(self._small_shape(item) or (), None) if unknown else value)
        try:
            return self._settle(name, sizes.compute(node, inputs, self._small_shape(name) or ()))
        except (TypeError, ValueError, IndexError, ArithmeticError):
            return None

    def _settle(self, name: str, vector: Array) -> Array | None:
        """Turn a vector whose entries are all known into an ordinary array."""
        dtype = types.innermost(self._model.type_of(name)).dtype or TensorProto.INT64
        if all(isinstance(entry, int) for entry in vector.flat):
            return vector.astype(numpy_dtype(dtype))
        is_blank = all(entry is None for entry in vector.flat)
        # A size cast to bool is no longer that size.
        is_lost = dtype == TensorProto.BOOL and self.producers[name].op_type.startswith("Cast")
        return None if is_blank or is_lost else vector

    def _evaluate(self, name: str, node: NodeProto) -> Array | None:
        feeds = {item: self.exact(item) for item in node.input if item}
        expected = types.innermost(self._model.type_of(name))
        if any(value is None for value in feeds.values()):
            return None
        if expected.dtype not in DTYPES or expected.dtype == TensorProto.STRING:
            return None
        # Over a second to import, and plain shape arithmetic never gets here.
        from onnx.reference import ReferenceEvaluator

        inputs = [ValueInfoProto(name=item) for item in feeds]
        graph = GraphProto(node=[node], input=inputs, output=[ValueInfoProto(name=name)])
        try:
            with warnings.catch_warnings(action="ignore"):
                (result,) = ReferenceEvaluator(graph, opsets=self._model.opsets).run(None, feeds)
            value = np.asarray(result).astype(numpy_dtype(expected.dtype))
        except Exception:  # what the evaluator cannot do stays in the graph
            return None
        fits = not types.contradicts(expected, types.TensorType(0, value.shape))
        return value if fits and value.size <= thresholds.MAX_FOLDED_ELEMENTS else None
