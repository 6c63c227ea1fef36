"""The one table of element types."""

from __future__ import annotations

from dataclasses import dataclass

from onnx import TensorProto as T

from onnx_importer._support.errors import OnnxImportError


@dataclass(frozen=True)
class DType:
    """An ONNX element type, and its spelling in each format that we read or write."""

    code: int
    bits: int
    mlir: str | None  # None: the torch dialect has no such type
    numpy: str | None  # None: numpy needs ml_dtypes for it
    field: str  # where a TensorProto keeps it, if not in raw_data
    safetensors: str | None

    @property
    def name(self) -> str:
        return str(T.DataType.Name(self.code)).lower()

    @property
    def is_integer(self) -> bool:
        return "int" in self.name

    @property
    def is_float(self) -> bool:
        return "float" in self.name or self.code == T.DOUBLE

    def byte_count(self, elements: int) -> int:
        """Return the size of that many elements in ONNX's packed layout."""
        return (elements * self.bits + 7) // 8


DTYPES = {
    dtype.code: dtype
    for dtype in (
        DType(T.FLOAT, 32, "f32", "<f4", "float_data", "F32"),
        DType(T.DOUBLE, 64, "f64", "<f8", "double_data", "F64"),
        DType(T.FLOAT16, 16, "f16", "<f2", "int32_data", "F16"),
        DType(T.BFLOAT16, 16, "bf16", None, "int32_data", "BF16"),
        DType(T.FLOAT8E4M3FN, 8, "f8E4M3FN", None, "int32_data", "F8_E4M3"),
        DType(T.FLOAT8E4M3FNUZ, 8, "f8E4M3FNUZ", None, "int32_data", None),
        DType(T.FLOAT8E5M2, 8, "f8E5M2", None, "int32_data", "F8_E5M2"),
        DType(T.FLOAT8E5M2FNUZ, 8, "f8E5M2FNUZ", None, "int32_data", None),
        DType(T.FLOAT8E8M0, 8, "f8E8M0FNU", None, "int32_data", None),
        DType(T.FLOAT6E2M3, 6, None, None, "int32_data", None),
        DType(T.FLOAT6E3M2, 6, None, None, "int32_data", None),
        DType(T.FLOAT4E2M1, 4, "f4E2M1FN", None, "int32_data", None),
        DType(T.INT64, 64, "si64", "<i8", "int64_data", "I64"),
        DType(T.INT32, 32, "si32", "<i4", "int32_data", "I32"),
        DType(T.INT16, 16, "si16", "<i2", "int32_data", "I16"),
        DType(T.INT8, 8, "si8", "|i1", "int32_data", "I8"),
        DType(T.INT4, 4, "si4", None, "int32_data", None),
        DType(T.INT2, 2, None, None, "int32_data", None),
        DType(T.UINT64, 64, "ui64", "<u8", "uint64_data", "U64"),
        DType(T.UINT32, 32, "ui32", "<u4", "uint64_data", "U32"),
        DType(T.UINT16, 16, "ui16", "<u2", "int32_data", "U16"),
        DType(T.UINT8, 8, "ui8", "|u1", "int32_data", "U8"),
        DType(T.UINT4, 4, "ui4", None, "int32_data", None),
        DType(T.UINT2, 2, None, None, "int32_data", None),
        DType(T.BOOL, 8, "i1", "|b1", "int32_data", "BOOL"),
        DType(T.COMPLEX64, 64, "complex<f32>", "<c8", "float_data", None),
        DType(T.COMPLEX128, 128, "complex<f64>", "<c16", "double_data", None),
        DType(T.STRING, 0, "!torch.str", None, "string_data", None),
    )
}


def dtype_name(code: int) -> str:
    """Return the name of any element type code, known or not."""
    return DTYPES[code].name if code in DTYPES else f"element type {code}"


def no_spelling(culprit: str, type_name: str) -> OnnxImportError:
    return OnnxImportError(
        f"{culprit} has the type {type_name}, which the torch dialect cannot express\n"
        "Export the model with plain tensors of a type that docs/inputs.md lists.",
        code="unsupported-type",
    )
