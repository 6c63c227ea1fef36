"""IREE's own operations, which keep it from fusing a value into its users."""

from __future__ import annotations

from collections.abc import Callable

from onnx import TensorProto

from onnx_importer._ir.types import TensorType
from onnx_importer._write.mlir.printing import builtin_type, number_as_tensor, torch_type

_BARRIER = '"util.optimization_barrier"({0}) : ({1}) -> {1}'


def barrier(add: Callable[[str], str], name: str, known: TensorType, is_constant: bool) -> str:
    """Return the name of the value behind it. `add` takes an operation, and names its result."""
    spelled, shape = torch_type(known), known.shape or ()
    if known.dtype == TensorProto.INT64 and shape in ((), (1,)):  # a size, which is on the host
        name = add(f"torch.aten.item {name} : {spelled} -> !torch.int")
        name = add(_BARRIER.format(add(f'"torch_c.to_i64"({name}) : (!torch.int) -> i64'), "i64"))
        return number_as_tensor(
            add, add(f'"torch_c.from_i64"({name}) : (i64) -> !torch.int'), known
        )
    dims = [size if isinstance(size, int) else "?" for size in shape]
    inner = builtin_type(known.dtype, dims, signless=True)
    name = add(f'"torch_c.to_builtin_tensor"({name}) : ({spelled}) -> {inner}')
    if is_constant:
        name = add(_BARRIER.format(name, inner))
        return add(f'"torch_c.from_builtin_tensor"({name}) : ({inner}) -> {spelled}')
    # That barrier would make the host wait. A reshape of the flow dialect is as opaque, and free.
    axes = (
        add(f'"arith.constant"() {{value = {axis} : index}} : () -> index')
        for axis, size in enumerate(dims)
        if size == "?"
    )
    sizes = [add(f'"tensor.dim"({name}, {axis}) : ({inner}, index) -> index') for axis in axes]
    deeper = builtin_type(known.dtype, [1, *dims], signless=True)
    name = add(
        f'"flow.tensor.reshape"({", ".join([name, *sizes, *sizes])}) '
        f"{{operandSegmentSizes = array<i32: 1, {len(sizes)}, {len(sizes)}>}} "
        f": ({', '.join([inner, *['index'] * 2 * len(sizes)])}) -> {deeper}"
    )
    outer = torch_type(TensorType(known.dtype, (1, *shape)))
    name = add(f'"torch_c.from_builtin_tensor"({name}) : ({deeper}) -> {outer}')
    zero = add("torch.constant.int 0")
    return add(f"torch.aten.squeeze.dim {name}, {zero} : {outer}, !torch.int -> {spelled}")
