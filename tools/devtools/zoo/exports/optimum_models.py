"""What optimum writes: decoders with a past, merged decoders, and models with heads."""

from __future__ import annotations

from pathlib import Path

import transformers
from optimum.exporters.onnx import onnx_export_from_model

from devtools.zoo.exports import Feeds, signature
from devtools.zoo.exports.torch_export import randomize
from devtools.zoo.exports.transformers_models import IMAGE_SIZE, small_config

_GENERATION = ("AutoModelForCausalLM", "text-generation-with-past")
_TRANSLATION = ("AutoModelForSeq2SeqLM", "text2text-generation-with-past")
_TASKS = {
    "marian": _TRANSLATION,
    "t5": _TRANSLATION,
    "whisper": ("AutoModelForSpeechSeq2Seq", "automatic-speech-recognition-with-past"),
    "distilbert": ("AutoModelForQuestionAnswering", "question-answering"),
    "mobilevit": ("AutoModelForImageClassification", "image-classification"),
    "hubert": ("AutoModelForCTC", "automatic-speech-recognition"),
}


def export(architecture: str, variant: str, path: Path) -> list[Feeds]:
    head, task = _TASKS.get(architecture, _GENERATION)
    config = small_config(architecture)
    network = getattr(transformers, head).from_config(config).eval()
    randomize(network)
    folder = path.parent / "export"
    shapes = {"nb_max_frames": 80, "feature_size": 16} if architecture == "whisper" else {}
    onnx_export_from_model(network, folder, task=task, do_validation=False, **shapes)
    (folder / ("decoder_model_merged.onnx" if config.is_encoder_decoder else "model.onnx")).rename(
        path
    )
    sizes = [(2, 5, 3), (1, 1, 9)]
    if config.is_encoder_decoder:
        sizes = [(2, 1, 3), (1, 1, 9)]
    elif architecture == "hubert":
        sizes = [(2, 4000, 0), (1, 6100, 0)]
    elif architecture == "distilbert":
        sizes = [(2, 5, 0), (1, 12, 0)]
    fixed = {"num_channels": 3, "height": IMAGE_SIZE, "width": IMAGE_SIZE}
    return signature.input_sets(path, sizes, **fixed, **{"encoder_sequence_length / 2": 13})
