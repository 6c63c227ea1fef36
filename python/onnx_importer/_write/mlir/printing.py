"""ONNX types and literals in MLIR's syntax."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx import TensorProto

from onnx_importer._ir.tensors.dtypes import DTYPES, dtype_name
from onnx_importer._ir.types import TensorType, Unspellable, ValueType


class NoSpellingError(Exception):
    """The torch dialect has no such type. The message is the type's name."""


class TypeAliases(dict[ValueType, str]):
    """A short name for each type, so that MLIR parses each just once."""

    def __init__(self) -> None:
        self._by_spelling: dict[str, str] = {}

    def __missing__(self, value_type: ValueType) -> str:
        fresh = f"!t{len(self._by_spelling)}"
        alias = self[value_type] = self._by_spelling.setdefault(torch_type(value_type), fresh)
        return alias

    def definitions(self) -> list[str]:
        return [f"{alias} = {spelled}" for spelled, alias in self._by_spelling.items()]


def torch_type(value_type: ValueType) -> str:
    return f"!torch.{_without_dialect(value_type)}"


def _without_dialect(value_type: ValueType) -> str:
    if isinstance(value_type, Unspellable):
        raise NoSpellingError(value_type.kind)
    if not isinstance(value_type, TensorType):
        wrapper = "list" if value_type.kind == "sequence" else "optional"
        return f"{wrapper}<{_without_dialect(value_type.element)}>"
    shape = "*"
    if value_type.shape is not None:
        shape = f"[{','.join(str(d) if isinstance(d, int) else '?' for d in value_type.shape)}]"
    return f"vtensor<{shape},{_element(value_type.dtype) if value_type.dtype else 'unk'}>"


def builtin_type(dtype: int, dims: Sequence[int | str], signless: bool = False) -> str:
    element = _element(dtype)
    if signless and DTYPES[dtype].is_integer:
        element = element[1:]
    return f"tensor<{''.join(f'{size}x' for size in dims)}{element}>"


def _element(code: int) -> str:
    spelling = DTYPES[code].mlir if code in DTYPES else None
    if spelling is None:
        raise NoSpellingError(dtype_name(code))
    return spelling


def text_literal(text: str) -> str:
    if text.isascii() and text.isprintable() and '"' not in text and "\\" not in text:
        return f'"{text}"'
    return string_literal(text.encode(errors="surrogateescape"))


def string_literal(text: bytes) -> str:
    plain = (chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in text)
    return f'"{"".join(plain)}"'


def assertion(message: str, operands: Sequence[tuple[str, str]], *names: str) -> list[str]:
    """Return the operations, as MLIR prints them, that require two scalars to be equal.

    Each operand is a name and a type. The operations define three `names`.
    """
    left, right, are_equal = names
    text = text_literal(message).replace(r"\5C", r"\\")
    return [
        *(
            f"{number} = torch.aten.item {name} : {spelled} -> !torch.int"
            for number, (name, spelled) in zip((left, right), operands, strict=True)
        ),
        f"{are_equal} = torch.aten.eq.int {left}, {right} : !torch.int, !torch.int -> !torch.bool",
        f"torch.runtime.assert {are_equal}, {text}",
    ]


def number_as_tensor(add: Callable[[str], str], number: str, known: TensorType) -> str:
    """Add what makes a scalar or a vector of one element, and return its name."""
    scalar = torch_type(TensorType(known.dtype, ()))
    name = add(f"torch.prim.NumToTensor.Scalar {number} : !torch.int -> {scalar}")
    if not known.shape:
        return name
    zero = add("torch.constant.int 0")
    return add(f"torch.aten.unsqueeze {name}, {zero} : {scalar}, !torch.int -> {torch_type(known)}")


def string_tensor(tensor: TensorProto) -> str:
    """Return a tensor of strings as an attribute."""
    items = [string_literal(text) for text in tensor.string_data]
    for size in reversed(tensor.dims if items else []):
        items = [f"[{', '.join(items[i : i + size])}]" for i in range(0, len(items), size)]
    return f"dense<{''.join(items)}> : {builtin_type(tensor.data_type, tensor.dims)}"
