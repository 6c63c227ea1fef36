"""Operators that pick elements by their values."""

from __future__ import annotations

import math
from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND, IREE, IREE_AND_LINALG, STABLEHLO
from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import END, Builder, Tensor, op, product
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, decomposition, workaround


@workaround(
    op.TopK,
    when=lambda n: sum(bool(result.users) for result in n.results) == 1,
    seen_in=IREE_AND_LINALG,
    fails="an unused result is put on the stack",
)
def top_k_unused_result(b: Builder, x: Tensor, k: Tensor, **attributes: Any) -> Results:
    """Make each result depend on the other, by a test that is never true but is not folded."""
    values, indices = b.same_op(x, k)
    real = values.cast(T.FLOAT)
    return [(indices < 0).where(0, values), (real < real).where(0, indices)]


@workaround(
    op.TopK,
    when=lambda n: not n.x.is_static and n.x.producer("Cast", "CastLike") is not None,
    seen_in=EVERY_BACKEND,
    fails="an operand that is promoted is put on the stack",
)
def top_k_of_cast(b: Builder, x: Tensor, k: Tensor, *, axis: int, **attributes: Any) -> Results:
    return b.same_op(x.gathered(axis), k)


@workaround(
    op.TopK,
    when=lambda n: (
        not n.x.is_static
        and n.x.producer("ConstantOfShape", "Expand", "Loop", "Slice", "Sub", *VIEWS) is not None
    ),
    seen_in=IREE,
    fails="an operand without a buffer of its own is put on the stack",
)
def top_k_of_view(b: Builder, *operands: Tensor, **attributes: Any) -> Results:
    return top_k_of_cast.apply(b)


@workaround(op.TopK, seen_in=STABLEHLO, wrong="equal elements come in any order")
def stablehlo_top_k_ties(b: Builder, x: Tensor, k: Tensor, *, axis: int, **_: Any) -> Results:
    """The nth copy of a value among the results lies where the nth one in the operand does."""
    values = b.same_op(x, k)[0]
    best, places = values.move_axis(axis, -1).unsqueeze(-1), b.arange(values.extent(axis))
    is_earlier = best.equals(best.move_axis(-1, -2)) & (places < places.unsqueeze(1))
    matches = best.equals(x.move_axis(axis, -1).unsqueeze(-2)).cast(T.INT64)
    is_before = matches.apply("CumSum", x.rank) < is_earlier.cast(T.INT64).reduce("Sum", [-1]) + 1
    indices = is_before.cast(T.INT64).reduce("Sum", [-1], keep=False).move_axis(-1, axis)
    return [values, indices.apply("Min", x.extent(axis) - 1)]


@decomposition(op.Compress)
def compress_as_gather(
    b: Builder, x: Tensor, condition: Tensor, *, axis: int | None = None
) -> Tensor:
    places = condition.apply("NonZero").take(0, 0)
    return x.reshape([-1]).take(places, 0) if axis is None else x.take(places, axis)


@decomposition(op.Unique)
def unique_by_comparison(
    b: Builder, data: Tensor, *, sorted: int, axis: int | None = None
) -> Results:
    """Each matrix has a row and a column for every item, and is reduced as it is made."""
    along = 0 if axis is None else axis
    x = data.reshape([product(data.extents())]) if axis is None else data
    rows = x.move_axis(along, 0)
    rows = rows.reshape([rows.extent(0), product(rows.extents()[1:])])
    own, other, numbers = rows.unsqueeze(1), rows.unsqueeze(0), b.arange(rows.extent(0))
    columns = b.arange(rows.extent(1))
    above, below = (
        test.where(columns, END).reduce("Min", [2], keep=False)
        for test in (own > other, own < other)
    )
    first = above.equals(below).where(numbers, END).reduce("Min", [1], keep=False)
    is_first = first.equals(numbers)
    is_after = above < below if sorted else first.unsqueeze(1) > numbers
    inverse = (is_after & is_first).cast(T.INT64).reduce("Sum", [1], keep=False)
    count = is_first.cast(T.INT64).reduce("Sum", [0], keep=False)
    members = b.arange(count).unsqueeze(1).equals(inverse)
    indices = members.where(numbers, END).reduce("Min", [1], keep=False).reshape([count])
    return [
        x.take(indices, along),
        indices,
        inverse,
        members.cast(T.INT64).reduce("Sum", [1], keep=False),
    ]


