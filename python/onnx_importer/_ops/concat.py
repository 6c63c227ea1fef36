"""Concat, and a way to tell apart those that begin alike.

A compiler that builds a Concat by writing one operand after another into a buffer may take the
first steps of two Concats for the same. It does if their results have one type, and their first
operands turn out to be one value.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import accumulate, chain, count
from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import IREE, IREE_AND_LINALG
from onnx_importer._infer.vectors import product as size_product
from onnx_importer._ir import sizes
from onnx_importer._ir.nodes import Node, Value
from onnx_importer._ir.tensors.dtypes import DTYPES
from onnx_importer._ir.types import Dim, innermost
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import Builder, NodeView, Tensor, op
from onnx_importer._rewrite.forms import ANY, form
from onnx_importer._rewrite.rules import Results, workaround

# Arithmetic on sizes that torch-mlir moves to scalars, if no vector in it is longer than 16.
SCALARIZED = """Add Cast Concat ConstantOfShape Div Equal Expand Flatten Gather Identity Mod Mul
    Neg ReduceProd Reshape Slice Split Squeeze Sub Transpose Unsqueeze Where""".split()  # noqa: SIM905
_MAX_SCALARS, _MAX_USERS = 16, 64
_SHAPE_OPERANDS = {
    "ConstantOfShape": [0],
    "Expand": [1],
    "Pad": [1],
    "Range": [0, 1, 2],
    "Reshape": [1],
    "Resize": [3],
    "Slice": [1, 2],
    "Tile": [1],
}
_NEVER_FOLDED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# The lineages of what follows from constants and sizes: in scalars, and in any other way.
_SCALAR, _FIXED = 0, 1


class _Concats:
    """The Concats so far, and the lineages of their operands.

    Two values that a compiler may merge have the same lineage. It is coarse on purpose: it looks
    through every node that has just one operand from the model's inputs, as that may be folded.
    """

    def __init__(self) -> None:
        self.by_beginning: dict[Hashable, dict[int, Node]] = {}  # and then by length
        self._lineages: dict[Value, int] = {}
        self._numbers: dict[Hashable, int] = {}

    def lineage(self, value: Value) -> int:
        known, pending = self._lineages, [value]
        while pending:  # not recursive: chains can be of any length
            if (last := pending[-1]) in known:
                pending.pop()
                continue
            data = [item for item in _data_of(last) if item.tensor is None]
            if missing := [item for item in data if item not in known]:
                pending += missing
            else:
                known[pending.pop()] = self._derive(last, {known[item] for item in data})
        return known[value]

    def _derive(self, value: Value, lineages: set[int]) -> int:
        node, varying = value.producer, lineages - {_SCALAR, _FIXED}
        if value.tensor is not None:
            return _SCALAR
        if node is None or node.subgraphs:
            return self._number(value if node is None else node.op_type)
        if not varying:
            is_plain = node.op_type in ("Shape", "Size", *SCALARIZED) and _FIXED not in lineages
            return _SCALAR if is_plain and _is_of_sizes(value) else _FIXED
        if len(varying) == 1 and node.op_type not in _NEVER_FOLDED:
            return varying.pop()
        return self._number(frozenset(varying))

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers) + 2)


def _data_of(value: Value) -> list[Value]:
    node = value.producer
    if node is None or node.op_type in ("Shape", "Size"):
        return []
    return [operand for operand in node.inputs if operand is not None]


def _is_of_sizes(value: Value) -> bool:
    dtype, shape = innermost(value.type)
    if dtype not in (T.INT64, T.INT32, T.BOOL) or shape is None or len(shape) > 1:
        return False
    return all(isinstance(size, int) and size <= _MAX_SCALARS for size in shape)


def _is_only_read_as_sizes(value: Value) -> bool:
    pending = [value]
    for _ in range(_MAX_USERS):
        if not pending:
            return True
        read = pending.pop()
        for user in read.uses:
            if not isinstance(user, Node):
                return False
            places = [index for index, operand in enumerate(user.inputs) if operand is read]
            if set(places) <= set(_SHAPE_OPERANDS.get(user.op_type, ())) or user.op_type == "Shape":
                continue
            if user.results and not (user.is_op(*SCALARIZED) and _is_of_sizes(user.results[0])):
                return False
            pending += user.results
    return False


def spare_length(node: NodeView) -> int:
    """Return how much longer a Concat must be, to differ from each earlier one that begins alike.

    Only one along its first axis that is not 1 is built in steps.
    """
    concats, result = node.memory(_Concats), node.y
    if (
        _is_of_sizes(result.value)
        and concats.lineage(result.value) == _SCALAR
        and _is_only_read_as_sizes(result.value)
    ):
        return 0
    axis = result.axis(node.attr("axis", 1))
    length, parts = result.shape[axis], [x for x in node.operands if x.shape[axis] != 0]
    if len(parts) < 2 or length is None or any(size != 1 for size in result.shape[:axis]):
        return 0
    rest = tuple(
        size if isinstance(size, int) else None for size in result.shape[axis + 1 :] if size != 1
    )
    lineage = max(concats.lineage(parts[0].value), _FIXED)
    key = DTYPES[result.dtype].bits, isinstance(length, int), rest, lineage
    earlier, own = concats.by_beginning.setdefault(key, {}), sizes.constant_term(length)

    def is_free(extra: int) -> bool:
        other = earlier.get(own + extra)
        is_gone = other is None or other.results[0].producer is not other
        return other is None or is_gone or (not extra and other.inputs == node.node.inputs)

    if not (extra := next(filter(is_free, chain([0], count(2))))):
        earlier[own] = node.node
    return extra


# iree-stream-elide-async-copies lets the last Concat write into the buffer that both began in.
# iree-stream-emplace-allocations then moves that write before the other has taken its copy.
@workaround(
    op.Concat,
    when=lambda n: spare_length(n) > 0,
    seen_in=IREE_AND_LINALG,
    wrong="two Concats of one type that begin with the same operand share a buffer",
    repeats=True,
)
def concat_shared_beginning(b: Builder, *parts: Tensor, axis: int) -> Tensor:
    """Append some filling, and cut it off again. It has two parts: see concat_read_early."""
    extra, axis = spare_length(b.node), parts[0].axis(axis)
    pairs = zip(b.node.y.shape, parts[0].extents(), strict=True)
    extents = [size if isinstance(size, int) else extent for size, extent in pairs]
    filling = (
        b.full([*extents[:axis], length, *extents[axis + 1 :]], number, parts[0].dtype)
        for number, length in enumerate((1, extra - 1))
    )
    return b.concat([*parts, *filling], axis).slice(axis, 0, -extra)


def sizes_that_must_be_one(node: NodeView) -> list[tuple[int, int]]:
    """Return each operand and axis whose dynamic size has to match a static 1."""
    if node.op_type in ("Gemm", "MatMul"):
        left, right = node.operands[:2]
        axes = (
            left.axis(-1 - node.attr("transA", 0)),
            right.axis(max(right.rank - 2 + node.attr("transB", 0), 0)),
        )
        is_single = 1 in (left.shape[axes[0]], right.shape[axes[1]])
        places = list(enumerate(axes)) if is_single else []
    elif node.op_type == "Conv":
        is_single = node.operand(1).shape[1] == 1 and node.attr("group", 1) == 1
        places = [(0, 1)] if is_single else []
    else:
        joined, shape = node.y.axis(node.attr("axis", 1)), node.y.shape
        units = [axis for axis in range(1, len(shape)) if shape[axis] == 1 and axis != joined]
        places = [(index, axis) for axis in units for index in range(len(node.inputs))]
    return [(i, axis) for i, axis in places if not isinstance(node.operand(i).shape[axis], int)]


@workaround(
    op.Concat,
    op.Conv,
    op.Gemm,
    op.MatMul,
    when=lambda n: any(n.operand(i).is_computed for i, _ in sizes_that_must_be_one(n)),
    seen_in=IREE,
    fails="a dynamic size that has to be 1 here becomes 0 for the tensor's other users",
)
def size_deduced_as_one(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    """Unlike a Reshape or a Slice, a Gather says nothing of the size that it reads from."""
    taken = dict(enumerate(operands))
    for index, axis in sizes_that_must_be_one(b.node):
        if (operand := taken[index]) is not None:
            taken[index] = operand.take([0], axis)
    return b.same_op(*taken.values())


def _sizes_fixed_by_others(n: NodeView) -> list[tuple[int, int]]:
    """Return each computed operand and axis whose dynamic size has to match a static one."""
    joined = n.y.axis(n.attr("axis", 1))
    shape = enumerate(n.y.shape)
    fixed = [
        i for i, size in shape if isinstance(size, int) and i != joined and (size != 1 or not i)
    ]
    return [
        (index, axis)
        for index, x in enumerate(n.operands)
        for axis in fixed
        if x.is_computed and not isinstance(x.shape[axis], int)
    ]


@workaround(
    op.Concat,
    when=lambda n: bool(_sizes_fixed_by_others(n)),
    seen_in=IREE,
    fails="a dynamic size that another operand fixes cannot be dynamic for its other users",
)
def concat_fixed_size(b: Builder, *operands: Tensor, axis: int) -> Results:
    parts = list(operands)
    for index, fixed in _sizes_fixed_by_others(b.node):
        parts[index] = parts[index].take(b.arange(b.node.y.size(fixed)), fixed)
    return b.same_op(*parts)


def _cut_by_data(n: NodeView) -> list[int]:
    """Return the Slices among the operands that have a size which follows from data.

    Along an inner axis, IREE copies each in a kernel, and moves the cut and its sizes in there.
    """
    is_outermost = all(size == 1 for size in n.y.shape[: n.y.axis(n.attr("axis", 1))])
    if n.y.is_static or is_outermost or n.y.value.is_vouched:
        return []
    return [
        index
        for index, x in enumerate(n.operands)
        if x.producer("Slice") is not None
        and not all(
            size is not None and all(s.origin is not None for s in sizes.symbols_in(size))
            for size in x.shape
        )
    ]


@workaround(
    op.Concat,
    when=lambda n: bool(_cut_by_data(n)),
    seen_in=IREE,
    fails="the size of a Slice is read inside the kernel that it must count the work of",
)
def concat_of_data_slice(b: Builder, *parts: Tensor, axis: int) -> Results:
    cut = _cut_by_data(b.node)
    return b.same_op(*(x.gathered() if i in cut else x for i, x in enumerate(parts)))


def _ends_of_cuts(x: Tensor) -> Iterator[Dim]:
    """Yield where each part ends that is cut out of x in one piece, in elements."""
    if not x.has_user("Gather", "Slice", "Split", *VIEWS):
        return
    axis = next((axis for axis, size in enumerate(x.shape) if size != 1), None)
    for user in (user for user in x.users if user is not None and user.x.value is x.value):
        if user.op_type in VIEWS:
            yield from _ends_of_cuts(user.y)
        elif axis is not None and (length := x.shape[axis]) is not None:
            for end in _ends_along(user, axis):
                is_from_back = end is not None and sizes.at_least(-1, end)
                place = end + length if end is not None and is_from_back else end
                yield size_product((place, *x.shape[axis + 1 :]))


def _ends_along(n: NodeView, axis: int) -> Sequence[Dim]:
    entries = n.builder.contents.vector
    if n.op_type == "Slice" and n.has(2):
        axes = entries(n.operand(3).value) if n.has(3) else range(n.x.rank)
        pairs = zip(axes or (), entries(n.operand(2).value) or (), strict=False)
        return [end for named, end in pairs if named in (axis, axis - n.x.rank)]
    if n.op_type not in ("Gather", "Split") or n.x.axis(n.attr("axis", 0)) != axis:
        return []
    if n.op_type == "Split":
        return list(accumulate(y.shape[axis] or 0 for y in n.results))
    index = entries(n.operand(1).value) or ()
    return [entry + 1 for entry in index if entry is not None and len(index) == 1]


def _may_be_read_early(n: NodeView) -> bool:
    """Tell whether a cut of the result ends just where the last operand begins."""
    if not (ends := list(_ends_of_cuts(n.y))):
        return False
    axis = n.y.axis(n.attr("axis", 1))
    parts = [x for x in n.operands if x.shape[axis] != 0]
    if len(parts) < 2 or any(size != 1 for size in n.y.shape[:axis]):
        return False
    # Sizes become scalars, and so does a single entry.
    if _is_of_sizes(n.y.value) and (
        n.memory(_Concats).lineage(n.y.value) == _SCALAR
        or not any(user and user.op_type in ("Slice", "Split") for user in n.y.users)
    ):
        return False
    whole, last = size_product(n.y.shape), size_product(parts[-1].shape)
    return whole is not None and last is not None and whole - last in ends


# iree-stream-schedule-concurrency compares the range that is read with that of the last write only.
@workaround(
    op.Concat,
    when=_may_be_read_early,
    seen_in=IREE_AND_LINALG,
    wrong="on several threads, a part that is cut out is read while it is still being written",
)
def concat_read_early(b: Builder, *parts: Tensor, axis: int) -> Tensor:
    """A Gather waits for the whole."""
    whole: Tensor = b.same_op(*parts)[0]
    return whole.gathered(axis)


FORMS = [form(op.Concat, axis=ANY, promote=True)]
RULES = [
    concat_shared_beginning,
    size_deduced_as_one,
    concat_fixed_size,
    concat_of_data_slice,
    concat_read_early,
]
