"""Temporary directories and child processes."""
