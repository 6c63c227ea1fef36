"""Measures which cells each back end supports."""
