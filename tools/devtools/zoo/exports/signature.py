"""Inputs for the models of optimum and the model builder, from the names of their sizes."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnx

from devtools.zoo.exports import Feeds


def input_sets(path: Path, sizes: list[tuple[int, int, int]], **fixed: int) -> list[Feeds]:
    """Each of `sizes` is a batch, a length and the length of the past."""
    inputs = onnx.load(path, load_external_data=False).graph.input
    return [{value.name: _array(value, *triple, fixed) for value in inputs} for triple in sizes]


def _array(
    value: onnx.ValueInfoProto, batch: int, length: int, past: int, fixed: dict[str, int]
) -> object:
    def size(name: str) -> int:
        if name in fixed:
            return fixed[name]
        if "batch" in name:
            return batch * (4 if "num_heads" in name else 1)
        if "+" in name or "total" in name:
            return past + length
        return 13 if "encoder" in name else past if "past" in name else length

    tensor = value.type.tensor_type
    shape = [dim.dim_value or size(dim.dim_param) for dim in tensor.shape.dim]
    generator = np.random.default_rng(list(value.name.encode()))
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    if "mask" in value.name or value.name == "use_cache_branch":
        return np.ones(shape, dtype)
    if "position" in value.name:
        return np.broadcast_to(np.arange(past, past + length, dtype=dtype), shape)
    if dtype.kind == "i":
        return generator.integers(4, 90, shape, dtype)
    return generator.standard_normal(shape).astype(dtype)
