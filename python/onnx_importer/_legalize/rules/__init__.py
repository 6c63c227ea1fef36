"""The rules, one file for each family. An earlier rule wins over a later one."""

from importlib import import_module

from onnx_importer._legalize.rule import Rule, always
from onnx_importer._legalize.rules.functions import EXPAND_EVERY_FUNCTION
from onnx_importer._legalize.rules.operands import FOLD_EVERY_SHAPE
from onnx_importer._proto.model_file import Operator

__all__ = ["ALL_RULES", "EXPAND_EVERY_FUNCTION", "FOLD_EVERY_SHAPE", "is_always_rewritten"]

_ON_REQUEST = (EXPAND_EVERY_FUNCTION, FOLD_EVERY_SHAPE)
_FAMILIES = (
    "operands",
    "branches",
    "loop_conditions",
    "while_loops",
    "loop_outputs",
    "scans",
    "sequences",
    "slices",
    "reshapes",
    "dynamic_sizes",
    "later_meanings",
    "elementwise",
    "casts",
    "axes",
    "padding",
    "scatters",
    "linear_algebra",
    "convolutions",
    "pooling",
    "resize",
    "grid_sample",
    "fourier",
    "recurrent",
    "quantization",
    "contrib_basic",
    "contrib_normalization",
    "contrib_quantized",
    "contrib_attention",
    "functions",
    "gaps",
)
ALL_RULES = tuple(
    item
    for family in _FAMILIES
    for item in vars(import_module(f"{__name__}.{family}")).values()
    if isinstance(item, Rule) and item not in _ON_REQUEST
)


def is_always_rewritten(operator: Operator, opset: int) -> bool:
    return any(r.rewrite and r.applies is always and r.covers(operator, opset) for r in ALL_RULES)
