"""One embedding table that protobuf cannot hold: 11,316,796 x 128 floats, or 5.8 GB."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from onnx import parser

import walkthrough

WIDTH = 128


def build(directory: Path, full: bool) -> walkthrough.Feeds:
    rows = 11_316_796 if full else 10_000
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        embedding (int64[count] ids) => (float[count, {WIDTH}] vectors) {{
            vectors = Gather(table, ids)
        }}""")
    # The table goes straight to its file, and only a reference to it enters the model.
    table = walkthrough.random_external_tensor(directory, "table", [rows, WIDTH], seed=0)
    model.graph.initializer.append(table)
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    return {"ids": np.linspace(0, rows - 1, 64).astype(np.int64)}


if __name__ == "__main__":
    walkthrough.main(__doc__, build)
