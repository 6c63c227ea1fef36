"""What a rewrite may assume of a node, where no schema has checked it.

With these, an exception in a rule is a bug in the rule.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache

from onnx import TensorProto as T
from onnx import defs

from onnx_importer._ir import types
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.proto.schemas import MICROSOFT, ML
from onnx_importer._ir.tensors.dtypes import DTYPES, dtype_name
from onnx_importer._support.errors import quote

_FLOATS = (T.FLOAT, T.FLOAT16, T.BFLOAT16, T.DOUBLE)
_BYTES = (T.INT8, T.UINT8)
# All the operands of a node that have one capital letter have one type. "*" allows any.
_KINDS: dict[str, tuple[int, ...]] = {
    "T": _FLOATS,
    "t": _FLOATS,
    "f": (T.FLOAT,),
    "A": _BYTES,
    "B": _BYTES,
    "C": _BYTES,
    "b": _BYTES,
    "u": (T.UINT8,),
    "i": (T.INT32, T.INT64),
    "n": (T.INT32,),
    "l": (T.INT64,),
    "c": (T.BOOL,),
    "N": tuple(code for code, dtype in DTYPES.items() if dtype.is_float or dtype.is_integer),
}
_QUANTIZED = "A f0 A0"
_ANY_RANK = "12345678"
# For each operand, its kind and then its possible ranks, if it cannot have any.
# A 0 alone asks for one element.
_SIGNATURES = {
    "Affine BiasGelu FastGelu Gelu ParametricSoftplus QuickGelu Scale ScaledTanh": "T T",
    "BiasAdd GatedAdd": "T T T",
    "BiasSplitGelu": "T3 T1",
    "ScaledSiLU": "T t01",
    "Attention": "T3 T2 T1 n T5 T4",
    "QAttention": "A3 B2 T1 T01 T01 n A01 B01 T5",
    "MultiHeadAttention": "T35 T345 T34 T1 n T4 T4 T4",
    "GroupQueryAttention": "T3 T3 T3 N4 N4 n012 n01 T2 T2 l2 T4 T1 f f T1 T1 n1",
    "RotaryEmbedding": "T34 l012 T2 T2",
    "MRotaryEmbedding": "T34 l3 T2 T2",
    "LinearAttention": "T3 T3 T3 t4 t3 t3",
    "GatedDeltaNet": "T234 T34 T34 n1 t234 t23 t4 f1 f12",
    "LinearAttentionGate": "T f f T",
    "CausalConvWithState": "T345 T3 T1 T345",
    "MatMulNBits": f"T{_ANY_RANK} u T * n1 T1",
    "MatMulBnb4": f"T{_ANY_RANK} u T",
    "GatherBlockQuantized": f"*{_ANY_RANK} i t{_ANY_RANK} *{_ANY_RANK}",
    "MoE": "T23 t2 T3 T2 T3 T2 T3 T2",
    "QMoE": "T23 t2 u3 t23 T2 u3 t23 T2 u3 t23 T2 u23 u23 u23 t2",
    "FusedConv": "T345 T345 T1 T",
    "FusedGemm": "T2 T2 T012",
    "FusedMatMul TransposeMatMul": f"T{_ANY_RANK} T{_ANY_RANK}",
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": "T23 T23 T1 T1 T1",
    "SimplifiedLayerNormalization": f"t{_ANY_RANK} t",
    "EmbedLayerNormalization": "i2 i2 T2 T2 T2 T1 T1 i2 i2",
    "QEmbedLayerNormalization": f"i2 i2 A2 A2 A2 A1 A1 i2{' f01' * 5}{' A01' * 5}",
    "GatedRMSNorm": f"T{_ANY_RANK} t1 T",
    "GroupNorm": "t345 t1 t1",
    "MeanVarianceNormalization ImageScaler Crop": "T4",
    "MatMulIntegerToFloat": f"A{_ANY_RANK} B{_ANY_RANK} T T A B T1",
    "DynamicQuantizeMatMul": f"f{_ANY_RANK} B{_ANY_RANK} f B f1",
    "QGemm": "A2 f01 A01 B2 f01 B01 n012 f01 C01",
    "QLinearSoftmax QLinearLeakyRelu QLinearReduceMean QLinearSigmoid": f"{_QUANTIZED} f0 A0",
    "QLinearAveragePool QLinearGlobalAveragePool": "A345 f0 A0 f0 A0",
    "QLinearAdd QLinearMul": f"{_QUANTIZED} {_QUANTIZED} f01 A01",
    "QLinearWhere": f"c {_QUANTIZED} {_QUANTIZED} f01 A01",
    "QLinearConv": "A345 f01 A01 B345 f01 B01 f01 C01 n1",
    "NhwcMaxPool": "A345",
    "DynamicQuantizeLSTM": "f3 A3 A3 f2 n1 f3 f3 f2 f12 A12 f12 A12",
    "CDist": "T2 T2",
    "MatMulInteger16": f"*{_ANY_RANK} *{_ANY_RANK}",
    "Pad": f"N{_ANY_RANK} l N",
    "Range": "N01 N01 N01",
    "Unique": "N1",
    "UnfoldTensor": f"N{_ANY_RANK}",
    "Inverse": "T2345678",
    "CropAndResize": "T4 T2 i1 i1",
    "DynamicSlice": f"*{_ANY_RANK} i1 i1 i1",
    "ExpandDims": "* i01",
}
_ML_SIGNATURES = {
    "LinearClassifier LinearRegressor Normalizer Scaler Imputer": "N12",
    "SVMClassifier SVMRegressor TreeEnsembleClassifier TreeEnsembleRegressor": "N12",
    "TreeEnsemble": "t2",
    "ArrayFeatureExtractor": f"*{_ANY_RANK} l",
}
_OPERANDS = {
    (domain, name): operands.split()
    for domain, table in ((MICROSOFT, _SIGNATURES), (ML, _ML_SIGNATURES))
    for names, operands in table.items()
    for name in names.split()
}


# For each operand, names for its last axes. Sizes of one name are equal. Under a small letter,
# a later one may also be 1.
_AXES = {
    "BiasGelu FastGelu BiasAdd GatedAdd": "abcd abcd abcd",
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": "bsh bsh h h h",
    "LinearAttention": "BS. BS. BS.",
    "LinearAttentionGate": "bsh h h bsh",
    "GroupQueryAttention": "B.. B.. B..",
    "CropAndResize": ". n. n",
}
_NAMED_AXES = {name: axes.split() for names, axes in _AXES.items() for name in names.split()}
_REQUIRED = {
    "NhwcMaxPool": "kernel_shape",
    "QLinearAveragePool": "kernel_shape",
    "SVMRegressor": "rho",
}
_MOST_ELEMENTS = 1 << 56


def operand_fault(node: Node) -> str | None:
    """Return what is wrong with the node, if anything."""
    checks = _signature_faults, _attribute_faults, _standard_faults, _size_faults
    return next((fault for check in checks for fault in check(node)), None)


@cache
def _text_attributes() -> dict[str, bool]:
    """Tell, for the names of attributes in any schema, whether one of that name may be text."""
    found = {"step": False}
    for schema in defs.get_all_schemas():
        for name, item in schema.attributes.items():
            found[name] = found.get(name, False) or item.type == item.type.STRING
    return found


def _attribute_faults(node: Node) -> Iterator[str]:
    for name, value in node.attributes.values.items() if node.domain == MICROSOFT else ():
        if isinstance(value, str) and not _text_attributes().get(name, True):
            yield f"{name} cannot be text"
        numbers = value if isinstance(value, list) else [value]
        if any(isinstance(x, int) and abs(x) >= 1 << 31 for x in numbers):
            yield f"{name} is too large"
    if (name := _REQUIRED.get(node.op_type, "")) and not node.attr(name):
        yield f"it lacks the attribute {name}"
    if node.attr("direction") == "" or node.attr("channels_last", 0) not in (0, 1):
        yield "its direction or layout is not one that it knows"
    cache = node.input(3) if node.attr("kv_cache_bit_width") == 0 else None
    if cache is not None and types.innermost(cache.type).dtype == T.UINT8:
        yield "a packed cache needs kv_cache_bit_width"
    if min(node.attr("inputdimensions", ()), default=0) < 0:
        yield "inputdimensions cannot be negative"


def _size_faults(node: Node) -> Iterator[str]:
    shapes = [None if v is None else types.innermost(v.type).shape for v in node.inputs]
    for shape in (*shapes, *(types.innermost(value.type).shape for value in node.results)):
        if math.prod(n or 1 for n in shape or () if isinstance(n, int)) > _MOST_ELEMENTS:
            yield "it has a tensor with more elements than any machine can hold"
    firsts: dict[str, object] = {}
    for shape, names in zip(shapes, _NAMED_AXES.get(node.op_type, ()), strict=False):
        for name, size in zip(names[::-1], (shape or ())[::-1], strict=False):
            first = firsts.setdefault(name, size)
            is_static = isinstance(first, int) and isinstance(size, int)
            if name != "." and is_static and size not in (first, name.islower() or None):
                yield f"its operands have the sizes {first} and {size} on one axis"
        if shape and shapes[0] is not None and len(shape) > len(shapes[0]):
            yield "its first operand has fewer axes than another"


def _signature_faults(node: Node) -> Iterator[str]:
    firsts: dict[str, Value] = {}
    for value, wanted in zip(node.inputs, _OPERANDS.get(node.operator, ()), strict=False):
        if value is None:
            continue
        (dtype, shape), kind, ranks = types.innermost(value.type), wanted[0], wanted[1:]
        name = quote(value.name)
        if dtype and dtype not in _KINDS.get(kind, [dtype]):
            yield f"its operand {name} cannot be {dtype_name(dtype)}"
        if ranks not in ("", "0") and shape is not None and str(len(shape)) not in [*ranks]:
            yield f"its operand {name} cannot have rank {len(shape)}"
        if ranks == "0" and shape and isinstance(shape[0], int) and shape != (1,):
            yield f"its operand {name} must have one element"
        first = firsts.setdefault(kind, value) if dtype and kind.isupper() else value
        if types.innermost(first.type).dtype != dtype:
            yield f"its operands {quote(first.name)} and {name} must have one element type"


def _standard_faults(node: Node) -> Iterator[str]:
    """onnx lets these by."""
    shapes = [() if v is None else types.innermost(v.type).shape for v in node.inputs]
    if node.attr("keepdims", 0) not in (0, 1):
        yield "keepdims must be 0 or 1"
    for name in ("size", "p", "hidden_size", "group", "num_groups"):
        if isinstance(number := node.attr(name), int) and number < 1:
            yield f"{name} must be positive"
    condition = node.input(1) if node.is_op("Loop") else None
    if condition is not None and types.innermost(condition.type).dtype not in (0, T.BOOL):
        yield "its condition must be a bool"
    if node.is_op("If", "Loop", "Scan") and len(node.subgraphs) != 1 + node.is_op("If"):
        yield "it lacks a subgraph"
    known = [shape for shape in shapes if shape is not None]
    if len(known) == len(shapes):
        yield from _shape_faults(node, known)


def _shape_faults(node: Node, shapes: list[types.Shape]) -> Iterator[str]:
    def differ(given: object, sizes: types.Shape) -> bool:
        return not isinstance(given, list) or types.contradicts(
            types.TensorType(0, tuple(given)), types.TensorType(0, sizes)
        )

    if node.is_op("RNN", "GRU", "LSTM"):
        if [len(shape) for shape in shapes[:3]] != [3, 3, 3]:
            yield "its input and weights must have three axes"
        elif node.attr("hidden_size") and differ([node.attr("hidden_size")], shapes[2][2:]):
            yield "hidden_size does not fit its weights"
    if node.is_op("Conv", "ConvInteger", "ConvTranspose", "QLinearConv"):
        weights = [*shapes, (), (), ()][3 if node.is_op("QLinearConv") else 1]
        if node.attr("kernel_shape") and differ(node.attr("kernel_shape"), weights[2:]):
            yield "kernel_shape does not fit its weights"
    if node.is_op("QLinearConv"):
        singles = (shape for index in (1, 2, 6, 7) for shape in shapes[index : index + 1])
        if any(isinstance(size, int) and size != 1 for shape in singles for size in shape):
            yield "only its weights can have several scales and zero points"
    if node.op_type == "QLinearConv":
        if len(shapes) < 8:
            yield "it lacks an operand"
        if any(x not in ((), (1,)) and differ(list(x), shapes[3][:1]) for x in shapes[4:6]):
            yield "its weights need one scale and zero point, or one for each filter"
    vectors = shapes[1:] if node.op_type == "InstanceNormalization" else ()
    if any(differ(list(shape), shapes[0][1:2]) for shape in vectors):
        yield "its scale and bias need an entry for each channel"
    if node.op_type == "QMoE" and len(shapes) > 3 and differ(list(shapes[3][:1]), shapes[2][:1]):
        yield "it needs scales for each expert"
    zeros = shapes[4] if node.op_type == "MatMulIntegerToFloat" and len(shapes) > 4 else ()
    if len(zeros) == 1 and zeros != (1,) and differ(list(zeros), shapes[0][-2:-1]):
        yield "its first operand needs one zero point, or one for each row"
    mask = shapes[3] if node.is_op("Attention") and len(shapes) > 3 else ()
    heads = (node.attr("q_num_heads"),) if shapes and len(shapes[0]) == 3 else None
    if heads and len(mask) > 2 and mask[-3] != 1 and differ([mask[-3]], heads):
        yield "its mask does not fit its heads"
    if node.op_type == "Gemm" and len(shapes) > 2 and len(shapes[2]) > max(map(len, shapes[:2])):
        yield "its bias has too many axes"
    if node.op_type == "CausalConvWithState" and len(shapes) > 3 and len(shapes[3]) > 2:
        kernel, kept = shapes[1][-1], shapes[3][1 if node.attr("channels_last", 0) else -1]
        if isinstance(kernel, int) and differ([(kernel - 1) * node.attr("dilation", 1)], (kept,)):
            yield "its state does not fit its kernel"
    if node.is_op("QuantizeLinear", "DequantizeLinear"):
        rank = len(shapes[0]) if node.attr("block_size", 0) else 1
        if any(len(shape) > rank for shape in shapes[1:]):
            yield "its scale or zero point has too many axes"
        elif rank == 1 and shapes[1:] and shapes[1] not in ((), (1,)) and shapes[0]:
            axis = node.attr("axis", 1) % len(shapes[0])
            if not node.attr("block_size", 0) and differ(list(shapes[1]), shapes[0][axis:][:1]):
                yield "its scale does not fit its axis"
