"""Einsum, as transposes, sums and matrix products."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from onnx import TensorProto as T

from onnx_importer._infer.operators.broadcasting import common_by_name
from onnx_importer._ir.equations import parse_equation
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import Dim
from onnx_importer._ops.formulas.namesakes import assert_namesakes_equal
from onnx_importer._rewrite import Builder, InvalidNodeError, Tensor, op, product
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import decomposition
from onnx_importer._rewrite.view import is_float


class _Term(NamedTuple):
    value: Tensor
    labels: list[str]  # one for each axis

    def arranged(self, labels: Sequence[str]) -> Tensor:
        """Return the axes in that order, with a size of 1 for a label that it lacks."""
        own = [self.labels.index(label) for label in labels if label in self.labels]
        lacking = [axis for axis, label in enumerate(labels) if label not in self.labels]
        return self.value.transpose(own).unsqueeze(*lacking)

    def size(self, label: str) -> Dim:
        return self.value.shape[self.labels.index(label)]

    def summed_to(self, kept: Collection[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        labels = [label for label in self.labels if label in kept]
        return _Term(self.value.reduce("Sum", axes, keep=False), labels)


@decomposition(op.Einsum)
def einsum_as_matmuls(b: Builder, *operands: Tensor, equation: str) -> Tensor:
    try:
        inputs, output = parse_equation(equation, [operand.rank for operand in operands])
    except ValueError as error:
        raise InvalidNodeError(str(error)) from error
    dtype = operands[0].dtype
    if not is_float(b.node) and DTYPES[dtype].bits < 32:  # which MatMul and ReduceSum lack
        operands = tuple(x.cast(T.INT32) for x in operands)
    result, *rest = (_diagonal(b, _Term(*pair)) for pair in zip(operands, inputs, strict=True))
    for position, term in enumerate(rest, 1):
        needed = set(output).union(*(later.labels for later in rest[position:]))
        left = result.summed_to(needed.union(term.labels))
        result = _contract(b, left, term.summed_to(needed.union(left.labels)), needed)
    return result.summed_to(output).arranged(output).cast(dtype)


def _diagonal(b: Builder, term: _Term) -> _Term:
    """Take the diagonal of each pair of axes with one label."""
    while repeated := [label for label, count in Counter(term.labels).items() if count > 1]:
        first = term.labels.index(repeated[0])
        second = term.labels.index(repeated[0], first + 1)
        x = term.value
        steps = b.arange(x.extent(first))
        on_diagonal = steps.along(first, x.rank).equals(steps.along(second, x.rank))
        value = on_diagonal.where(x, 0).reduce("Sum", [second], keep=False).vouched()
        term = _Term(value, [*term.labels[:second], *term.labels[second + 1 :]])
    return term


def _contract(b: Builder, left: _Term, right: _Term, needed: Collection[str]) -> _Term:
    shared = [label for label in left.labels if label in right.labels]
    batch = [label for label in shared if label in needed]
    inner = [label for label in shared if label not in needed]
    rows = [label for label in left.labels if label not in shared]
    columns = [label for label in right.labels if label not in shared]
    labels = [*batch, *rows, *columns]
    # A summed size broadcasts too, which that of a matrix product does not.
    uneven = [label for label in inner if left.size(label) != right.size(label)]
    if not inner or any(common_by_name([left.size(x), right.size(x)]) is None for x in uneven):
        every = [*labels, *inner]
        return _Term(left.arranged(every) * right.arranged(every), every).summed_to(labels)
    for label in uneven:
        assert_namesakes_equal(
            b, left.value, left.labels.index(label), right.value, right.labels.index(label)
        )
    first, second = (
        left.arranged([*batch, *rows, *inner]),
        right.arranged([*batch, *inner, *columns]),
    )
    count = len(batch)
    result = _as_matrices(first, count, len(rows)) @ _as_matrices(second, count, len(inner))
    if (len(rows), len(columns)) != (1, 1):
        outer = [
            *first.extents()[count : count + len(rows)],
            *second.extents()[count + len(inner) :],
        ]
        result = result.reshape([*result.extents()[:count], *outer])
    return _Term(result, labels)


def _as_matrices(x: Tensor, batch: int, rows: int) -> Tensor:
    if rows == 1 and x.rank == batch + 2:
        return x
    extents, split = x.extents(), batch + rows
    return x.reshape([*extents[:batch], product(extents[batch:split]), product(extents[split:])])


FORMS = [form(op.Einsum, name="einsum-forms", equation=ANY)]
RULES = [einsum_as_matmuls]
