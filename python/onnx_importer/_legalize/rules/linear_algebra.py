"""Matrix products and determinants."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._legalize.rule import miscomputes, rejects
from onnx_importer._legalize.rules.contrib_quantized import integer_product
from onnx_importer._legalize.rules.elementwise import at_least_float
from onnx_importer._legalize.rules.functions import expand_function
from onnx_importer._legalize.rules.quantization import quantize
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value

_MAX_UNROLLED_ORDER = 64

_gemm = rejects(
    "Gemm", "take only matrices for Gemm", lambda n: {v.rank for v in n.operands(2)} != {2}
)(expand_function)


def _is_vector_by_batch(n: Site) -> bool:
    low, high = sorted(value.rank for value in n.inputs)
    return low == 1 and high > 2


@rejects("MatMul", "cannot multiply a vector and a batch", _is_vector_by_batch)
def _vector_as_matrix(n: Site) -> Value:
    a, b = n.inputs
    return (a.unsqueeze(0) @ b).squeeze(-2) if a.rank == 1 else (a @ b.unsqueeze(1)).squeeze(-1)


def _is_odd_quantized_product(n: Site) -> bool:
    is_per_row = any(n.input(index).shape not in ((), (1,)) for index in (1, 4, 6))
    return is_per_row or n.x.rank != 2 or n.input(3).rank != 2


@miscomputes("QLinearMatMul", "mishandle batches and per-row scales", _is_odd_quantized_product)
def _quantized_product(n: Site) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = n.inputs

    def by_row(parameter: Value) -> Value:
        is_vector = parameter.rank == 1 and parameter.shape != (1,)
        return (parameter.unsqueeze(1) if is_vector else parameter).cast(T.FLOAT)

    real = integer_product(a, b, a_zero, b_zero).cast(T.FLOAT) * (
        by_row(a_scale) * b_scale.cast(T.FLOAT)
    )
    return quantize(real, by_row(y_scale), by_row(y_zero), n.y.dtype)


@miscomputes("Det", "divide by zero pivots in Det")
def _determinant(n: Site) -> Value:
    """Eliminate with partial pivoting, one row and column at a time."""
    order = n.x.size(-1)
    if not 0 < order <= _MAX_UNROLLED_ORDER:
        raise CannotRewriteError
    matrix = at_least_float(n.x)
    result = matrix.like(1)
    for size in range(order, 1, -1):
        best = matrix.slice(-1, 0, 1).apply("Abs").apply("ArgMax", axis=matrix.rank - 2)
        is_best = n.arange(size).unsqueeze(1).equals(best)
        pivot_row = is_best.where(matrix, 0).reduce("Sum", [-2])
        rest = is_best.where(matrix.slice(-2, 0, 1), matrix).slice(-2, 1)
        pivot = pivot_row.slice(-1, 0, 1)
        result *= best.equals(0).where(pivot, -pivot)
        factors = rest.slice(-1, 0, 1) / pivot.equals(0).where(1, pivot)
        matrix = rest.slice(-1, 1) - factors * pivot_row.slice(-1, 1)
    return (result * matrix).squeeze(-2, -1).cast(n.x.dtype)


@rejects("Einsum", "crash on an Einsum of scalars", lambda n: all(v.rank == 0 for v in n.inputs))
def _scalar_einsum(n: Site) -> Value:
    result, *others = n.inputs
    for other in others:
        result *= other
    return result
