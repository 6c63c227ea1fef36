"""What the values of a case really hold, and what the importer knows of their types."""

from __future__ import annotations

from collections.abc import Collection

from onnx import helper

from onnx_importer._check.reduce.case import Case
from onnx_importer._check.reduce.control_flow import expose
from onnx_importer._check.reduce.judge import Judge
from onnx_importer._check.reduce.store import Store
from onnx_importer._ir import types
from onnx_importer._ir.proto.graphs import names_defined, operands_of, walk_graphs
from onnx_importer._ir.proto.names import UniqueNames
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.tensors.arrays import Array


class Values:
    def __init__(self, case: Case, judge: Judge, store: Store) -> None:
        self._case, self._judge, self._store = case, judge, store
        graph = judge.imported(case, legalize=False).model.graph
        self.types = {value.name: value.type for value in graph.values()}
        declared = [types.innermost(value.type).shape or () for value in graph.inputs]
        self._size_names = {
            dim: dim.label
            for shape in declared
            for dim in shape
            if isinstance(dim, Expression) and dim.label
        }
        self._labels = UniqueNames(
            dim.dim_param
            for inner in walk_graphs(case.graph)
            for value in (*inner.input, *inner.output, *inner.value_info)
            for dim in value.type.tensor_type.shape.dim
        )
        self._constants = self._find_constants()

    def is_tensor(self, name: str) -> bool:
        return isinstance(self.types.get(name), types.TensorType)

    def supply(self, case: Case, names: Collection[str]) -> None:
        """Give a candidate these values, which it no longer computes, as inputs or constants."""
        for name, array in self._record(names).items():
            if name in self._constants:
                case.graph.initializer.append(self._store.tensor(name, array))
                continue
            shape = types.innermost(self.types[name]).shape
            dims = [self._spell(dim) for dim in shape or [None] * array.ndim]
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            case.graph.input.append(helper.make_tensor_value_info(name, dtype, dims))
            case.feeds[name] = array

    def _record(self, names: Collection[str]) -> dict[str, Array]:
        """A value in a subgraph is taken from the first iteration, or as if its branch ran."""
        found: dict[str, Array] = {}
        for graph in walk_graphs(self._case.graph):
            if wanted := [name for name in names_defined(graph) if name in names]:
                probe = self._case.copy()
                expose(probe, wanted[0])
                probe.set_outputs(wanted)
                order = [value.name for value in probe.graph.output]
                found |= zip(order, self._judge.expected(probe.prune()), strict=True)
        return found

    def _spell(self, dim: types.Dim) -> int | str | None:
        """Sizes that are known to be equal stay so."""
        if not isinstance(dim, Expression):
            return dim
        if dim not in self._size_names:
            self._size_names[dim] = self._labels.fresh("size")
        return self._size_names[dim]

    def _find_constants(self) -> set[str]:
        constants = {tensor.name for tensor in self._case.weights()}
        for node in self._case.nodes():
            is_fixed = constants.issuperset(operands_of(node))
            if node.op_type in ("Shape", "Size"):
                known = self.types.get(node.input[0], types.UNKNOWN)
                is_fixed |= types.static_shape(known) is not None
            constants.update(node.output if is_fixed else ())
        return constants
