"""Short chains, Loops and Ifs, since many faults need a context."""

from __future__ import annotations

from devtools.search.draft import Draft, Name, T
from devtools.search.recipes.book import recipe

_SMOOTH = ("Tanh", "Sigmoid", "Neg", "Abs", "Relu")


def _size(d: Draft, x: Name, axis: int) -> Name:
    return d.op("Gather", d.op("Shape", x), d.const([axis]))


def _step(d: Draft, x: Name, earlier: list[Name]) -> Name:
    """Add one step that takes a float tensor of rank 3 and gives another."""
    axis = d.between(0, 2)
    match d.between(0, 12):
        case 0:
            return d.op("Transpose", x, perm=d.random.sample(range(3), 3))
        case 1:
            return d.op("Concat", x, d.op(d.pick(*_SMOOTH), x), axis=axis)
        case 2:
            bounds = d.pick((0, 2, 1), (-2, 2**63 - 1, 1), (0, 99, 2), (-1, -(2**63), -1))
            return d.op("Slice", x, *(d.const([n]) for n in (*bounds[:2], axis, bounds[2])))
        case 3:
            parts = [_size(d, x, d.between(0, 2)), d.const([-1]), d.const([1])]
            return d.op("Reshape", x, d.op("Concat", *d.random.sample(parts, 3), axis=0))
        case 4:
            merged = d.op("Mul", _size(d, x, 0), _size(d, x, 1))
            flat = d.op("Reshape", x, d.op("Concat", merged, d.const([-1]), axis=0))
            return d.op("Reshape", d.op("Tanh", flat), d.op("Shape", x))
        case 5:
            return d.op("Sub", x, d.op("ReduceSum", x, d.const([axis])))
        case 6:
            return d.op("MatMul", d.op("Softmax", x), d.op("Transpose", x, perm=[0, 2, 1]))
        case 7:
            count = d.op("Squeeze", _size(d, x, 2), d.const([0]))
            return d.op(
                "Add", x, d.op("Cast", d.op("Range", d.const(0), count, d.const(1)), to=T.FLOAT)
            )
        case 8:
            return d.op("Pad", x, d.const([d.between(0, 1) for _ in range(6)]))
        case 9:
            zeros = d.op("ConstantOfShape", d.op("Shape", x))
            first = d.op("Slice", x, d.const([0]), d.const([1]), d.const([axis]))
            places = d.op("Cast", d.op("Mul", first, d.const(0, T.FLOAT)), to=T.INT64)
            return d.op("Add", x, d.op("ScatterElements", zeros, places, first, axis=axis))
        case 10:
            mean = d.op("ReduceSum", d.pick(*earlier))
            return d.op("Mul", x, d.op("Expand", d.op("Tanh", mean), d.op("Shape", x)))
        case 11:
            return d.op("Tile", x, d.const([d.between(1, 2) for _ in range(3)]))
    return d.op("CumSum", x, d.const(axis))


@recipe("chain", weight=10)
def chain(d: Draft) -> list[Name]:
    d.opset, values = d.pick(13, 17), [d.tensor(d.shape(3, 3), T.FLOAT, "mild")]
    for _ in range(d.between(2, 4)):
        values.append(_step(d, values[-1], values))
    return values[-d.between(1, 2) :]


@recipe("network", weight=3)
def network(d: Draft) -> list[Name]:
    d.opset = 17
    x = d.tensor([d.size(1, 2), 4, d.size(4, 9), d.size(4, 9)], T.FLOAT, "mild")
    for _ in range(d.between(2, 3)):
        strides, kind = [d.between(1, 2)] * 2, d.between(0, 3)
        if kind == 0:
            x = d.op(
                "Resize", x, None, d.const([1, 1, 2, 2], T.FLOAT), mode=d.pick("nearest", "linear")
            )
        elif kind == 1:
            pool = d.pick("MaxPool", "AveragePool")
            x = d.op(pool, x, kernel_shape=[3, 3], pads=[1] * 4, strides=strides)
        elif kind == 2:
            x = d.op("Mul", x, d.op("Sigmoid", d.op("GlobalAveragePool", x)))
        else:
            w = d.weight([4, 4, 3, 3], T.FLOAT, (-0.3, 0.3))
            x = d.op("Relu", d.op("Conv", x, w, pads=[1] * 4, strides=strides))
    return [x]


@recipe("branch", weight=3)
def branch(d: Draft) -> list[Name]:
    d.opset, x = 17, d.tensor(d.shape(3, 3), T.FLOAT, "mild")
    on_size = d.op("Greater", _size(d, x, 0), d.const([2]))
    on_data = d.op("Greater", d.op("ReduceSum", x, keepdims=0), d.const(0, T.FLOAT))
    sides = [
        d.subgraph([], lambda: [_step(d, x, [x]) if d.chance() else d.op(d.pick(*_SMOOTH), x)])
        for _ in range(2)
    ]
    result = d.op("If", d.pick(on_size, on_data), then_branch=sides[0], else_branch=sides[1])
    return [d.op("Neg", result)]


