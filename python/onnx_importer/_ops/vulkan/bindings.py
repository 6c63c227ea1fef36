"""Tensors whose buffers do not suit a kernel: an empty one, or one that ends within a word.

Kernels read and write whole words. IREE binds a tensor that has a buffer to itself at its exact
length, and the device then drops its last bytes.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from onnx import TensorProto as T

from onnx_importer._backends.targets import VULKAN
from onnx_importer._infer.vectors import product as size_product
from onnx_importer._ir import sizes
from onnx_importer._ir.types import TensorType
from onnx_importer._ops.arithmetic import are_sizes
from onnx_importer._ops.reshape import VIEWS
from onnx_importer._rewrite import Builder, DeclinedError, NodeView, Tensor, product
from onnx_importer._rewrite.rules import Results, workaround

_LOGIC: dict[str, Callable[..., Tensor]] = {
    "And": lambda x, y: x.apply("Min", y),
    "Or": lambda x, y: x.apply("Max", y),
    "Not": lambda x: 1 - x,
    "Xor": lambda x, y: x + y - 2 * x * y,
    "Equal": lambda x, y: 1 - x - y + 2 * x * y,
}
_MOVING = """Concat Expand Gather GatherElements GatherND Pad ReduceMax ReduceMin Slice Split Tile
    Transpose Trilu""".split()  # noqa: SIM905
_IN_A_WORD: dict[int, int] = {
    **dict.fromkeys((T.BOOL, T.INT8, T.UINT8), 4),
    **dict.fromkeys((T.INT16, T.UINT16), 2),
}


class _Choices(itertools.count):  # type: ignore[type-arg]
    """Numbers the Wheres."""


def _ends_within_word(x: Tensor) -> bool:
    if not isinstance(x.type, TensorType) or x.dtype not in _IN_A_WORD:
        return False
    count = size_product(x.shape)
    return count is None or not sizes.is_multiple(count, _IN_A_WORD[x.dtype])


def _reads_short_bools(n: NodeView) -> bool:
    flags = [x for x in n.operands if isinstance(x.type, TensorType) and x.dtype == T.BOOL]
    if not flags or n.is_made_by("vulkan-bools-as-words", "vulkan-last-bytes"):
        return False
    if not any(_ends_within_word(x) and not x.is_literal for x in (*flags, *n.results)):
        return False
    return not (all(x.is_static and x.rank < 2 for x in (*flags, n.y)) and are_sizes(flags))


def _as_word(flag: Tensor) -> Tensor:
    """Return int32s that are positive where the bool is true."""
    test = flag.producer("Greater")
    if test is not None and test.x.dtype == T.INT32 and test.x.shape == flag.shape:
        limit = test.operand(1)
        if limit.is_known and not limit.array().any():
            return test.x
    # IREE would move the cast into a Gather that follows, and store the bools after all.
    return flag.cast(T.INT32).opaque()


@workaround(
    *_LOGIC,
    *_MOVING,
    *(name for name in VIEWS if name != "Identity"),  # as which a Loop passes on its condition
    "Cast",
    "Where",
    when=_reads_short_bools,
    seen_in=VULKAN,
    wrong="a tensor of bools between two kernels loses its last elements",
)
def vulkan_bools_as_words(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    """Bools are left only inside kernels: from a comparison to the one choice that reads it."""
    node = b.node
    words: list[Any] = [x if x is None or x.dtype != T.BOOL else _as_word(x) for x in operands]
    if node.op_type == "Cast":
        results = [words[0].clamp(0, 1).cast(T.INT32 if node.y.dtype == T.BOOL else node.y.dtype)]
    elif node.op_type in _LOGIC:
        results = [_LOGIC[node.op_type](*(x.clamp(0, 1) for x in words))]
    elif node.op_type == "Where":
        # Two equal tests would be merged, and stored. So would one that is broadcast.
        whole = words[0].apply("Min", next(node.memory(_Choices)) + 1)
        for other in words[1:]:
            whole = whole if _covers(whole, other) else whole + b.full(other.extents(), 0, T.INT32)
        chosen = (whole > 0).where(*words[1:])
        results = [chosen.opaque() if all(x.is_known for x in words[1:]) else chosen]
    else:
        results = b.same_op(*words)
    pairs = zip(results, node.outputs, strict=True)
    return [new > 0 if old is not None and old.dtype == T.BOOL else new for new, old in pairs]


def _covers(x: Tensor, other: Tensor) -> bool:
    pairs = zip(reversed(x.shape), reversed(other.shape), strict=False)
    return x.rank >= other.rank and all(size in (1, own) for own, size in pairs)


def _in_longer_buffer(b: Builder, x: Tensor) -> Tensor:
    """The filling has two parts: see concat_read_early."""
    count, filling = product(x.extents()), (b.full([4], number, x.dtype) for number in (0, 1))
    longer = b.concat([x.reshape([count]), *filling], 0).opaque()
    return longer.slice(0, 0, count).reshape(x.extents())


def _short_ends(n: NodeView) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
    """Return those operands and results that may be stored.

    Both sides need the copy: a tensor has a buffer to itself if the host waits between them.
    """
    if n.op_type in ("Constant", "Shape", "Size") or n.is_made_by("vulkan-last-bytes"):
        return {}, {}
    graph = n.builder.sweep.model.graph
    operands, results = (
        {i: x for i, x in enumerate(side) if x is not None and _ends_within_word(x)}
        for side in (n.inputs, n.outputs)
    )
    is_kernel = n.op_type not in VIEWS and not all(x.is_literal for x in n.operands)

    def is_stored(x: Tensor) -> bool:
        return is_kernel and x.dtype != T.BOOL and not x.is_literal

    return (
        {i: x for i, x in operands.items() if x.value in graph.inputs or is_stored(x)},
        {i: y for i, y in results.items() if graph in y.value.uses or is_stored(y)},
    )


@workaround(
    when=lambda n: any(_short_ends(n)),
    seen_in=VULKAN,
    wrong="kernels read and write whole words, and so lose the last bytes of a tensor",
)
def vulkan_last_bytes(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    if b.node.op_type == "Erf":
        raise DeclinedError("Erf takes integers only in opsets that are too old for the copy")
    inputs, outputs = _short_ends(b.node)
    for size in (size for y in outputs.values() for size in y.shape):
        # IREE cuts with a kernel, and not by a copy, if a size may come from the device.
        if not isinstance(size, int) and (size is None or size.origin is None):
            raise DeclinedError("the result has a size that is computed: cast it to int32")
    copies = {i: _in_longer_buffer(b, x) for i, x in inputs.items()}
    results = b.same_op(*(copies.get(i, x) for i, x in enumerate(operands)))
    return [_in_longer_buffer(b, y) if i in outputs else y for i, y in enumerate(results)]


def _caches(n: NodeView) -> dict[int, Tensor]:
    """Return the model's inputs that it appends to, which are empty in a decoder's first step."""
    if n.op_type in ("Shape", "Size") or n.is_made_by("vulkan-empty-cache"):
        return {}
    return {
        index: x
        for index, x in enumerate(n.inputs)
        if x is not None and x.value.producer is None and isinstance(x.type, TensorType)
        if x.rank > 2 and not all(isinstance(size, int) for size in x.shape[1:])
        if n.is_in_decoder or any(user and user.op_type == "Concat" for user in x.users)
        if x.value in n.builder.sweep.model.graph.inputs
    }


@workaround(
    when=lambda n: bool(_caches(n)), seen_in=VULKAN, fails="a kernel cannot read an empty buffer"
)
def vulkan_empty_cache(b: Builder, *operands: Tensor | None, **attributes: Any) -> Results:
    copies = {i: _in_longer_buffer(b, x) for i, x in _caches(b.node).items()}
    return b.same_op(*(copies.get(i, x) for i, x in enumerate(operands)))


RULES = [vulkan_bools_as_words, vulkan_last_bytes, vulkan_empty_cache]
