"""Any node as it is, in a newer opset. The driver converts the whole model."""

from __future__ import annotations

from typing import Any

from onnx_importer._builder import Builder, DeclinedError, NeedsOpsetError, Tensor
from onnx_importer._lowerings.table import find_lowering
from onnx_importer._ops.decomposition import Decomposition, Results, decomposition


@decomposition(since=1)
def raise_for_lowering(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    lowering = find_lowering(*b.node.node.operator)
    assert lowering is not None
    raise NeedsOpsetError(lowering.min_opset)


def raise_to(opset: int) -> Decomposition:
    @decomposition(since=1)
    def raise_opset(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
        b.require_opset(opset)
        raise DeclinedError("a newer opset does not help")

    return raise_opset
