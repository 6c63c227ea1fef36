"""A Loop again, with all its tensors of dynamic size in one vector.

    state = [static tensors..., the shapes that may change..., the vector]

The first iteration reads that vector from outside the Loop, and not as its argument. If its length
changes, the first length is hidden, or IREE would size buffers by it for every iteration.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto as T

from onnx_importer._backends.targets import EVERY_BACKEND
from onnx_importer._ir.nodes import Graph
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import TensorType, innermost
from onnx_importer._ops.loop.parts import LoopParts, counted_loop, while_loop
from onnx_importer._rewrite import (
    END,
    Builder,
    DeclinedError,
    Extent,
    NodeView,
    Tensor,
    op,
    product,
)
from onnx_importer._rewrite.rules import Results, workaround

_LIMB = 1 << 22  # three of these hold an int64, and a float holds each exactly
_ALIGNMENT = 64


def _may_share_a_buffer(n: NodeView) -> bool:
    """IREE's analysis of ranges keeps an aligned size as it first found it.

    So a tensor that lies behind one of dynamic size loses its offset as it enters an iteration,
    and one that grows overruns its buffer.
    """
    loop = LoopParts(n)
    if loop.index.value.is_vouched:  # its first iteration ignores what is carried: see history.py
        return False
    if any(None in (innermost(known).shape or ()) for known in loop.carried_types):
        return True
    firsts = [loop.initial[position].source for position in loop.dynamic_positions]
    return len(firsts) > 1 or any(x.is_computed for x in firsts)


@workaround(
    op.Loop,
    when=_may_share_a_buffer,
    seen_in=EVERY_BACKEND,
    wrong="a carried tensor of dynamic size is read from the wrong place",
)
def loop_dynamic_state(b: Builder, *operands: Tensor | None, body: Graph) -> Results:
    loop = LoopParts(b.node)
    if loop.collects or not (loop.is_counted or loop.is_while):
        raise DeclinedError("it has a condition or a sequence")
    packing = _Packing(b, loop)
    first = packing.pack(loop.initial)
    vector = first[-1]
    if packing.changing:
        # The first vector is a Gather's: IREE copies a kernel that reads no buffer into the loop.
        # Once its offset is lost it is still read, so a longer one beside it keeps that in bounds.
        zero = _hidden_zero(b)
        vector = vector.apply("Pad", b.vector([0, zero + _ALIGNMENT * len(first)]))
        first[-1] = vector.take(b.arange(first[-1].extent(0) + zero), 0)

    def mended(state: Sequence[Tensor], is_first: Tensor) -> list[Tensor]:
        if not packing.changing:
            return [*state[:-1], is_first.where(vector, state[-1])]
        ends = is_first.where(b.const(END), 0), is_first.where(b.const(0), END)
        return [
            *state[:-1],
            b.concat([vector.slice(0, 0, ends[0]), state[-1].slice(0, 0, ends[1])], 0),
        ]

    def step(index: Tensor, state: list[Tensor]) -> list[Tensor]:
        tensors = packing.unpack(mended(state, index < 1))
        return packing.pack_last(loop.run_body(index, tensors, loop.updated))

    def tested_step(count: Tensor, state: list[Tensor]) -> list[Tensor]:
        tensors = packing.unpack(mended([count, *state[1:]], count < 1))
        condition, *new = loop.run_body(count, tensors, [loop.condition_out, *loop.updated])
        return [condition, *packing.pack_last(new, condition)[1:]]

    state_types = [item.type for item in first]
    if packing.changing:
        state_types[-1] = TensorType(packing.dtype, (None,))
    if loop.is_while:
        final = while_loop(b, [b.node.operand(1), *first[1:]], state_types, tested_step)
        never_ran = final[0] < 1
    else:
        trips = b.node.x.scalar()
        final, never_ran = counted_loop(b, trips, first, state_types, step), trips < 1
        if packing.changing:
            # A test that always holds keeps the Slice of the first vector behind the Loop.
            # Otherwise IREE moves the Loop ahead of that Slice, and of values that its body reads.
            never_ran = never_ran & (final[-2].entry(0) > -1)
    return packing.unpack(mended(final, never_ran))


def _hidden_zero(b: Builder) -> Tensor:
    """Return a 0 that a compiler can only tell to be a size, since it does not run loops."""
    two = b.const(2)
    (zero,) = counted_loop(b, 2, [two], [two.type], lambda _, state: [state[0] - 1])
    return zero.clamp(0, _LIMB)


def _rounded_up(count: Extent) -> Extent:
    """A kernel writes its part in place, and may share code that takes that to be aligned."""
    return (count + (_ALIGNMENT - 1)) // _ALIGNMENT * _ALIGNMENT


class _Packing:
    def __init__(self, b: Builder, loop: LoopParts) -> None:
        self._b, self._initial = b, loop.initial
        self._shapes = [innermost(known).shape or () for known in loop.carried_types]
        self._dynamic = loop.dynamic_positions
        self._static = [i for i in range(len(loop.initial)) if i not in self._dynamic]
        self.changing = [i for i in self._dynamic if None in self._shapes[i]]
        dtypes = {loop.initial[i].dtype for i in self._dynamic}
        has_floats = any(DTYPES[dtype].is_float for dtype in dtypes)
        common = T.DOUBLE if T.DOUBLE in dtypes else T.FLOAT if has_floats else T.INT64
        self.dtype: int = dtypes.pop() if len(dtypes) == 1 else common

    def pack(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        parts = []
        for position in self._dynamic:
            flat = tensors[position].reshape([product(tensors[position].extents())])
            if self._has_limbs(position):
                whole = flat.cast(T.INT64)
                limbs = whole.apply("Mod", _LIMB**2), whole.apply("Mod", _LIMB)
                parts += [limbs[1], *self._upper_limbs(whole, *limbs)]
            else:
                parts.append(flat)
        aligned = map(self._padded, parts[:-1])
        return [
            *(tensors[position] for position in self._static),
            *(tensors[position].apply("Shape") for position in self.changing),
            self._b.concat([part.cast(self.dtype) for part in (*aligned, parts[-1])], 0),
        ]

    def pack_last(self, tensors: Sequence[Tensor], *others: Tensor) -> list[Tensor]:
        """Write the vector only when an iteration's other results are there.

        Else a tensor that those need may lie before it, and IREE keeps its first offset.
        """
        *state, vector = self.pack(tensors)
        awaited = [*others, *(tensors[i] for i in self._static if all(tensors[i].sizes))]
        if awaited:
            flags = [x.reshape([-1]).slice(0, 0, 1).cast(T.BOOL).cast(T.INT64) for x in awaited]
            zero = self._b.concat(flags, 0).reduce("Sum", [0], keep=False).apply("Min", 0)
            vector = vector.take(self._b.arange(vector.extent(0)) + zero, 0)
        return [*state, vector]

    def unpack(self, state: Sequence[Tensor]) -> list[Tensor]:
        found = dict(zip(self._static, state, strict=False))
        shapes = dict(zip(self.changing, state[len(self._static) :], strict=False))
        start: Extent = 0
        for position in self._dynamic:
            first = self._initial[position]
            extents = [
                shapes[position].take(axis, 0) if size is None else first.extent(axis)
                for axis, size in enumerate(self._shapes[position])
            ]
            count, parts = product(extents), []
            for _ in range(3 if self._has_limbs(position) else 1):
                parts.append(state[-1].slice(0, start, start + count).reshape(extents))
                start = start + _rounded_up(count)
            if len(parts) > 1:
                low, middle, high = (part.cast(T.INT64) for part in parts)
                parts = [(high * _LIMB + middle) * _LIMB + low]
            found[position] = parts[0].cast(first.dtype)
        return [found[position] for position in sorted(found)]

    def _upper_limbs(self, whole: Tensor, lower_two: Tensor, lowest: Tensor) -> list[Tensor]:
        if not self._b.is_for_gpu:
            return [lower_two / _LIMB, (whole - lower_two) / _LIMB**2]
        # Which may not divide int64. A float holds these multiples exactly.
        middle, high = (
            (a - b).cast(self.dtype) for a, b in ((lower_two, lowest), (whole, lower_two))
        )
        return [middle * (1 / _LIMB), high * (1 / _LIMB**2)]

    def _padded(self, part: Tensor) -> Tensor:
        return part.apply("Pad", self._b.vector([0, _rounded_up(part.extent(0)) - part.extent(0)]))

    def _has_limbs(self, position: int) -> bool:
        own = DTYPES[self._initial[position].dtype]
        return DTYPES[self.dtype].is_float and own.is_integer and own.bits > 16
