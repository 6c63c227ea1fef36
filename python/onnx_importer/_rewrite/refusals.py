"""The ways in which a rule or its condition may end without an answer."""

from __future__ import annotations

from typing import Literal


class UnknownError(Exception):
    """Something that was asked for is known only at run time."""

    def __init__(self, what: Literal["type", "size", "value"], message: str) -> None:
        super().__init__(message)
        self.what = what


class DeclinedError(Exception):
    """The rule has no answer for this form. The message tells the user why."""


class NeedsOpsetError(Exception):
    """The rewrite must wait until the model's opset is raised."""

    def __init__(self, opset: int) -> None:
        super().__init__(f"its rewrite needs opset {opset}")
        self.opset = opset


class InvalidNodeError(Exception):
    """The node lacks an operand or an attribute, or they do not fit together."""


class FaultyRuleError(Exception):
    """A rule or its condition has broken the driver's contract."""
