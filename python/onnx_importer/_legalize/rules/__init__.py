"""The rules, one file for each family. An earlier rule wins over a later one."""

from types import ModuleType

from onnx_importer._legalize.rule import Rule
from onnx_importer._legalize.rules import functions, operands
from onnx_importer._legalize.rules.functions import EXPAND_EVERY_FUNCTION

__all__ = ["ALL_RULES", "EXPAND_EVERY_FUNCTION"]


def _rules_in(*families: ModuleType) -> tuple[Rule, ...]:
    found = (item for family in families for item in vars(family).values())
    return tuple(r for r in found if isinstance(r, Rule) and r is not EXPAND_EVERY_FUNCTION)


ALL_RULES = _rules_in(operands, functions)
