"""What IREE fuses into a neighbour's kernel, and how to keep it from that."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorProto as T

from onnx_importer._infer.operators.broadcasting import ELEMENTWISE
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import NodeView, Tensor

_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh
    DequantizeLinear Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg
    Not QuantizeLinear Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Swish Tan Tanh ThresholdedRelu"""
POINTWISE = (*ELEMENTWISE.split(), *_UNARY.split(), "PRelu", "Transpose")
FUSED = (*POINTWISE, *VIEWS)
_MOST_STEPS = 64


def may_be_fused_with(n: NodeView, x: Tensor, is_sought: Callable[[NodeView], bool]) -> bool:
    """Search the pointwise nodes that lead to x, and the nodes that they start from."""
    pending = [x]
    for _ in range(_MOST_STEPS):
        if not pending:
            return False
        last = pending.pop()
        if last.value.producer is not None and not last.value.is_opaque:
            if is_sought(node := n.builder.view(last.value.producer)):
                return True
            pending += node.operands if node.op_type in FUSED else ()
    return True


def stored(x: Tensor) -> Tensor:
    """Return x from a buffer, which no fusion crosses. One of bools would lose its last bytes."""
    return x.cast(T.INT32).opaque() > 0 if x.dtype == T.BOOL else x.opaque()
