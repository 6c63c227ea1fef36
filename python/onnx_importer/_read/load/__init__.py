"""Load: read the graph, find and validate each tensor's bytes, and inline the small ones."""

from __future__ import annotations

from onnx_importer._ir.proto.model_file import ModelFile
from onnx_importer._read.load.catalog import catalog_tensors
from onnx_importer._read.load.data_files import DataFiles
from onnx_importer._read.load.reader import read_model
from onnx_importer._read.load.sparse import densify_all
from onnx_importer._read.load.tensor_data import place_tensors
from onnx_importer._support.diagnostics import Report
from onnx_importer._support.options import ImportOptions, Source


def load(source: Source, options: ImportOptions, report: Report) -> ModelFile:
    """Return the model with every numeric tensor either in raw_data or a stub."""
    raw = read_model(source, options, report)
    catalog = catalog_tensors(raw.proto)
    data_files = DataFiles(raw.path, options)
    place_tensors(catalog.dense, raw, data_files, options, report)
    densify_all(catalog, raw.weights, options.elide_weights)
    files = [*raw.files, *data_files.found()]
    return ModelFile(raw.proto, raw.label, raw.weights, files, catalog.graph_count > 1)
