"""The public functions and classes. Importing them loads nothing heavy."""
