"""Any Loop, in one of the two forms that lower rightly. Both carry only tensors.

1. If `count` can work the number of iterations out in advance, it runs just so often, and has no
   condition. Otherwise it has only a condition, and carries its own count: see `while_loop`.
2. `collect` turns scan outputs, and sequences that are only appended to, into carried tensors.
3. `packing` keeps IREE from losing those of dynamic size.
"""

from __future__ import annotations

from onnx import TensorProto as T

from onnx_importer._backends.support import Cell, Outcome
from onnx_importer._backends.targets import IREE, IREE_AND_LINALG
from onnx_importer._infer.operators.broadcasting import ELEMENTWISE
from onnx_importer._ir.nodes import Graph
from onnx_importer._ir.types import TensorType
from onnx_importer._ops.loop.collect import run_collecting
from onnx_importer._ops.loop.count import count_trips
from onnx_importer._ops.loop.packing import loop_dynamic_state
from onnx_importer._ops.loop.parts import VIEWS, LoopParts
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, op
from onnx_importer._rewrite.forms import PLAIN, form, untyped
from onnx_importer._rewrite.rules import Results, decomposition, workaround


def _has_other_ends(n: NodeView) -> bool:
    return not (LoopParts(n).is_counted or LoopParts(n).is_while)


@decomposition(op.Loop, when=lambda n: LoopParts(n).collects or _has_other_ends(n))
def loop_as_counted(b: Builder, *operands: Tensor | None, body: Graph) -> Results:
    loop = LoopParts(b.node)
    return run_collecting(b, loop, count_trips(b, loop))


def _loses_sizes(n: NodeView) -> bool:
    """IREE follows a size through a counted Loop only if a kernel of the body reads that tensor.

    Nor does it look for the sizes of an If's or another Loop's results in there.
    """
    loop = LoopParts(n)
    if loop.collects or not loop.is_counted:
        return False
    inner = map(n.builder.view, (node for node in loop.body.walk() if node.subgraphs))
    return not all(_is_read(loop.carried[position]) for position in loop.dynamic_positions) or any(
        not all(y.is_static for y in x.results) and (x.op_type == "If" or LoopParts(x).is_while)
        for x in inner
    )


def _is_read(tensor: Tensor) -> bool:
    return any(
        _is_read(user.y) if user.op_type in VIEWS else user.op_type not in ("Loop", "Shape", "Size")
        for user in tensor.users
        if user is not None
    )


@workaround(op.Loop, when=_loses_sizes, seen_in=IREE_AND_LINALG, fails="a dynamic size is lost")
def loop_nested_state(b: Builder, *operands: Tensor | None, body: Graph) -> Results:
    return run_collecting(b, LoopParts(b.node), None)


def _shared_starts(n: NodeView) -> list[int]:
    """IREE may schedule a first value's kernel with its other user, which waits for the Loop.

    And after a Loop that has not run, it frees that value as if it were the result.
    """
    if _has_other_ends(n):
        return []
    starts = enumerate(n.operands[2:], 2)
    return [i for i, x in starts if isinstance(x.type, TensorType) and _has_other_user(x, n)]


def _has_other_user(x: Tensor, reader: NodeView, steps: int = 2) -> bool:
    """Elementwise nodes in a row may be one kernel, with several results."""
    graph, is_shared = reader.node.graph, False
    while x.is_computed and 0 not in x.shape:
        others = (user.node for user in x.users if user and user.node is not reader.node)
        is_shared |= None in x.users
        is_shared |= any(node.graph is graph and not node.is_op("Shape") for node in others)
        assert x.value.producer is not None
        reader = reader.builder.view(x.value.producer)
        if not is_shared and steps and reader.op_type in ELEMENTWISE.split():
            return any(_has_other_user(item, reader, steps - 1) for item in reader.operands)
        if reader.op_type not in VIEWS:
            return is_shared and reader.op_type != "ConstantOfShape"
        x = reader.x
    return False


