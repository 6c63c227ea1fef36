"""Teaches the importer com.example.SplitSwish: the first half of the features gates the second."""

from onnx_importer.rules import Builder, Tensor, decomposition, type_rule


@type_rule("com.example.SplitSwish")
def split_swish_type(x: Tensor, *, beta: float = 1.0) -> tuple[int, tuple[object, ...]]:
    return x.dtype, (*x.shape[:-1], x.size(-1) // 2)


@decomposition("com.example.SplitSwish")
def split_swish(b: Builder, x: Tensor, *, beta: float = 1.0) -> Tensor:
    half = x.size(-1) // 2
    gate, value = x.slice(-1, 0, half), x.slice(-1, half)
    return gate * (gate * beta).apply("Sigmoid") * value


RULES = [split_swish_type, split_swish]
