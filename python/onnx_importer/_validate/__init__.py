"""Validate: compare IREE's numbers for the module with ONNX Runtime's for the model."""
