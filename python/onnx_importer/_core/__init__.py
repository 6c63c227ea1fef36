"""What every stage shares: errors, options, types, tensors and graph helpers."""
