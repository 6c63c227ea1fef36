"""Brings every form of Constant to the only one that always lowers: a tensor named "value"."""

from __future__ import annotations

import numpy as np
from onnx import AttributeProto, NodeProto, TensorProto, numpy_helper

from onnx_importer._ir.tensors.arrays import from_array
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.tensors.weights import WeightStore, element_count, is_stub


def normalize_constant(node: NodeProto, weights: WeightStore) -> None:
    """Normalize a Constant node. One that is malformed is left to the checker."""
    if len(node.attribute) != 1:
        return
    attribute = node.attribute[0]
    if attribute.type == AttributeProto.TENSOR:
        if attribute.name == "sparse_value":  # densified by now
            attribute.name = "value"
        use_raw_data(attribute.t)
        return
    tensor = _as_tensor(attribute)
    if tensor is None:
        return
    if tensor.data_type != TensorProto.STRING:
        data = tensor.raw_data
        tensor.ClearField("raw_data")
        weights.place(tensor, data)
    attribute.CopyFrom(AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor))


def use_raw_data(tensor: TensorProto) -> None:
    """Move a tensor that onnx itself made from a typed field to raw_data."""
    if tensor.HasField("raw_data") or is_stub(tensor) or tensor.data_type == TensorProto.STRING:
        return
    dtype = DTYPES[tensor.data_type]
    if not element_count(tensor):
        array = np.zeros(0)
    elif dtype.code in (TensorProto.FLOAT, TensorProto.INT64):
        array = np.array(getattr(tensor, dtype.field), dtype.numpy)
    else:
        array = numpy_helper.to_array(tensor)
    tensor.raw_data = from_array(array).raw_data
    tensor.ClearField(dtype.field)


def _as_tensor(attribute: AttributeProto) -> TensorProto | None:
    match attribute.name, attribute.type:
        case "value_float", AttributeProto.FLOAT:
            return from_array(np.array(attribute.f, np.float32))
        case "value_floats", AttributeProto.FLOATS:
            return from_array(np.array(attribute.floats[:], np.float32))
        case "value_int", AttributeProto.INT:
            return from_array(np.array(attribute.i, np.int64))
        case "value_ints", AttributeProto.INTS:
            return from_array(np.array(attribute.ints[:], np.int64))
        case "value_string", AttributeProto.STRING:
            return TensorProto(data_type=TensorProto.STRING, string_data=[attribute.s])
        case "value_strings", AttributeProto.STRINGS:
            strings = attribute.strings[:]
            dims = [len(strings)]
            return TensorProto(data_type=TensorProto.STRING, dims=dims, string_data=strings)
    return None
