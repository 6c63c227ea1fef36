"""ONNX Runtime's quantized operators, in plain ONNX."""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._legalize.rule import rejects
from onnx_importer._legalize.rules.contrib_basic import contrib, plus
from onnx_importer._legalize.rules.quantization import dequantize, quantize
from onnx_importer._legalize.site import Site
from onnx_importer._legalize.value import CannotRewriteError, Value
from onnx_importer._proto.schemas import MICROSOFT


def integer_product(a: Value, b: Value, a_zero: Value, b_zero: Value) -> Value:
    """Multiply 8-bit matrices exactly. A vector of zero points is per row of a, or column of b."""
    if a_zero and a_zero.rank == 1 and a_zero.shape != (1,):
        a_zero = a_zero.unsqueeze(1)
    left, right = (
        matrix.cast(T.INT32) - zero.cast(T.INT32) if zero else matrix.cast(T.INT32)
        for matrix, zero in ((a, a_zero), (b, b_zero))
    )
    return left @ right


@contrib("MatMulIntegerToFloat")
def _matmul_integer_to_float(n: Site) -> Value:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = n.operands(7)
    product = integer_product(a, b, a_zero, b_zero).cast(T.FLOAT)
    scale = a_scale.cast(T.FLOAT) * b_scale.cast(T.FLOAT)
    return plus((product * scale).cast(a_scale.dtype), bias)


@contrib("DynamicQuantizeMatMul")
def _dynamic_quantize_matmul(n: Site) -> Value:
    real, b, b_scale, b_zero, bias = n.operands(5)
    a, a_scale, a_zero = n.ops(3, "DynamicQuantizeLinear", real)
    return plus(integer_product(a, b, a_zero, b_zero).cast(T.FLOAT) * (a_scale * b_scale), bias)


@contrib("QGemm")
def _quantized_gemm(n: Site) -> Value:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, y_scale, y_zero = n.operands(9)
    a, b = (m.transpose([1, 0]) if n.attr(f"trans{s}", 0) else m for m, s in ((a, "A"), (b, "B")))
    product = plus(integer_product(a, b, a_zero, b_zero), bias).cast(T.FLOAT)
    real = product * (a_scale * b_scale * n.attr("alpha", 1.0))
    return quantize(real, y_scale, y_zero, y_zero.dtype) if y_scale else real


@contrib("QLinearSoftmax")
def _quantized_softmax(n: Site) -> Value:
    x, x_scale, x_zero, y_scale, y_zero = n.operands(5)
    real, axis = dequantize(x, x_scale, x_zero), n.attr("axis", -1)
    if n.attr("opset", 13) < 13:
        result = real.apply("Flatten", axis=axis).apply("Softmax", axis=1).reshape(x.extents())
    else:
        result = real.apply("Softmax", axis=axis)
    return quantize(result, y_scale, y_zero, x.dtype)


@contrib("QLinearWhere")
def _quantized_where(n: Site) -> Value:
    condition, *operands, y_scale, y_zero = n.operands(9)
    chosen = condition.where(dequantize(*operands[:3]), dequantize(*operands[3:]))
    return quantize(chosen, y_scale, y_zero, operands[0].dtype)


def _lacks_zero_point(n: Site) -> bool:
    count = 8 if n.op_type in ("QLinearAdd", "QLinearMul") else 5
    return not all(n.operands(count)) or bool(n.attr("channels_last", 0))


def _by_real_operator(n: Site) -> Value:
    """Dequantize, apply the standard operator of that name, and quantize."""
    op_type = n.op_type.removeprefix("QLinear")
    *operands, y_scale, y_zero = n.operands(8 if op_type in ("Add", "Mul") else 5)
    real = [dequantize(*operands[i : i + 3]) for i in range(0, len(operands), 3)]
    attributes = n.attrs("channels_last")
    if n.attr("channels_last", 0):
        result = n.op(op_type, real[0].move_axis(-1, 1), **attributes).move_axis(1, -1)
    else:
        result = n.op(op_type, *real, **attributes)
    return quantize(result, y_scale, y_zero, n.x.dtype)


_reduce_mean = contrib("QLinearReduceMean")(_by_real_operator)
_other_forms = rejects(
    "QLinearAdd QLinearMul QLinearSigmoid QLinearLeakyRelu QLinearAveragePool "
    "QLinearGlobalAveragePool",
    "need all zero points, and channels first",
    _lacks_zero_point,
    domain=MICROSOFT,
)(_by_real_operator)


def _unpack(n: Site, packed: Value, bits: int) -> Value:
    """Return the fields in each byte of a matrix, lowest first, as floats."""
    rest, fields = packed.cast(T.FLOAT), []
    for _ in range(8 // bits - 1):
        high = (rest * 0.5**bits).apply("Floor")
        fields.append(rest - high * 2**bits)
        rest = high
    rows, columns = packed.sizes
    columns *= 8 // bits
    return n.concat([field.unsqueeze(2) for field in (*fields, rest)], 2).reshape([rows, columns])


@contrib("MatMulNBits")
def _matmul_n_bits(n: Site) -> Value:
    a, packed, scales, zeros, group_index, bias = n.operands(6)
    depth, width, bits, block = n.attr("K"), n.attr("N"), n.attr("bits", 4), n.attr("block_size")
    if bits not in (2, 4, 8) or group_index:
        raise CannotRewriteError
    blocks = -(-depth // block)
    codes = _unpack(n, packed.reshape([width, -1]), bits).reshape([width, blocks, block])
    if not zeros:
        centre = codes.like(2 ** (bits - 1))
    elif zeros.dtype == T.UINT8:
        centre = _unpack(n, zeros.reshape([width, -1]), bits).slice(1, 0, blocks).unsqueeze(2)
    else:
        centre = zeros.cast(T.FLOAT).reshape([width, blocks, 1])
    weights = (codes - centre).cast(a.dtype) * scales.reshape([width, blocks, 1])
    rows = weights.reshape([width, blocks * block])
    rows = rows if blocks * block == depth else rows.slice(1, 0, depth)
    return plus(a @ rows.transpose([1, 0]), bias)
