"""onnx's node test cases."""

from __future__ import annotations

import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    operator: str  # for an expanded case, the operator that it is the body of
    inputs: list[Any]
    outputs: list[Any]

    @property
    def is_random(self) -> bool:
        """Tell whether the expected numbers come from a generator that no back end shares."""
        random_ops = ("Bernoulli", "Random", "Multinomial")
        trains = self.name.startswith("training_dropout") and "zero_ratio" not in self.name
        return trains or any(n.op_type.startswith(random_ops) for n in self.model.graph.node)


@cache
def load_cases() -> dict[str, Case]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        found = {case.name.removeprefix("test_"): case for case in collect_testcases()}
    cases = {}
    for name, case in sorted(found.items()):
        origin = found.get(name.partition("_expanded")[0], case).model
        assert case.model is not None
        assert origin is not None
        assert case.data_sets is not None
        inputs, outputs = ([_value(item) for item in side] for side in case.data_sets[0])
        operator = origin.graph.node[-1].op_type
        cases[name] = Case(name, case.model, operator, inputs, outputs)
    return cases


def _value(item: Any) -> Any:
    if isinstance(item, onnx.TensorProto):
        return onnx.numpy_helper.to_array(item)
    return item if item is None or isinstance(item, list) else np.asarray(item)
