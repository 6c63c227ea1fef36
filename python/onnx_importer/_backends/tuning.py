"""The flags that make a module faster, where its forms are known to stay right with them."""

from __future__ import annotations

import math
import platform
import re
from collections.abc import Sequence

from onnx import TensorProto

from onnx_importer._backends.targets import Device, find_target
from onnx_importer._ir import types
from onnx_importer._ir.model import Model
from onnx_importer._ir.nodes import Node
from onnx_importer._support.options import ImportOptions

# --iree-opt-data-tiling is no faster, and fails for an attention whose batch is dynamic.
DATA_TILING = "--iree-opt-experimental-early-data-tiling"
# A user who sets one of these has left the ground on which data tiling was tried.
_OTHER_SETTING = re.compile(r"data-tiling|opt-level|hal-target|llvmcpu-target")
_MOST_TILED_BYTES = 10**9  # the tiles are a copy of the weights, in memory
_PRODUCTS = ("Gemm", "MatMul")
# All whose lowerings hold a product. Only the sizes of those two tell what it is like.
_MULTIPLYING = re.compile(r"Gemm|MatMul|Attention|Einsum|RNN|GRU|LSTM|DFT|STFT|AffineGrid")


def speed_flags(model: Model, options: ImportOptions, given: Sequence[str]) -> list[str]:
    device = find_target(options).device
    if device is None or not options.optimize or platform.machine() != "x86_64":
        return []
    if any(map(_OTHER_SETTING.search, given)) or model.has_kv_cache:  # one row gains nothing
        return []
    if model.constant_bytes > _MOST_TILED_BYTES:
        return []
    products = [node for node in model.graph.walk() if _MULTIPLYING.search(node.op_type)]
    large = [node for node in products if _has_large_matrix(node, device)]
    # In a branch, a weight would be cut into tiles again at every run, unless it has them already.
    tiled = {node.input(1) for node in large if not _is_in_branch(node)}
    gains = large and all(node.input(1) in tiled for node in large)
    return [DATA_TILING] if gains and all(map(_stays_right, products)) else []


def _has_large_matrix(product: Node, device: Device) -> bool:
    shapes = (types.static_shape(x.type) for x in product.inputs[:2] if x is not None)
    return any(math.prod(shape or ()) >= device.large_matrix_elements for shape in shapes)


def _is_in_branch(node: Node) -> bool:
    owner = node.graph.owner
    return owner is not None and (owner.is_op("If") or _is_in_branch(owner))


def _stays_right(product: Node) -> bool:
    """One row of dynamic length comes out with its padding, if an elementwise node follows."""
    dtype, shape = types.innermost(product.results[0].type)
    operands = [types.innermost(x.type).dtype for x in product.inputs if x is not None]
    is_of_bytes = product.is_op("MatMulInteger") and operands == [TensorProto.INT8] * 2
    is_of_floats = product.is_op(*_PRODUCTS) and dtype == TensorProto.FLOAT
    if not (is_of_bytes or is_of_floats) or not shape:
        return False
    return isinstance(shape[-1], int) or any(size != 1 for size in shape[:-1])
