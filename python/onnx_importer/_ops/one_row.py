"""Float products with a form of their own for one row: a decoder's step, or a batch of one."""

from __future__ import annotations

import math
from typing import Any

from onnx import TensorProto as T

from onnx_importer._ir import sizes
from onnx_importer._ir.model import appends_to_cache
from onnx_importer._ir.nodes import Graph
from onnx_importer._ir.sizes import Expression
from onnx_importer._ir.types import Dim, TensorType
from onnx_importer._ops.formulas.namesakes import explain_namesakes
from onnx_importer._ops.formulas.packed_product import by_row_count
from onnx_importer._rewrite import Builder, NodeView, Tensor, op, product
from onnx_importer._rewrite.rules import Results, optimization

_TILED_FOR_MANY = "a dynamic number of rows is tiled for many, and a decoder has one"


def _row_sizes(n: NodeView) -> list[Dim] | None:
    """For a product with large float weights, return the sizes of its rows other than 1."""
    weights, transpose = n.operand(1), n.operand(1).producer("Transpose")
    if (weights if transpose is None else transpose.x).is_computed or not weights.is_static:
        return None
    is_large = weights.rank == 2 and math.prod(weights.sizes) >= n.device.large_matrix_elements
    rows = [size for size in n.x.shape[:-1] if size != 1]
    return rows if is_large and n.x.dtype == T.FLOAT else None


def _may_have_one_row(n: NodeView) -> bool:
    rows = _row_sizes(n) or []
    return bool(rows) and not any(isinstance(size, int) for size in rows)


def _often_has_one_row(n: NodeView) -> bool:
    """Only in a decoder is the branch worth its compile time."""
    return n.is_in_decoder and not n.is_nested and _may_have_one_row(n)


@optimization(op.MatMul, when=_often_has_one_row, slow=_TILED_FOR_MANY)
def matmul_by_row_count(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    """Branch to a product of static shape if there is one row."""
    outer, (depth, width) = left.extents()[:-1], right.sizes
    count = b.as_tensor(product(outer))
    rows = left.reshape([count, depth])
    result = by_row_count(b, count, lambda: rows.reshape([1, depth]) @ right, lambda: rows @ right)
    return result.reshape([*outer, width])


@optimization(
    op.MatMul,
    when=lambda n: n.is_in_decoder and _row_sizes(n) == [] and not n.operand(1).is_computed,
    slow="a product with one row walks down the columns of its matrix",
)
def matmul_in_bands(b: Builder, left: Tensor, right: Tensor) -> Tensor:
    return _in_bands(b, left.reshape([1, right.size(0)]), right).reshape(b.node.y.sizes)


def _in_bands(b: Builder, row: Tensor, matrix: Tensor) -> Tensor:
    """In bands of rows, it reads the matrix in the order of memory."""
    depth, width = matrix.sizes
    # Rows that lie whole pages apart compete for one set of the CPU's cache, which holds 8.
    height = 12 if width % b.node.device.page_floats and not depth % 12 else 8
    if depth % height:
        return row @ matrix
    bands = depth // height
    sums = row.reshape([bands, 1, height]) @ matrix.reshape([bands, height, width])
    if bands * width > b.node.device.cached_floats:
        return _in_bands(b, b.full([1, bands], 1, row.dtype), sums.reshape([bands, width]))
    return sums.reduce("Sum", [0], keep=False)


def _may_get_one_sample(n: NodeView) -> bool:
    if not n.is_in_perceptron or n.is_in_decoder or n.is_nested or n.attr("transA", 0):
        return False
    if n.has(2) and any(size != 1 for size in n.operand(2).shape[:-1]):
        return False
    return _may_have_one_row(n) and math.prod(n.operand(1).sizes) >= n.device.cached_floats


@optimization(
    op.MatMul,
    op.Gemm,
    when=_may_get_one_sample,
    slow="with data tiling, a dynamic number of rows is padded to 16",
)
def product_of_one_sample(
    b: Builder, left: Tensor, right: Tensor, bias: Tensor | None, **attributes: Any
) -> Tensor:
    """The product of many rows stays outside the If, with no rows if there is one.

    IREE cuts its matrix into tiles ahead of time only there, and the branch then shares them.
    """
    outer, depth = left.extents()[:-1], right.size(b.node.attr("transB", 0))
    count = b.as_tensor(product(outer))
    rows, others = left.reshape([count, depth]), b.node.operands[1:]
    many = b.same_op(rows.slice(0, 0, count.equals(1).where(0, count)), *others)[0]
    result = by_row_count(
        b, count, lambda: b.same_op(rows.reshape([1, depth]), *others)[0], lambda: b.copy(many)
    )
    return result.reshape([*outer, many.size(1)])


def _step_sizes(n: NodeView) -> list[Expression]:
    """For the If of a merged decoder, return the inputs' sizes that are 1 in a step."""
    branch = n.subgraph("then_branch")
    if n.is_nested or not appends_to_cache(branch, n.node.graph.inputs):
        return []
    products = (n.builder.view(node) for node in branch.nodes if node.is_op("MatMul"))
    rows = next(filter(None, map(_row_sizes, products)), [])
    symbols = [size for size in rows if isinstance(size, Expression) and size.origin is not None]
    return symbols if len(symbols) == len(rows) else []


@optimization(op.If, when=lambda n: bool(_step_sizes(n)), slow=_TILED_FOR_MANY)
def if_decoder_step(b: Builder, cond: Tensor, *, then_branch: Graph, else_branch: Graph) -> Results:
    """Give a step its own copy of the branch. IREE cannot order an If for each product there."""
    ones, inputs = _step_sizes(b.node), b.tensors(b.node.node.graph.inputs)
    tensors = [x for x in inputs if isinstance(x.type, TensorType) and x.rank]
    extents = {size: x.extent(i) for x in tensors for i, size in enumerate(x.shape) if size in ones}

    def fixed(x: Tensor) -> Tensor:
        """A test of every cache's batch would need more constants than a kernel can have."""
        shape = [1 if size in ones else x.extent(i) for i, size in enumerate(x.shape)]
        if (batch := x.shape[0]) is not None and sizes.by_name(batch) == sizes.by_name(ones[0]):
            b.assert_equal(x.extent(0), 1, explain_namesakes(batch, ones[0]))
            shape[0] = 1
        return x.reshape(shape)

    def step() -> list[Tensor]:
        read = {value for node in then_branch.walk() for value in node.inputs}
        return b.inline(
            then_branch, captured={x.value: fixed(x) for x in tensors if x.value in read}
        )

    is_step = cond.scalar() & b.as_tensor(product([*extents.values()])).equals(1)
    first, other = b.subgraph([], step), b.subgraph([], lambda: b.same_op(cond))
    return b.ops(len(first.outputs), "If", is_step, then_branch=first, else_branch=other)


RULES = [matmul_by_row_count, matmul_in_bands, product_of_one_sample, if_decoder_step]