@workaround(
    op.Loop,
    when=lambda n: n.has(1) and bool(_shared_starts(n)),
    seen_in=IREE,
    fails="a first value that has another user makes a circular dependency, or is freed",
)
def loop_shared_start(b: Builder, *operands: Tensor, body: Graph) -> Results:
    shared = _shared_starts(b.node)
    return b.same_op(*(_own_buffer(x) if i in shared else x for i, x in enumerate(operands)))


def _own_buffer(x: Tensor) -> Tensor:
    """A Gather of the only element is no copy."""
    if any(size != 1 for size in x.shape):
        return x.gathered()
    return x.expand([2, *x.sizes]).reduce("Max", [0], keep=False)


def _handed_on(n: NodeView) -> list[int]:
    """Return the results of a while loop that the Loop around it carries on as they are.

    They lie side by side in one buffer, and the outer Loop takes each for the first.
    """
    owner = n.node.graph.owner
    if owner is None or not owner.is_op("Loop") or not LoopParts(n).is_while:
        return []
    results = ((i, y) for i, y in enumerate(n.outputs) if y is not None and y.is_static)
    return [i for i, y in results if i and all(y.sizes) and _is_returned(y)]


def _is_returned(x: Tensor) -> bool:
    return any(
        user is None or (user.op_type in VIEWS and user.x.value is x.value and _is_returned(user.y))
        for user in x.users
    )


@workaround(
    op.Loop,
    when=lambda n: bool(_handed_on(n)),
    seen_in=IREE,
    wrong="an inner Loop's result is carried on without its offset",
)
def loop_result_handed_on(b: Builder, *operands: Tensor, body: Graph) -> Results:
    copied = _handed_on(b.node)
    return [_own_buffer(y) if i in copied else y for i, y in enumerate(b.same_op(*operands))]


def _has_no_loops(n: NodeView) -> bool:
    """Unrolling is for a back end that lacks even the plainest Loop."""
    plainest = Cell(n.node.operator, PLAIN, (), "run-time")
    return n.builder.legality.outcome(plainest) >= Outcome.FAILS


@decomposition(op.Loop, when=_has_no_loops)
def loop_unrolled(b: Builder, *operands: Tensor | None, body: Graph) -> Results:
    loop = LoopParts(b.node)
    if (trips := count_trips(b, loop)) is None:
        raise DeclinedError("its length cannot be worked out in advance")
    if trips.as_int() < 1 and loop.scanned:
        raise DeclinedError("it has scan outputs, but never runs")
    state, rows = loop.initial, []
    for index in range(trips.as_int()):
        results = loop.run_body(b.const(index), state, [*loop.updated, *loop.scanned])
        state, pieces = results[: len(state)], results[len(state) :]
        rows.append([piece.unsqueeze(0) for piece in pieces])
    return [*state, *(b.concat(column, 0) for column in zip(*rows, strict=True))]


@decomposition(op.Loop, when=lambda n: not n.has(1), since=1)
def loop_with_condition(
    b: Builder, limit: Tensor | None, cond: Tensor | None, *initial: Tensor, body: Graph
) -> Results:
    return b.same_op(limit, b.const(True, T.BOOL) if cond is None else cond, *initial)


_PARTS = {
    "loop-condition": _has_other_ends,
    "loop-collections": lambda n: LoopParts(n).collects,
    "loop-omitted-condition": lambda n: not n.has(1),
}
loop_in_chunks = loop_as_counted.tuned(
    "loop-in-chunks",
    lambda n: LoopParts(n).collects,
    "all that a Loop carries is copied in each iteration",
)
FORMS = [form(op.Loop, apart=_PARTS, typed_by=untyped)]
RULES = [
    loop_in_chunks,
    loop_nested_state,
    loop_dynamic_state,
    loop_shared_start,
    loop_result_handed_on,
    loop_unrolled,
    loop_as_counted,
    loop_with_condition,
]
