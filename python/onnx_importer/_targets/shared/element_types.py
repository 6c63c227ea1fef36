"""Element types that the lowerings compute wrongly in."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._builder import Operation
from onnx_importer._graph.operands import REDUCTIONS
from onnx_importer._ops import (
    cast,
    elementary,
    elementwise,
    functions,
    linear_algebra,
    operands,
    opset,
    precision,
    reduction,
)
from onnx_importer._proto.schemas import MICROSOFT
from onnx_importer._targets.limit import Effect, Limit, operators
from onnx_importer._tensors.dtypes import DTYPES

UNSIGNED = (T.UINT8, T.UINT16, T.UINT32, T.UINT64)

_SIGNED = operators(
    f"""ArgMax ArgMin Clip CumSum Div Einsum Gemm Greater GreaterOrEqual Less LessOrEqual MatMul Max
    Min Mod Sign TopK {" ".join(REDUCTIONS)}"""
)
_SUMS = operators(
    """AveragePool CumSum GlobalAveragePool GlobalLpPool GroupNormalization InstanceNormalization
    LayerNormalization LogSoftmax LpPool MeanVarianceNormalization NegativeLogLikelihoodLoss
    ReduceL1 ReduceL2 ReduceLogSum ReduceMean ReduceProd ReduceSum ReduceSumSquare
    RMSNormalization Softmax SoftmaxCrossEntropyLoss LRN"""
) | operators("SimplifiedLayerNormalization SkipSimplifiedLayerNormalization", MICROSOFT)
_TRANSCENDENTAL = operators(elementary.NAMES) | operators(
    "Celu Elu Gelu LogSoftmax ReduceLogSum Selu Softmax SoftmaxCrossEntropyLoss"
)


def _is_half(n: Operation) -> bool:
    return n.x.dtype in precision.HALVES


def _has_dynamic_integer_batches(n: Operation) -> bool:
    dynamic = sum(not isinstance(size, int) for size in n.y.shape[:-2])
    return dynamic > 1 and DTYPES[n.x.dtype].is_integer


CAST_TO_WIDE_UNSIGNED = Limit(
    id="cast-to-wide-unsigned",
    on=operators("Cast CastLike"),
    effect=Effect.FAILS,
    why="nothing converts to uint16, uint32 or uint64",
    when=lambda n: n.y.dtype in UNSIGNED[1:],
    fixes=[cast.same_type, cast.by_byte_tables],
)

LIMITS = (
    Limit(
        id="integers-lacking",
        on=operators("ReduceMean Shrink"),
        effect=Effect.FAILS,
        why="integers are lacking",
        when=lambda n: DTYPES[n.x.dtype].is_integer,
        fixes=[reduction.sum_then_divide, elementwise.shrink],
    ),
    Limit(
        id="unsigned-as-signed",
        on=_SIGNED,
        effect=Effect.WRONG_NUMBERS,
        why="unsigned values are taken as signed",
        when=lambda n: n.x.dtype in UNSIGNED,
        fixes=[precision.in_signed],
    ),
    Limit(
        id="max-pool-bytes",
        on=operators("MaxPool"),
        effect=Effect.WRONG_NUMBERS,
        why="bytes are taken as signed, and are padded with zeros",
        when=lambda n: n.x.dtype in (T.INT8, T.UINT8),
        fixes=[precision.in_float],
    ),
    Limit(
        id="matmul-integer-unsigned",
        on=operators("MatMulInteger"),
        effect=Effect.WRONG_NUMBERS,
        why="unsigned values without a zero point are taken as signed",
        when=lambda n: any(n.operand(i).dtype == T.UINT8 and not n.has(i + 2) for i in (0, 1)),
        fixes=[linear_algebra.centred_product],
    ),
    Limit(
        id="matmul-integer-batches",
        on=operators("MatMul MatMulInteger"),
        effect=Effect.FAILS,
        why="integers can have only one batch axis of dynamic size",
        when=_has_dynamic_integer_batches,
        fixes=[linear_algebra.centred_product, linear_algebra.multiply_and_sum],
    ),
    Limit(
        id="half-softmax-dynamic",
        on=operators("Attention Softmax"),
        effect=Effect.FAILS,
        why="the exponentials of 16-bit floats are put on the stack",
        when=lambda n: _is_half(n) and not n.x.is_static,
        fixes=[reduction.without_temporary, functions.function_body],
    ),
    Limit(
        id="half-sums",
        on=_SUMS,
        effect=Effect.WRONG_NUMBERS,
        why="sums of 16-bit floats stall or overflow",
        when=_is_half,
        fixes=[precision.in_float],
    ),
    Limit(
        id="half-product-scaled",
        on=operators("Gemm") | operators("FusedMatMul", MICROSOFT),
        effect=Effect.WRONG_NUMBERS,
        why="a product of 16-bit floats overflows before it is scaled",
        when=lambda n: n.x.dtype == T.FLOAT16 and abs(n.attr("alpha", 1.0)) < 1,
        fixes=[precision.in_float],
    ),
    Limit(
        id="half-lacking",
        on=operators("Range Resize"),
        effect=Effect.FAILS,
        why="16-bit floats are lacking",
        when=_is_half,
        fixes=[precision.in_float],
    ),
    Limit(
        id="cast-float-to-unsigned",
        on=operators("Cast CastLike"),
        effect=Effect.WRONG_NUMBERS,
        why="a float is converted to a signed integer",
        when=lambda n: (
            n.y.dtype in UNSIGNED and n.x.dtype in (T.FLOAT, T.DOUBLE, *precision.HALVES)
        ),
        fixes=[cast.through_int64],
    ),
    CAST_TO_WIDE_UNSIGNED,
    Limit(
        id="double-functions",
        on=_TRANSCENDENTAL,
        effect=Effect.FAILS,
        why="there is no library of functions for doubles",
        when=lambda n: n.x.dtype == T.DOUBLE,
        fixes=[elementary.by_formula, functions.function_body, opset.raise_to(18)],
    ),
    Limit(
        id="fill-unsigned",
        on=operators("ConstantOfShape"),
        effect=Effect.FAILS,
        why="the value is taken as signed",
        when=lambda n: n.y.dtype in UNSIGNED[1:],
        fixes=[operands.fill_then_cast],
    ),
)
