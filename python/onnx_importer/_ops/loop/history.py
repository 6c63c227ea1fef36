"""A counted Loop whose states and results all have one shape, as the rows of one tensor.

    rows = [each state..., the result of each step...]

That is all it carries, so it needs no packing, and no size is read back from the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx_importer._ops.loop.parts import counted_loop
from onnx_importer._rewrite import Builder, Extent, Tensor

# From a place in time and the states, to the new states and then the result.
TimeStep = Callable[[Tensor, list[Tensor]], Sequence[Tensor]]


def run_with_history(
    b: Builder,
    steps: Extent,
    first: Sequence[Tensor],
    step: TimeStep,
    is_reversed: bool = False,
    unrolled: int = 1,
) -> list[Tensor]:
    """Return the last states, and then the results in the order of time.

    Each iteration copies the rows, so it may take several steps. Those past the end repeat the
    last time, and are ignored.
    """
    count, length = len(first), b.as_tensor(steps)
    blank = b.full([length + count, *first[0].extents()], 0, first[0].dtype)

    def states_in(rows: Tensor, is_first: Tensor) -> list[Tensor]:
        """IREE may read the first rows from the wrong place: see packing.py."""
        return [is_first.where(x, _row(rows, index)) for index, x in enumerate(first)]

    def iteration(index: Tensor, carried: list[Tensor]) -> list[Tensor]:
        (rows,), done = carried, index * unrolled if unrolled > 1 else index
        states, results = states_in(rows, index.vouched() < 1), list[Tensor]()
        times = [length - (1 + i) - done if is_reversed else done + i for i in range(unrolled)]
        for offset, time in enumerate(times):
            *new, result = step(time.clamp(0, length - 1) if offset else time, states)
            if offset:
                is_live = done + offset < length
                new = [is_live.where(*pair) for pair in zip(new, states, strict=True)]
            states, results = new, [*results, result]
        # Unless they are stacked first, each row computes the whole step again.
        fresh, numbers = stacked(b, [*states, *results]), b.arange(rows.extent(0))
        places = [*range(count), *(time + count for time in times)]
        for source, place in reversed([*enumerate(places)]):
            is_there = numbers.along(0, rows.rank).equals(place)
            rows = is_there.where(_row(fresh, source), rows)
        return [rows]

    trips = (length + (unrolled - 1)) // unrolled if unrolled > 1 else length
    (rows,) = counted_loop(b, trips, [blank], [blank.type], iteration)
    # IREE learns a Loop's sizes late, and miscounts a kernel's work if two then prove to be equal.
    rows = rows.reshape(blank.extents())
    return [*states_in(rows, length < 1), rows.slice(0, count)]


def _row(rows: Tensor, place: int) -> Tensor:
    """A Gather would keep the kernel that reads it from being vectorized."""
    return rows.slice(0, place, place + 1).reshape(rows.extents()[1:])


def stacked(b: Builder, parts: Sequence[Tensor]) -> Tensor:
    """In one kernel. Those of a Concat would be shared, and take their places to be aligned."""
    places, result = b.arange(len(parts)).along(0, parts[0].rank + 1), parts[0].unsqueeze(0)
    for place, part in enumerate(parts[1:], 1):
        result = places.equals(place).where(part, result)
    return result
