"""Models as exporters write them. Those from the Hugging Face hub are skipped offline."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from hub import download
from numeric import assert_matches

ROOT = Path(__file__).parents[2]


def sentences(batch, length):
    ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
    mask = np.ones_like(ids)
    mask[-1, length // 2 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


@pytest.mark.parametrize(
    ("name", "options"),
    [("model.onnx", {"opset_version": 17}), ("model.onnx", {}), ("model_quantized.onnx", {})],
)
@pytest.mark.sampled(1)
def test_minilm(name, options):
    model = download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}")
    # One rounding that tips the other way spreads through a quantized model, so it gets one input.
    feeds = [sentences(2, 9)] if "quantized" in name else [sentences(2, 9), sentences(1, 17)]
    assert_matches(model, *feeds, rtol=0, atol=1e-4, **options)


@pytest.mark.parametrize("name", ["dlrm_opset11.onnx", "dlrm_dynamo.onnx"])
def test_dlrm_for_any_bag_offsets(name):
    generator = np.random.default_rng(0)
    patterns = [[0, 2, 3, 6], [0, 0, 0, 0], [0, 8, 8, 8], [0, 1, 1, 7], [3, 4, 5, 8]]
    feeds = [
        {
            "x": generator.random((4, 13), np.float32),
            "lS_o": np.int64([patterns[(first + i) % 5] for i in range(3)]),
            "lS_i": generator.integers(0, 30, (3, 8)),
        }
        for first in range(5)
    ]
    assert_matches(ROOT / "test/python/data" / name, *feeds, atol=1e-6)


@pytest.mark.parametrize("name", ["silero_vad", "magika"])
@pytest.mark.sampled(1)
def test_zoo_models_that_need_no_exporter(name, tmp_path):
    command = [sys.executable, ROOT / "tools/zoo", "--only", f"{name}.published", "--dir", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    if "not exported" in done.stdout and "'download'" in done.stdout:
        pytest.skip(f"cannot download {name}")
    assert "matches: 1" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["dlrm", "embedding"])
@pytest.mark.sampled(1)
def test_example(name):
    done = subprocess.run(
        [sys.executable, ROOT / f"examples/{name}.py"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "IREE matches ONNX Runtime" in done.stdout
