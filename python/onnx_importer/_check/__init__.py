"""Inspects, validates and reduces a model."""
