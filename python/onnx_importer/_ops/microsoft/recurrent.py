"""DynamicQuantizeLSTM, which quantizes the operand of each of its products on the fly."""

from __future__ import annotations

from functools import partial

from onnx import TensorProto as T

from onnx_importer._ops import recurrent
from onnx_importer._ops.microsoft.quantized import dynamic_quantize_matmul
from onnx_importer._rewrite import Builder, Tensor, ms
from onnx_importer._rewrite.forms import ANY
from onnx_importer._rewrite.rules import Results, decomposition


@decomposition(ms.DynamicQuantizeLSTM, neutral={"hidden_size": ANY})
def dynamic_quantize_lstm(
    b: Builder,
    x: Tensor,
    w: Tensor,  # [directions, features, 4 * hidden]
    r: Tensor,  # [directions, hidden, 4 * hidden]
    bias: Tensor | None,
    sequence_lens: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,  # [directions], or [directions, 4 * hidden]
    w_zero_point: Tensor,
    r_scale: Tensor,
    r_zero_point: Tensor,
    *,
    settings: recurrent.Settings,
    direction: str = "forward",
) -> Results:
    def multiply(operands: tuple[Tensor, ...], real: Tensor) -> Tensor:
        result: Tensor = dynamic_quantize_matmul(b, real.cast(T.FLOAT), *operands, None)
        return result

    def products(index: int) -> recurrent.Products:
        sides = (w, w_scale, w_zero_point), (r, r_scale, r_zero_point)
        given, recurred = (tuple(item.take(index, 0) for item in side) for side in sides)
        return recurrent.Products(
            partial(multiply, given), partial(multiply, recurred), r.size(1), quantizes=True
        )

    network = recurrent.Network(b, "LSTM", settings, products, bias, peepholes)
    return network.run(x, sequence_lens, [initial_h, initial_c], direction)
