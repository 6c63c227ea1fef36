"""Temporary directories, child processes and installed packages."""
