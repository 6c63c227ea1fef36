"""Which operators have a lowering, and what every lowering needs of its node."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from onnx import defs

from onnx_importer._builder import Operation, Tensor
from onnx_importer._graph.nodes import ASSERT_EQUAL, Operator
from onnx_importer._graph.operands import VALUE_OPERANDS
from onnx_importer._lowerings.table import find_lowering
from onnx_importer._ops import (
    axes,
    cast,
    conv,
    elementwise,
    functions,
    grid_sample,
    microsoft,
    ml,
    operands,
    opset,
    regions,
    scatter,
    selection,
    sequence,
)
from onnx_importer._proto.schemas import MICROSOFT, find_schema
from onnx_importer._targets.limit import Effect, Limit, operators

# These take any run-time shape, and torch-mlir sees through plain shape arithmetic itself.
_TAKE_ANY_OPERAND = ("ConstantOfShape", "Expand", "If", "Range", "Reshape", "Tile")
_PLAIN = ("Cast", "Concat", "Gather", "Identity", "Slice", "Squeeze", "Unsqueeze")
_MAX_PLAIN_VALUES = 64
_SEARCHES = ("BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch")


def _is_too_old(operator: Operator, opsets: Mapping[str, int]) -> bool:
    lowering = find_lowering(*operator)
    return lowering is not None and opsets[""] < lowering.min_opset


def _may_omit(operator: Operator, opsets: Mapping[str, int]) -> bool:
    schema = find_schema(*operator, opsets.get(operator[0], 0))
    if find_lowering(*operator) is None or operator == ("", "Loop"):  # which lists both or fails
        return False
    optional = defs.OpSchema.FormalParameterOption.Optional
    return schema is None or any(x.option == optional for x in (*schema.inputs, *schema.outputs))


def _ends_in_omission(n: Operation) -> bool:
    return None in n.node.inputs[-1:] or None in n.node.outputs[-1:]


def _has_computed_operand(n: Operation) -> bool:
    computed = operands.computed_constants(n).values()
    return not all(n.op_type in _TAKE_ANY_OPERAND and _is_plain(item) for item in computed)


def _is_plain(tensor: Tensor) -> bool:
    pending = [tensor.value]
    for _ in range(_MAX_PLAIN_VALUES):
        if not pending:
            return True
        node = pending.pop().producer
        if node is not None and node.op_type in _PLAIN:
            pending += (value for value in node.inputs if value is not None)
        elif node is not None and node.op_type not in ("Constant", "Shape"):
            return False
    return False


def _other_file(operator: Operator) -> str:
    if operator[0] == f"{MICROSOFT}.nchwc":
        return (
            "ONNX Runtime's optimizer wrote this file for one CPU: import the model that it was "
            "given, or save it again with ORT_ENABLE_EXTENDED"
        )
    if operator[0] == MICROSOFT and operator[1] in _SEARCHES:
        return (
            "import the decoder that this file was built from, and its encoder if it has one, "
            "and run the search outside the model"
        )
    return ""


def _old_form(limit_id: str, name: str, since: int, when: Callable[[Operation], bool]) -> Limit:
    """A lowering never sees the opset, so it knows just one version of its operator."""
    return Limit(
        id=limit_id,
        on=operators(name),
        effect=Effect.WRONG_NUMBERS,
        why=f"the lowering knows only the form of opset {since}",
        when=lambda n: n.opset < since and when(n),
        fixes=[opset.raise_to(since)],
    )


OLD_OPSET = Limit(
    id="old-opset",
    on=_is_too_old,
    effect=Effect.NO_LOWERING,
    why="the opset is too old to lower {}",
    fixes=[opset.raise_for_lowering],
    reads_old_forms=True,
)

BEFORE_OTHERS = (
    OLD_OPSET,
    _old_form(
        "hardmax-old-form", "Hardmax", 13, lambda n: n.x.axis(n.attr("axis", 1)) != n.x.rank - 1
    ),
    _old_form("split-old-form", "Split", 13, lambda n: bool(n.attr("split"))),
    _old_form(
        "upsample-old-form", "Upsample", 11, lambda n: n.attr("mode", "nearest") != "nearest"
    ),
    Limit(
        id="log-softmax-old-form",
        on=operators("LogSoftmax"),
        effect=Effect.FAILS,
        why="the form before opset 13 needs static sizes",
        when=lambda n: n.opset < 13 and not n.x.is_static,
        fixes=[opset.raise_to(13)],
    ),
    Limit(
        id="group-norm-old-form",
        on=operators("GroupNormalization"),
        effect=Effect.FAILS,
        why="the scale and the bias must have an entry for each channel, as from opset 21",
        when=lambda n: n.opset < 21,
        fixes=[opset.raise_to(21)],
    ),
    Limit(
        id="trailing-omission",
        on=_may_omit,
        effect=Effect.FAILS,
        why="a last operand or result cannot be an omitted one",
        when=_ends_in_omission,
        fixes=[operands.trim_omissions],
    ),
    Limit(
        id="computed-operand",
        on=operators(" ".join(VALUE_OPERANDS)),
        effect=Effect.FAILS,
        why="shapes, axes and bounds must be literals",
        when=_has_computed_operand,
        fixes=[operands.fold_operands],
    ),
)

AFTER_OTHERS = (
    Limit(
        id="no-lowering",
        on=lambda operator, _: operator != ASSERT_EQUAL and find_lowering(*operator) is None,
        effect=Effect.NO_LOWERING,
        why="there is no lowering for {}",
        fixes=[
            *(axes.cumulative_product, cast.bit_cast, elementwise.expm1, elementwise.log1p),
            *(scatter.tensor_scatter, sequence.concatenate, grid_sample.affine_grid),
            *microsoft.DECOMPOSITIONS,
            *ml.DECOMPOSITIONS,
            functions.function_body,
        ],
        advice=_other_file,
    ),
    Limit(
        id="partial-lowering",
        on=operators("Col2Im Compress DeformConv RoiAlign Unique"),
        effect=Effect.FAILS,
        why="the lowering goes only part of the way",
        fixes=[
            conv.columns_to_image,
            regions.deformable_conv,
            regions.roi_align,
            selection.by_comparing_pairs,
            selection.compress,
        ],
    ),
)
