"""The body of an If, a Loop or a Scan as a model of its own, and its inputs in each run."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, numpy_helper

from onnx_importer._ir import types
from onnx_importer._ir.nodes import Graph
from onnx_importer._ir.proto.graphs import attribute_value, names_defined, operands_of, walk_graphs
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.tensors.arrays import Array, from_array
from onnx_importer._support.errors import OnnxImportError

BODY_OWNERS = ("If", "Loop", "Scan")
_MOST_ITERATIONS = 1000
_Feeds = dict[str, Array]


class Body:
    def __init__(self, whole: ModelProto, node: NodeProto, known: _Feeds, imported: Graph) -> None:
        """`known` has the reference's values of the graph around the node."""
        self._node, self._known = node, known
        self._weights = {tensor.name: tensor for tensor in whole.graph.initializer}
        constants = {x.output[0]: x for x in whole.graph.node if x.op_type == "Constant"}
        self._weights |= {name: x.attribute[0].t for name, x in constants.items()}
        self._attribute = "body"
        if node.op_type == "If":
            self._attribute = "then_branch" if self._value(node.input[0]).all() else "else_branch"
        body: GraphProto = attribute_value(node, self._attribute)
        self._arguments = [value.name for value in body.input]
        own = {name for graph in walk_graphs(body) for name in names_defined(graph)}
        read = [
            *(name for x in body.node for name in operands_of(x)),
            *(v.name for v in body.output),
        ]
        outer = [name for name in dict.fromkeys(read) if name not in own]
        fixed = [name for name in outer if name in self._weights]
        self._captured = {name: self._value(name) for name in outer if name not in fixed}

        graph = GraphProto(
            name="body",
            node=[*(constants[name] for name in fixed if name in constants), *body.node],
            initializer=[
                *(self._weights[x] for x in fixed if x not in constants),
                *body.initializer,
            ],
            output=[ValueInfoProto(name=value.name) for value in body.output],
        )
        typed, labels = {v.name: v.type for v in imported.values()}, dict[Expression, str]()
        for name, array in self._feeds(0, self._first_state()).items():
            shape = types.innermost(typed.get(name, types.UNKNOWN)).shape or (None,) * array.ndim
            declared = types.to_proto(
                types.TensorType(from_array(array).data_type, shape),
                lambda size: labels.setdefault(size, f"size{len(labels)}"),
            )
            graph.input.add(name=name, type=declared)
        self.model = ModelProto(
            ir_version=max(whole.ir_version, 4),
            opset_import=whole.opset_import,
            functions=whole.functions,
            graph=graph,
        )

    def runs(self, run: Callable[[_Feeds], list[Array]]) -> Iterator[tuple[str, _Feeds]]:
        """Yield a description and the inputs of each run. `run` gives the reference's results."""
        node, state = self._node, self._first_state()
        if node.op_type == "If":
            yield f"the {self._attribute}", self._feeds(0, state)
            return
        for index in range(min(self._trips(), _MOST_ITERATIONS)):
            if node.op_type == "Loop" and not state[0].all():
                return
            yield f"iteration {index}", (feeds := self._feeds(index, state))
            state = run(feeds)[: len(state)]

    def _trips(self) -> int:
        if self._node.op_type == "Scan":
            return len(self._scanned()[0])
        return (
            int(self._value(limit).item()) if (limit := self._node.input[0]) else _MOST_ITERATIONS
        )

    def _first_state(self) -> list[Array]:
        """That of a Loop begins with its condition."""
        node = self._node
        if node.op_type == "Scan":
            return list(map(self._value, node.input[: -attribute_value(node, "num_scan_inputs")]))
        return [self._value(name) if name else np.array(True) for name in node.input[1:]]

    def _scanned(self) -> list[Array]:
        names = self._node.input[-attribute_value(self._node, "num_scan_inputs") :]
        axes, backwards = (
            attribute_value(self._node, f"scan_input_{kind}") or [0] * len(names)
            for kind in ("axes", "directions")
        )
        return [
            np.moveaxis(self._value(name), axis, 0)[:: -1 if is_backward else 1]
            for name, axis, is_backward in zip(names, axes, backwards, strict=True)
        ]

    def _feeds(self, index: int, state: list[Array]) -> _Feeds:
        if self._node.op_type == "Loop":
            state = [np.array(index), state[0].reshape(()), *state[1:]]
        elif self._node.op_type == "Scan":
            state = [*state, *(np.array(rows[index]) for rows in self._scanned())]
        return dict(zip(self._arguments, state, strict=True)) | self._captured

    def _value(self, name: str) -> Array:
        if name in self._known:
            return self._known[name]
        if name not in self._weights or not self._weights[name].HasField("raw_data"):
            raise OnnxImportError("the body reads a value that no probe gives")
        return numpy_helper.to_array(self._weights[name])
