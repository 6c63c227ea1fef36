"""Element types, and the bytes of tensors in memory and in files."""
