"""The graph between the stages: nodes, values, types, sizes and tensors."""
