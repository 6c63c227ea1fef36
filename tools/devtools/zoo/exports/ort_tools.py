"""Exports that ONNX Runtime's optimizer or quantizers have rewritten."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

from devtools.zoo.exports import Feeds, torch_modules, transformers_models


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, sets: Iterable[Feeds]) -> None:
        self._sets = iter(sets)

    def get_next(self) -> Feeds | None:
        return next(self._sets, None)


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    plain = path.with_name("plain.onnx")
    source = torch_modules if architecture in torch_modules.MODULES else transformers_models
    sets: list[Feeds] = source.export(architecture, "script", plain)
    if variant == "fused":
        kind = "vit" if architecture == "vit" else "bert"
        fused = optimizer.optimize_model(str(plain), kind, 4, 64, opt_level=1)
        fused.save_model_to_file(str(path))
    elif variant == "float16":
        onnx.save(float16.convert_float_to_float16(onnx.load(plain), keep_io_types=True), path)
    elif variant == "dynamic_int8":
        # Unsigned weights, since ONNX Runtime saturates signed ones on some CPUs.
        quantization.quantize_dynamic(plain, path, weight_type=quantization.QuantType.QUInt8)
    elif variant == "nbits":
        quantizer = MatMulNBitsQuantizer(onnx.load(plain), block_size=32, is_symmetric=False)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))
    else:
        is_qdq = variant == "qdq"
        dtype = quantization.QuantType.QInt8 if is_qdq else quantization.QuantType.QUInt8
        quantization.quantize_static(
            plain,
            path,
            _Calibration(sets[:1]),
            quantization.QuantFormat.QDQ if is_qdq else quantization.QuantFormat.QOperator,
            per_channel=is_qdq,
            activation_type=dtype,
            weight_type=dtype,
        )
    return sets
