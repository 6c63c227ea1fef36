"""The operands whose value, not only their type, matters to inference or to a lowering."""

from __future__ import annotations

from onnx_importer._ir.nodes import Node, Value

REDUCTIONS = (
    "ReduceL1",
    "ReduceL2",
    "ReduceLogSum",
    "ReduceLogSumExp",
    "ReduceMax",
    "ReduceMean",
    "ReduceMin",
    "ReduceProd",
    "ReduceSum",
    "ReduceSumSquare",
)

VALUE_OPERANDS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(REDUCTIONS, (1,)),
    "AffineGrid": (1,),
    "BlackmanWindow": (0,),
    "CenterCropPad": (1,),
    "Col2Im": (1, 2),
    "ConstantOfShape": (0,),
    "CumProd": (1,),
    "CumSum": (1,),
    "DFT": (1, 2),
    "Dropout": (1, 2),
    "Expand": (1,),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "If": (0,),
    "LogCumSumExp": (1,),
    "Loop": (0, 1),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "NonMaxSuppression": (2, 3, 4),
    "OneHot": (1, 2),
    "Pad": (1, 2, 3),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "SequenceAt": (1,),
    "SequenceErase": (1,),
    "SequenceInsert": (2,),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "SplitToSequence": (1,),
    "Squeeze": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Trilu": (1,),
    "Unpack": (1,),
    "Unsqueeze": (1,),
    "Upsample": (1,),
}


# ONNX Runtime reads these ends of a Slice as "as far as it goes", in either direction.
OPEN_ENDS = (2**31 - 1, 2**63 - 1)


def is_random(node: Node) -> bool:
    is_training = node.op_type == "Dropout" and len(node.inputs) > 2
    return is_training or node.op_type.startswith(("Bernoulli", "Multinomial", "Random"))


def value_operands(node: Node) -> list[Value]:
    positions = VALUE_OPERANDS.get(node.op_type)
    if positions is None or node.domain:
        return []
    return [value for i in positions if (value := node.input(i)) is not None]


def is_while_loop(node: Node) -> bool:
    """Tell whether a rule has made a Loop that only its condition ends, and that has no index."""
    return node.is_op("Loop") and (count := node.output(0)) is not None and count.is_vouched
