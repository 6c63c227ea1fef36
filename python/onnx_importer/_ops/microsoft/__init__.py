"""ONNX Runtime's own operators, in the domain com.microsoft.

onnx has no schemas for them, so each decomposition states its attributes' defaults itself.
"""
