"""If, Loop, Scan and sequences."""

from __future__ import annotations

from onnx_importer._builder import Operation
from onnx_importer._graph.types import innermost
from onnx_importer._ops import branch, loop, scan, sequence
from onnx_importer._ops.decomposition import read_group
from onnx_importer._ops.loop import packing
from onnx_importer._ops.loop.parts import LoopParts
from onnx_importer._targets.limit import Effect, Limit, operators


def _is_decided_and_vague(n: Operation) -> bool:
    return not all(result.is_static for result in n.results) and n.x.is_known


def _carries_dynamic_branch(n: Operation) -> bool:
    dynamic = (value for value in LoopParts(n).updated if not value.is_static)
    return any(value.made_by("If") is not None for value in dynamic)


def _is_dynamic_scan(n: Operation) -> bool:
    return not all(result is not None and result.is_static for result in n.outputs)


def _is_split_or_uneven(n: Operation) -> bool:
    """The lowerings give all elements one type, and mishandle most forms of SplitToSequence."""
    if n.x.made_by("SplitToSequence", *sequence.EDITS) is not None:
        return True
    return n.x.made_by(*sequence.ORIGINS) is not None and not n.y.is_static


def _may_share_a_buffer(n: Operation) -> bool:
    """IREE's analysis of ranges keeps an aligned size as it first found it.

    So a tensor that lies behind one of dynamic size loses its offset as it enters an iteration,
    and one that grows overruns its buffer.
    """
    if _carries_dynamic_branch(n):  # which does not compile, packed or not
        return False
    loop = LoopParts(n)
    if any(None in (innermost(known).shape or ()) for known in loop.carried_types):
        return True
    firsts = [loop.initial[position].source for position in loop.dynamic_positions]
    return len(firsts) > 1 or any(x.is_computed for x in firsts)


def _branches_differ_in_rank(n: Operation) -> bool:
    first, second = (n.builder.tensors(graph.outputs) for graph in n.node.subgraphs.values())
    return any(a.rank != b.rank for a, b in zip(first, second, strict=False))


LIMITS = (
    Limit(
        id="if-differing-branches",
        on=operators("If"),
        effect=Effect.FAILS,
        why="both branches must give one shape",
        when=_is_decided_and_vague,
        fixes=[branch.take_branch],
    ),
    Limit(
        id="if-differing-ranks",
        on=operators("If"),
        effect=Effect.FAILS,
        why="both branches must give one rank",
        when=_branches_differ_in_rank,
        fixes=[branch.only_usable_branch],
    ),
    Limit(
        id="if-condition-rank",
        on=operators("If"),
        effect=Effect.FAILS,
        why="the condition must be a scalar",
        when=lambda n: not n.x.is_single,
        fixes=[branch.scalar_condition],
    ),
    Limit(
        id="loop-condition",
        on=operators("Loop"),
        effect=Effect.WRONG_NUMBERS,
        why="a Loop's condition is ignored",
        when=lambda n: not LoopParts(n).is_counted,
        fixes=[loop.as_counted_loop, loop.only_counted],
    ),
    Limit(
        id="loop-collections",
        on=operators("Loop"),
        effect=Effect.FAILS,
        why="a Loop can have no scan outputs or sequences",
        when=lambda n: LoopParts(n).collects,
        fixes=[loop.as_counted_loop],
    ),
    Limit(
        id="loop-omitted-condition",
        on=operators("Loop"),
        effect=Effect.FAILS,
        why="a Loop's condition cannot be omitted",
        when=lambda n: not n.has(1),
        fixes=[loop.with_condition],
    ),
    Limit(
        id="loop-dynamic-branch",
        on=operators("Loop"),
        effect=Effect.FAILS,
        why="dynamic sizes that a Loop carries under a condition are lost",
        when=_carries_dynamic_branch,
    ),
    Limit(
        id="loop-dynamic-state",
        on=operators("Loop"),
        effect=Effect.WRONG_NUMBERS,
        why="a carried tensor of dynamic size is read from the wrong place",
        when=_may_share_a_buffer,
        fixes=[packing.with_one_dynamic_state],
        is_corrected_around=True,
    ),
    Limit(
        id="scan-layout",
        on=operators("Scan"),
        effect=Effect.WRONG_NUMBERS,
        why="directions and axes are ignored",
        when=lambda n: not read_group(n, scan.Layout).is_plain,
        fixes=[scan.forward_on_first_axis],
    ),
    Limit(
        id="scan-dynamic",
        on=operators("Scan"),
        effect=Effect.WRONG_NUMBERS,
        why="the results are taken to have static shapes",
        when=_is_dynamic_scan,
        fixes=[scan.as_loop],
    ),
    Limit(
        id="sequence-element-shapes",
        on=operators("SequenceAt SequenceLength"),
        effect=Effect.FAILS,
        why="the shapes of a sequence's elements are lost",
        when=_is_split_or_uneven,
        fixes=[sequence.element, sequence.length],
    ),
    Limit(
        id="sequence-map",
        on=operators("SequenceMap"),
        effect=Effect.FAILS,
        why="a sequence that the model builds cannot be mapped over",
        when=lambda n: n.x.made_by(*sequence.EDITS, *sequence.ORIGINS) is not None,
        fixes=[sequence.map_elements],
    ),
)