@recipe("loop", weight=5)
def loop(d: Draft) -> list[Name]:
    steps = d.size(17, 70) if d.chance() else d.size()  # many outgrow a buffer's padding
    d.opset, x = 17, d.tensor([steps, *d.shape(1, 2)], T.FLOAT, "mild")
    first = d.op("Gather", x, d.const(0))
    initial = [d.pick(first, d.op(d.pick(*_SMOOTH), first)) for _ in range(d.between(1, 2))]
    stops, scans = d.chance(0.3), d.between(0, len(initial))

    def body(index: Name, running: Name, *state: Name) -> list[Name]:
        new = [d.op("Tanh", d.op("Sum", d.op("Gather", x, index), *state)), *state[:-1]]
        if stops:
            running = d.op("Less", d.op("ReduceSum", new[0], keepdims=0), d.const(0.5, T.FLOAT))
        return [running, *new, *new[:scans]]

    graph = d.subgraph([T.INT64, T.BOOL, *[T.FLOAT] * len(initial)], body)
    trips = d.op("Gather", d.op("Shape", x), d.const(0))
    return d.ops(len(initial) + scans, "Loop", trips, d.const(True, T.BOOL), *initial, body=graph)


@recipe("Scan", weight=1.5)
def scan(d: Draft) -> list[Name]:
    d.opset, steps, row = 17, d.size(1, 5), d.shape(1, 2)
    operands = d.tensor(row, T.FLOAT, "mild"), d.tensor([steps, *row], T.FLOAT, "mild")
    body = d.subgraph([T.FLOAT] * 2, lambda total, item: [d.op("Add", total, item)] * 2)
    named = {"scan_input_directions": d.maybe([1], 0.3), "scan_output_axes": d.maybe([1], 0.3)}
    return d.ops(2, "Scan", *operands, body=body, num_scan_inputs=1, **named)


@recipe("sequence", weight=2)
def sequence(d: Draft) -> list[Name]:
    d.opset, shape = 17, d.shape(2, 3)
    x, other = d.tensor(shape, T.FLOAT), d.tensor(shape, T.FLOAT)
    items = d.pick(d.op("SequenceConstruct", x), d.op("SequenceInsert", d.op("SequenceEmpty"), x))
    items = d.op("SequenceInsert", items, other, d.maybe(d.const(0)))
    if d.chance(0.3):
        items = d.op("SequenceErase", items, d.const(d.between(-1, 1)))
    if d.chance(0.3):
        items = d.op("SequenceMap", items, body=d.subgraph([T.FLOAT], lambda a: [d.op("Neg", a)]))
    if d.chance(0.3):
        items = d.op("SplitToSequence", x, axis=d.axis(len(shape)), keepdims=d.between(0, 1))
    joined = d.op("ConcatFromSequence", items, axis=0, new_axis=d.between(0, 1))
    return [d.pick(joined, d.op("SequenceAt", items, d.const(-1)), d.op("SequenceLength", items))]


@recipe("SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert", weight=0.2)
@recipe("SequenceLength SplitToSequence", weight=0.2)
def sequence_step(d: Draft) -> list[Name]:
    d.opset, shape = 17, d.shape(2, 3)
    x, other = d.tensor(shape, T.FLOAT), d.tensor(shape, T.FLOAT)
    items = d.op("SequenceConstruct", x, other)
    if d.op_type in ("SequenceEmpty", "SequenceInsert"):
        items = d.op(
            "SequenceInsert",
            d.op("SequenceEmpty") if "Empty" in d.op_type else items,
            x,
            d.maybe(d.given(0)),
        )
    elif d.op_type == "SequenceErase":
        items = d.op("SequenceErase", items, d.maybe(d.given(d.between(-1, 1))))
    elif d.op_type == "SplitToSequence":
        items = d.op("SplitToSequence", x, d.given(1), axis=d.axis(len(shape)))
    if d.op_type == "SequenceLength":
        return [d.op("SequenceLength", items)]
    return [d.op("SequenceAt", items, d.given(d.between(-1, 0)))]


@recipe("Optional OptionalGetElement OptionalHasElement", weight=0.1)
def optional(d: Draft) -> list[Name]:
    d.opset = 18
    held = d.op("Optional", d.tensor(d.shape(), T.FLOAT))
    return [d.op("OptionalGetElement", held), d.op("OptionalHasElement", held)]


@recipe("If", weight=0.5)
def choice(d: Draft) -> list[Name]:
    d.opset, x = d.pick(13, 17), d.tensor(d.shape(), d.pick(T.FLOAT, T.INT64))
    sides = [d.subgraph([], lambda op=op: [d.op(op, x, x)]) for op in ("Add", "Sub")]
    condition = d.given(d.pick(True, False, [True]), T.BOOL)
    return d.node(condition, then_branch=sides[0], else_branch=sides[1])


@recipe("Loop", weight=0.5)
def counted_loop(d: Draft) -> list[Name]:
    d.opset, x = d.pick(13, 17), d.tensor(d.shape(1, 2), T.FLOAT, "mild")
    body = d.subgraph([T.INT64, T.BOOL, T.FLOAT], lambda _, go, v: [go, d.op("Add", v, x)])
    return d.node(d.given(d.between(0, 40)), d.const(True, T.BOOL), x, body=body)
