"""Benchmark: time a module beside ONNX Runtime, and say where its time goes."""

from onnx_importer._check.benchmark.session import benchmark

__all__ = ["benchmark"]
