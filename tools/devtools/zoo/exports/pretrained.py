"""The merged decoders of trained encoder-decoders, from optimum and ONNX Runtime's quantizers."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from optimum.exporters.onnx import main_export

from devtools.zoo.exports import Feeds, signature

_REPOSITORIES = {"flan-t5-small": "google/flan-t5-small", "whisper-tiny": "openai/whisper-tiny"}


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    folder, is_speech = path.parent / "export", architecture.startswith("whisper")
    task = "automatic-speech-recognition" if is_speech else "text2text-generation"
    main_export(_REPOSITORIES[architecture], folder, f"{task}-with-past", do_validation=False)
    plain = folder / "decoder_model_merged.onnx"
    if variant == "nbits":
        quantizer = MatMulNBitsQuantizer(onnx.load(plain), block_size=32)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))
    else:
        settings = {"EnableSubgraph": True, "MatMulConstBOnly": True}
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_dynamic(plain, path, weight_type=unsigned, extra_options=settings)
    sizes = [(2, 1, 3), (1, 1, 9)]
    cached, first = signature.input_sets(path, sizes, **{"encoder_sequence_length / 2": 13})
    for feeds in (cached, first):  # an encoder's states are about that small
        feeds["encoder_hidden_states"] *= np.float32(0.2)
    return [cached, first | {"use_cache_branch": np.array([False])}]
