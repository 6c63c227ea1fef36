"""The small models in test/python/reproducers. Each is named for a fault that it shows.

Their inputs are seeded, with 3 for each dynamic size. An entry in `metadata_props` gives an input
as JSON instead. "check": "no" is for a model that onnx's checker refuses. "constants" names the
inputs that stand for initializers too large to write out. "flags" are those of iree-compile with
which the fault shows, and "target" is the importer's.
"reference": "onnx" is for one that ONNX Runtime gets wrong.
The doc string of one that is named for a form says what goes wrong, in the words of its warning.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, numpy_helper, parser

from onnx_importer._ir.tensors.arrays import Array, numpy_dtype

DIRECTORY = Path(__file__).parents[2] / "test/python/reproducers"
NAMES = sorted(path.stem for path in DIRECTORY.iterdir())


def random_feeds(model: ModelProto, seed: int = 0, **given: Any) -> dict[str, Array]:
    """Return seeded inputs, with 3 for each dynamic size. Keyword arguments override them."""
    rng, feeds = np.random.default_rng(seed), {}
    for value in model.graph.input:
        dtype = numpy_dtype(value.type.tensor_type.elem_type)
        shape = [
            d.dim_value if d.HasField("dim_value") else 3 for d in value.type.tensor_type.shape.dim
        ]
        if value.name in given:
            array = given[value.name]
        elif dtype == np.int8:  # without VNNI, ONNX Runtime saturates larger products with uint8
            array = rng.integers(-64, 64, shape)
        elif dtype.kind in "iub":
            array = rng.integers(*{"i": (-100, 100), "u": (0, 200), "b": (0, 2)}[dtype.kind], shape)
        else:
            array = rng.standard_normal(shape)
        feeds[value.name] = np.asarray(array).astype(dtype)
    return feeds


class Reproducer:
    def __init__(self, name: str) -> None:
        self.name = name
        self.model = parser.parse_model((DIRECTORY / f"{name}.onnxtxt").read_text())
        notes = {entry.key: entry.value for entry in self.model.metadata_props}
        self.check = notes.pop("check", "yes") == "yes"
        self.is_judged_by_onnx = notes.pop("reference", "") == "onnx"
        self.flags: list[str] = notes.pop("flags", "").split()
        self.target: str | None = notes.pop("target", None)
        constants, graph = notes.pop("constants", "").split(), self.model.graph
        self.feeds = random_feeds(self.model, **{k: json.loads(v) for k, v in notes.items()})
        for value in (value for value in graph.input if not self.feeds[value.name].size):
            dims = value.type.tensor_type.shape.dim  # JSON has no shape for what is empty
            self.feeds[value.name] = self.feeds[value.name].reshape([d.dim_value for d in dims])
        for name in constants:
            graph.input.remove(next(value for value in graph.input if value.name == name))
            graph.initializer.append(numpy_helper.from_array(self.feeds.pop(name), name))