@decomposition(op.NonMaxSuppression)
def suppression_as_loop(
    b: Builder,
    boxes: Tensor,  # [batch, boxes, 4]
    scores: Tensor,  # [batch, classes, boxes]
    max_output_boxes_per_class: Tensor | None,
    iou_threshold: Tensor | None,
    score_threshold: Tensor | None,
    *,
    center_point_box: int,
) -> Tensor:
    """Each step picks every class's best box that is left, and drops those that overlap it."""
    batch, classes, _ = scores.extents()
    kept = None
    if score_threshold is not None:
        is_candidate = scores > score_threshold.scalar()
        # Mostly few boxes are good enough for any class. The first stays, so that some box does.
        is_kept = is_candidate.cast(T.INT32).reduce("Sum", [0, 1], keep=False) > 0
        kept = (is_kept | b.arange(scores.extent(2)).equals(0)).apply("NonZero").take(0, 0)
        boxes, scores = boxes.take(kept, 1), scores.take(kept, 2)
        scores = (scores > score_threshold.scalar()).where(scores, -math.inf)
    count = scores.extent(2)
    first, second = boxes.slice(2, 0, 2), boxes.slice(2, 2, 4)
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = first.apply("Min", second), first.apply("Max", second)
    # Each is [batch, 1, boxes].
    edges = [corner.take(axis, 2).unsqueeze(1) for corner in (low, high) for axis in (0, 1)]
    allowed = b.const(0) if max_output_boxes_per_class is None else max_output_boxes_per_class
    # For cuda, IREE cannot sum int64 along a dynamic axis.
    candidates = (scores > -math.inf).cast(T.INT32).reduce("Sum", [2], keep=False)
    most = candidates.reduce("Max", [0, 1], keep=False).cast(T.INT64)
    steps = allowed.scalar().apply("Min", most).apply("Max", 0)
    limit = boxes.like(0) if iou_threshold is None else iou_threshold.scalar()
    numbers = b.arange(count)

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        left, picks = state
        best = left.apply("ArgMax", axis=2)
        is_best = numbers.equals(best)
        chosen = [is_best.where(edge, 0).reduce("Sum", [2]).vouched() for edge in edges]
        pick = (left.reduce("Max", [2]) > -math.inf).where(best, -1)
        is_dropped = is_best | (_overlap(edges, chosen) > limit)
        return [is_dropped.where(-math.inf, left), numbers.equals(index).where(pick, picks)]

    none = b.full([batch, classes, count], -1, T.INT64)
    _, picks = counted_loop(b, steps, [scores, none], [scores.type, none.type], step)
    places = (picks.reshape([batch * classes * count]) > -1).apply("NonZero").take(0, 0)
    group = places // count
    box = picks.reshape([-1]).take(places, 0)
    columns = (
        group // classes,
        group.apply("Mod", classes),
        box if kept is None else kept.take(box, 0),
    )
    return b.concat([column.unsqueeze(1) for column in columns], 1)


def _overlap(first: list[Tensor], second: list[Tensor]) -> Tensor:
    """Return the intersection over the union, or 0. A box is two low edges, then two high ones."""
    height, width = (
        (
            first[axis + 2].apply("Min", second[axis + 2]) - first[axis].apply("Max", second[axis])
        ).apply("Relu")
        for axis in (0, 1)
    )
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in (first, second)]
    common = height * width
    return (common > 0).where(common / (areas[0] + areas[1] - common), 0)


FORMS = [
    form(op.TopK, axis=ANY, largest=ANY, sorted=ANY, promote=True),
    form(op.Compress, op.Unique, name="partial-lowering", axis=ANY, sorted=ANY),
    form(op.NonMaxSuppression, name="suppression-forms", center_point_box=ANY),
]
RULES = [
    stablehlo_top_k_ties,
    top_k_unused_result,
    top_k_of_cast,
    top_k_of_view,
    compress_as_gather,
    unique_by_comparison,
    suppression_as_loop,
]
