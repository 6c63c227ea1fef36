"""Load: read the graph, find and validate each tensor's bytes, and inline the small ones."""

from __future__ import annotations

from onnx_importer._load.catalog import catalog_tensors
from onnx_importer._load.data_files import DataFiles
from onnx_importer._load.reader import read_model
from onnx_importer._load.sparse import densify_all
from onnx_importer._load.tensor_data import place_tensors
from onnx_importer._proto.model_file import ModelFile
from onnx_importer._reporting.diagnostics import Report
from onnx_importer._settings.options import ImportOptions, Source


def load(source: Source, options: ImportOptions, report: Report) -> ModelFile:
    """Return the model with every numeric tensor either in raw_data or a stub."""
    raw = read_model(source, options, report)
    catalog = catalog_tensors(raw.proto)
    data_files = DataFiles(raw.path, options)
    place_tensors(catalog.dense, raw, data_files, options, report)
    densify_all(catalog, raw.weights, options.elide_weights)
    files = [*raw.files, *data_files.found()]
    return ModelFile(raw.proto, raw.label, raw.weights, files, catalog.graph_count > 1)
