"""Any node again, in the narrowest legal type that holds every value of its own."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.support import Cell, Outcome
from onnx_importer._rewrite.binding import schema_of
from onnx_importer._rewrite.builder import Builder
from onnx_importer._rewrite.legality import Legality
from onnx_importer._rewrite.refusals import DeclinedError
from onnx_importer._rewrite.rules import Results, decomposition
from onnx_importer._rewrite.tensor import Tensor
from onnx_importer._rewrite.view import NodeView

_WIDER: dict[int, tuple[int, ...]] = {
    **dict.fromkeys((T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16), (T.INT32, T.INT64)),
    **dict.fromkeys((T.INT32, T.UINT32), (T.INT64,)),
    **dict.fromkeys((T.FLOAT16, T.BFLOAT16), (T.FLOAT,)),
}


def _narrow_type(n: NodeView) -> int:
    """Return the type that the node's form allows to be promoted, or 0."""
    forms = n.builder.legality.forms_of(n)
    if not forms or not (forms[0].promote(n) if callable(forms[0].promote) else forms[0].promote):
        return 0
    return forms[0].typed_by(n)[0].dtype


def _takes(n: NodeView, index: int, dtype: int) -> bool:
    if (schema := schema_of(n)) is None:
        return dtype == T.FLOAT
    allowed = schema.inputs[min(index, len(schema.inputs) - 1)].types
    return f"tensor({T.DataType.Name(dtype).lower()})" in allowed


def _better_types(legality: Legality, cell: Cell, narrow: int) -> list[int]:
    """Return those that do better than the cell's own, the best first."""

    def outcome(wide: int) -> Outcome:
        dtypes = dict.fromkeys(wide if x == narrow else x for x in cell.dtypes)
        return legality.outcome(cell._replace(dtypes=tuple(dtypes)))

    better = (wide for wide in _WIDER[narrow] if outcome(wide) < legality.outcome(cell))
    return sorted(better, key=lambda wide: max(outcome(wide), Outcome.INEXACT))


@decomposition(when=lambda n: _narrow_type(n) in _WIDER, for_extremes=True)
def promotion(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    narrow, cell = _narrow_type(b.node), b.legality.judge(b.node).cell
    # A part that has a fault in every type can only be left.
    part = cell.form if cell and b.legality.target.worst(cell)[1].fault(cell) else None
    for wide in _WIDER[narrow] if part or not cell else _better_types(b.legality, cell, narrow):
        promoted = {
            index: x.cast(wide)
            for index, x in enumerate(operands)
            if x is not None and x.dtype == narrow and _takes(b.node, index, wide)
        }
        if promoted:
            results = b.same_op(*(promoted.get(index, x) for index, x in enumerate(operands)))
            new = b.view(b.nodes[-1])
            if any(part in (form.name, *form.parts(new)) for form in b.legality.forms_of(new)):
                break
            pairs = zip(results, b.node.outputs, strict=True)
            return [None if old is None else x.cast(old.dtype) for x, old in pairs]
    raise DeclinedError("no wider type does better")
