"""Text-to-speech models from the Hugging Face hub. Each takes minutes, so they need --whole."""

import numpy as np
import onnx
import pytest
from onnx import helper

from hub import download
from numeric import assert_matches, onnxruntime_outputs
from onnx_importer import ImportOptions, import_model
from onnx_importer._backends.toolchains import iree

pytestmark = pytest.mark.sampled(0)

KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
# The STFT of the voice's harmonics, and then the magnitudes and phases of its bins.
BINS = "/decoder/decoder/generator/STFT_output_0"
POLAR = "/decoder/decoder/generator/Concat_3_output_0"
HELLO_WORLD = [50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46]


def kokoro_feeds(phonemes):
    style = np.random.default_rng(0).standard_normal((1, 256), np.float32) * np.float32(0.1)
    return {"input_ids": np.int64([[0, *phonemes, 0]]), "style": style, "speed": np.float32([1])}


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual - expected).max() / np.abs(expected).max()


def test_piper_without_its_noise():
    model = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    feeds = [
        {
            "input": np.random.default_rng(length).integers(1, 100, (1, length)),
            "input_lengths": np.int64([length]),
            "scales": np.float32([0, 1, 0]),  # of the noise, the length and the durations' noise
        }
        for length in (21, 34)
    ]
    assert_matches(model, *feeds, rtol=0, atol=1e-3)


def test_kokoro_is_ill_conditioned_in_onnxruntime_itself():
    model, feeds = download(*KOKORO), kokoro_feeds(HELLO_WORLD)
    nudged = feeds | {"style": np.nextafter(feeds["style"], np.float32(1))}
    (first,), (second,) = (onnxruntime_outputs(model, each) for each in (feeds, nudged))
    assert relative_error(first, second) > 0.1


def test_kokoro_before_and_after_the_phases(tmp_path):
    model = onnx.load(download(*KOKORO))
    model.graph.output.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * rank)
        for name, rank in ((BINS, 4), (POLAR, 3))
    )
    feed_sets = [kokoro_feeds(HELLO_WORLD), kokoro_feeds(HELLO_WORLD[:6])]
    references = [onnxruntime_outputs(model, feeds) for feeds in feed_sets]

    for node in model.graph.node:
        node.input[:] = ["polar" if name == POLAR else name for name in node.input]
    model.graph.input.append(
        helper.make_tensor_value_info("polar", onnx.TensorProto.FLOAT, [1, 22, "frames"])
    )
    result = import_model(model, ImportOptions(strict=True, externalize_params=True))
    result.save(tmp_path / "m.mlirbc")
    iree.compile_module(tmp_path / "m.mlirbc", tmp_path / "m.vmfb")
    program = iree.Program(tmp_path / "m.vmfb", {"model": result.parameter_index()})
    for feeds, (audio, bins, polar) in zip(feed_sets, references, strict=True):
        ours = [r.as_array(onnx.TensorProto.FLOAT) for r in program.run([*feeds.values(), polar])]
        assert relative_error(ours[0], audio) < 1e-3
        # The harmonics are sines of a long running sum, which magnifies roundings too.
        assert relative_error(ours[1], bins) < 3e-2
