"""Reads a model: loads the file, repairs it, inlines its functions and converts its opset."""
