"""Checks the rule against numpy, and records numpy's result in a folder for --inputs."""

import sys
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from split_swish import split_swish, split_swish_type

from onnx_importer.rules import check_rule


def reference(x: NDArray[np.float32]) -> NDArray[np.float32]:
    gate, value = np.split(x, 2, axis=-1)
    return np.asarray(gate / (1 + np.exp(-1.5 * gate)) * value, np.float32)


x = np.random.default_rng(0).standard_normal((3, 8), np.float32)
model = Path(__file__).with_name("model.onnxtxt")
check_rule(split_swish, model, {"x": x}, reference, [split_swish_type])

folder = Path(sys.argv[1])
folder.mkdir(exist_ok=True)
for name, array in {"input_0": x, "output_0": reference(x)}.items():
    onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{name}.pb")
