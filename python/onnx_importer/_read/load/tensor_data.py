"""Checks each tensor's data against its dims, and leaves it in raw_data or as a stub."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from google.protobuf.message import DecodeError
from onnx import TensorProto

from onnx_importer._ir.tensors.dtypes import DTYPES, dtype_name, no_spelling
from onnx_importer._ir.tensors.weights import (
    Span,
    byte_count,
    element_count,
    is_small,
    is_stub,
    size_of,
)
from onnx_importer._read.load import external, number_lists, typed_fields
from onnx_importer._read.load.catalog import Named
from onnx_importer._read.load.data_files import DataFiles
from onnx_importer._read.load.reader import RawModel
from onnx_importer._read.load.wire import DATA_FIELDS
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.errors import OnnxImportError, listing, quote, shorten
from onnx_importer._support.options import ImportOptions
from onnx_importer._support.thresholds import MAX_RANK

_DATA_FIELDS = (*DATA_FIELDS.values(), "string_data", "external_data", "data_location")
_TINY_BYTES = 128
_MAX_ELEMENTS = 1 << 59  # so that the byte count of any type fits 63 bits


def place_tensors(
    items: Sequence[Named], raw: RawModel, files: DataFiles, options: ImportOptions, report: Report
) -> None:
    outside = []
    placed: dict[bytes, bytes] = {}  # exporters repeat a few tiny constants very many times
    for item in items:
        before = item.tensor.SerializeToString()
        if (after := placed.get(before)) is not None:
            if after != before:
                item.tensor.ParseFromString(after)
            continue
        check_header(item)
        if DTYPES[item.tensor.data_type].mlir is None:
            raise no_spelling(f"tensor {quote(item.name)}", dtype_name(item.tensor.data_type))
        if item.tensor.data_location == TensorProto.EXTERNAL:
            outside.append((item.tensor, external.parse_reference(item)))
        else:
            _place_internal(item, raw)
            if len(before) <= _TINY_BYTES and not is_stub(item.tensor):
                placed[before] = item.tensor.SerializeToString()

    doubled = [quote(r.name) for tensor, r in outside if tensor.raw_data or raw.spans_of(tensor)]
    if doubled:
        report.note(
            f"repaired: used the external data, not raw_data, of {listing(doubled)}",
            code="repaired",
        )
    needed = [r for t, r in outside if r.size and (is_small(t) or not options.elide_weights)]
    uses = external.group_by_file(needed, files)
    external.require_usable(uses, files, raw.label)
    if options.verify_checksums:
        external.verify_checksums(uses)
    for tensor, reference in outside:
        # Files that are not needed are still looked up, so that no output can replace them.
        file = files.look_up(reference.location).file
        span = None if file is None else Span(file, reference.offset, reference.size)
        _clear_data(tensor)
        raw.weights.place(tensor, span if reference.size else b"")


def check_header(item: Named) -> None:
    """Require a known element type and possible dims."""
    tensor = item.tensor
    if tensor.data_type not in DTYPES:
        raise _bad(item, f"has the unknown {dtype_name(tensor.data_type)}")
    check_dims(item.name, tensor.dims[:])
    if tensor.data_type == TensorProto.STRING and tensor.data_location == TensorProto.EXTERNAL:
        raise _bad(item, "holds strings, which cannot be external")
    if tensor.HasField("segment"):
        raise _bad(item, "is split into segments, which no runtime supports")


def check_dims(name: str, dims: Sequence[int]) -> None:
    if len(dims) > MAX_RANK:
        raise OnnxImportError(
            f"tensor {quote(name)} has the rank {len(dims):,}, and the limit is {MAX_RANK}",
            code="too-large",
        )
    product = 1
    for size in dims:
        product *= size or 1
        if size < 0 or product > _MAX_ELEMENTS:
            raise OnnxImportError(
                f"tensor {quote(name)} has the impossible dims {shorten(str(dims), 80)}\n"
                "The model is damaged. Export it again.",
                code="invalid-tensor",
            )


def _place_internal(item: Named, raw: RawModel) -> None:
    tensor = item.tensor
    if tensor.data_type == TensorProto.STRING:
        strings = tensor.string_data[:]
        if len(strings) != element_count(tensor):
            raise _bad(item, f"has {len(strings)} strings, but dims {_dims(tensor)}")
        _clear_data(tensor)
        tensor.string_data.extend(strings)
        return
    data = _internal_data(item, raw)
    if size_of(data) != byte_count(tensor):
        raise _bad(
            item,
            f"has {size_of(data)} bytes of data, but {dtype_name(tensor.data_type)} "
            f"with dims {_dims(tensor)} needs {byte_count(tensor)}",
        )
    _clear_data(tensor)
    raw.weights.place(tensor, data)


def _internal_data(item: Named, raw: RawModel) -> bytes | Span:
    """Return the data in the layout of raw_data, which wins over a typed field."""
    tensor, dtype = item.tensor, DTYPES[item.tensor.data_type]
    cuts = raw.spans_of(tensor)
    if cuts and cuts[0][0] in number_lists.NUMBER_LISTS:
        return _listed_numbers(tensor, *cuts[0], raw)
    raw_spans = [span for field, span in cuts if field == "raw_data"]
    spans = [span for field, span in cuts if field == dtype.field]
    if cuts and (tensor.raw_data or getattr(tensor, dtype.field)):
        raise _bad(item, "is defined twice")
    if raw_spans and raw_spans[-1].size:
        return raw_spans[-1]
    if data := tensor.raw_data:
        return data
    is_raw = dtype.field in typed_fields.RAW_LAYOUT_FIELDS
    if not spans:
        if is_raw:
            return typed_fields.packed_field(tensor, dtype.field)
        return typed_fields.narrow(tensor, dtype)
    if is_raw and len(spans) == 1:
        return spans[0]
    chunks = chain.from_iterable(span.chunks() for span in spans)
    try:
        return raw.weights.spool(chunks if is_raw else typed_fields.decode_varints(chunks, dtype))
    except DecodeError as error:
        raise _bad(item, f"has malformed {dtype.field}") from error


def _listed_numbers(tensor: TensorProto, field: str, span: Span, raw: RawModel) -> Span:
    kind = number_lists.NUMBER_LISTS[field]
    chunks = number_lists.whole_chunks(
        kind, lambda *place: Span(span.file, *place).read(), span.offset, span.offset + span.size
    )
    data = raw.weights.spool(number_lists.raw_data(kind, chunk) for chunk in chunks)
    tensor.dims.append(data.size * 8 // DTYPES[kind.data_type].bits)
    return data


def _clear_data(tensor: TensorProto) -> None:
    for field, _ in tensor.ListFields():
        if field.name in _DATA_FIELDS:
            tensor.ClearField(field.name)


def _dims(tensor: TensorProto) -> str:
    return shorten(str(tensor.dims[:]), 80)


def _bad(item: Named, problem: str) -> OnnxImportError:
    return OnnxImportError(
        f"tensor {quote(item.name)} {problem}\nThe model is damaged. Export it again.",
        code="invalid-tensor",
    )
