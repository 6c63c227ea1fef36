"""Operators that only regroup axes."""

from __future__ import annotations

from onnx_importer._builder import Builder, DeclinedError, Extent, Operation, Tensor, product
from onnx_importer._graph import sizes
from onnx_importer._ops.decomposition import decomposition, edit


@decomposition("Reshape")
def flatten_first(b: Builder, data: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """For a result with one dynamic size, whose type then says all that the operands do."""
    flat = data.apply("Flatten", axis=0)
    return flat.reshape([size if isinstance(size, int) else -1 for size in b.node.y.shape])


@decomposition("Squeeze")
def squeeze_as_gather(b: Builder, data: Tensor, axes: Tensor) -> Tensor:
    for axis in sorted(set(map(data.axis, axes.ints())), reverse=True):
        data = data.take(0, axis)
    return data


@decomposition("SpaceToDepth")
def space_to_depth(b: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.extents()
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape([batch, channels, rows, blocksize, columns, blocksize])
    order = [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4]
    return blocks.transpose(order).reshape([batch, channels * blocksize**2, rows, columns])


@decomposition("DepthToSpace")
def depth_to_space(b: Builder, x: Tensor, *, blocksize: int, mode: str) -> Tensor:
    batch, depth, height, width = x.extents()
    channels, block = depth // blocksize**2, [blocksize, blocksize]
    split = [*block, channels] if mode == "DCR" else [channels, *block]
    order = [0, 3, 4, 1, 5, 2] if mode == "DCR" else [0, 1, 4, 2, 5, 3]
    blocks = x.reshape([batch, *split, height, width]).transpose(order)
    return blocks.reshape([batch, channels, height * blocksize, width * blocksize])


@decomposition("Reshape", since=14)
def with_every_size(b: Builder, data: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    """Work out what each 0 and -1 stands for."""
    entries = b.contents.vector(shape.value) or [None] * shape.size(0)
    extents: list[Extent] = []
    doubtful = []
    for axis, (entry, size) in enumerate(zip(entries, b.node.y.shape, strict=True)):
        if isinstance(size, int):
            extents.append(size)
        elif isinstance(entry, int) and entry == 0:
            extents.append(data.extent(axis))
        elif entry is not None and sizes.at_least(entry, 0):
            extents.append(shape.entry(axis))
        else:
            given = shape.entry(axis)
            copies = not allowzero and axis < data.rank and entry != -1
            extents.append(
                given.equals(0).where(b.as_tensor(data.extent(axis)), given) if copies else given
            )
            doubtful.append(axis)
    total = b.as_tensor(product(data.extents()))
    if doubtful == [axis for axis, entry in enumerate(entries) if entry == -1]:
        for axis in doubtful:
            others = product([*extents[:axis], *extents[axis + 1 :]])
            extents[axis] = total // b.as_tensor(others).apply("Max", 1)
    else:
        rest = total // b.as_tensor(product(extents)).apply("Abs").apply("Max", 1)
        for axis in doubtful:
            given = b.as_tensor(extents[axis])
            extents[axis] = (given < 0).where(rest, given)
    return b.op("Reshape", data, b.vector(extents), allowzero=1)


@edit("Reshape", since=14)
def allowing_zero(node: Operation) -> dict[str, int]:
    """A size that is computed from others is meant as it is, and not as an order to copy one."""
    if 0 in (node.builder.contents.vector(node.operand(1).value) or ()):
        raise DeclinedError("its shape also has a literal 0")
    return {"allowzero": 1}


@decomposition("Gather")
def gather_then_fix_sizes(b: Builder, data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    gathered = data.take(indices, axis)
    pairs = zip(b.node.y.shape, gathered.extents(), strict=True)
    return gathered.reshape([size if isinstance(size, int) else extent for size, extent in pairs])
