"""Arithmetic that the decompositions of several operators share."""
