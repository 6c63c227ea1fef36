"""Densifies sparse tensors, which the torch dialect cannot hold."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from onnx import AttributeProto, SparseTensorProto, TensorProto

from onnx_importer._ir.tensors import layout
from onnx_importer._ir.tensors.arrays import Array
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.tensors.weights import WeightStore, chunks_of, element_count, is_small
from onnx_importer._read.load.catalog import Catalog
from onnx_importer._read.load.tensor_data import check_dims
from onnx_importer._support import thresholds
from onnx_importer._support.errors import OnnxImportError, human_size, quote

_INDEX_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.INT16, TensorProto.INT8)
_BLOCK_ELEMENTS = 1 << 20
_STRING_BYTES = 1024  # strings stay in memory, so they count for more than they hold


def densify_all(catalog: Catalog, weights: WeightStore, elide: bool) -> None:
    jobs = []
    for graph in catalog.sparse_graphs:
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            jobs.append((name, sparse, graph.initializer.add(name=name)))
    for name, attribute in catalog.sparse_attributes:
        if attribute.type == AttributeProto.SPARSE_TENSOR:
            attribute.type = AttributeProto.TENSOR
            jobs.append((name, attribute.sparse_tensor, attribute.t))
        else:
            attribute.type = AttributeProto.TENSORS
            jobs += [(name, sparse, attribute.tensors.add()) for sparse in attribute.sparse_tensors]

    total = 0
    for name, sparse, _ in jobs:
        check_dims(name, sparse.dims[:])
        width = math.ceil(DTYPES[sparse.values.data_type].bits / 8) or _STRING_BYTES
        total += math.prod(sparse.dims) * width
        if total > thresholds.MAX_DENSIFIED_BYTES:
            raise OnnxImportError(
                f"sparse tensor {quote(name)} brings the densified data to {human_size(total)}, "
                f"above the limit of {thresholds.MAX_DENSIFIED_BYTES >> 30} GiB\n"
                "Store it as a dense tensor with external data.",
                code="too-large",
            )
    for name, sparse, dense in jobs:
        dense.data_type = sparse.values.data_type
        dense.dims.extend(sparse.dims)
        if elide and not is_small(dense):
            weights.place(dense, None)
        else:
            _densify(name, sparse, dense, weights)

    for graph in catalog.sparse_graphs:
        graph.ClearField("sparse_initializer")
    for _, attribute in catalog.sparse_attributes:
        attribute.ClearField("sparse_tensor")
        attribute.ClearField("sparse_tensors")


def _densify(
    name: str, sparse: SparseTensorProto, dense: TensorProto, weights: WeightStore
) -> None:
    positions = _positions(name, sparse, weights)
    order = np.argsort(positions, kind="stable")
    positions = positions[order]
    if np.any(positions[1:] == positions[:-1]):
        raise _bad(name, "has an index twice")
    if dense.data_type == TensorProto.STRING:
        given = dict(zip(positions.tolist(), order.tolist(), strict=True))
        strings = sparse.values.string_data
        count = element_count(dense)
        dense.string_data.extend(strings[given[i]] if i in given else b"" for i in range(count))
        return
    bits = DTYPES[dense.data_type].bits
    unpacked = b"".join(layout.unpacked_chunks(sparse.values, weights.data(sparse.values)))
    values = np.frombuffer(unpacked, np.uint8).reshape(-1, max(bits // 8, 1))[order]
    blocks = _blocks(element_count(dense), positions, values)
    if bits == 4:
        blocks = map(layout.pack_nibbles, blocks)
    weights.place(dense, b"".join(blocks) if is_small(dense) else weights.spool(blocks))


def _positions(name: str, sparse: SparseTensorProto, weights: WeightStore) -> Array:
    """Return the flat position of each value."""
    count, dims, indices = element_count(sparse.values), tuple(sparse.dims), sparse.indices
    if count == 0:
        return np.zeros(0, np.int64)
    if indices.data_type not in _INDEX_TYPES:
        raise _bad(name, "has no integer indices")
    data = b"".join(chunks_of(weights.data(indices)))
    flat = np.frombuffer(data, DTYPES[indices.data_type].numpy).astype(np.int64)
    if tuple(indices.dims) == (count,):
        dims = (math.prod(dims),)
    elif tuple(indices.dims) != (count, len(dims)):
        raise _bad(name, f"has {count} values, but indices of shape {indices.dims[:]}")
    try:
        return np.atleast_1d(np.ravel_multi_index(tuple(flat.reshape(count, -1).T), dims))
    except ValueError:
        raise _bad(name, "has an index outside its dims") from None


def _blocks(count: int, positions: Array, values: Array) -> Iterator[bytes]:
    for start in range(0, count, _BLOCK_ELEMENTS):
        stop = min(start + _BLOCK_ELEMENTS, count)
        first, last = np.searchsorted(positions, [start, stop])
        block = np.zeros((stop - start, values.shape[1]), np.uint8)
        block[positions[first:last] - start] = values[first:last]
        yield block.tobytes()


def _bad(name: str, problem: str) -> OnnxImportError:
    return OnnxImportError(
        f"sparse tensor {quote(name)} {problem}\nExport the model again.", code="invalid-tensor"
    )
