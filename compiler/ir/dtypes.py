"""Element types."""

from enum import StrEnum
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]


class DType(StrEnum):
    numpy: np.dtype[Any]
    itemsize: int
    bits: int
    is_float: bool
    is_integer: bool
    is_signed: bool

    BOOL = "bool", "?"
    I8 = "i8", "i1"
    I16 = "i16", "i2"
    I32 = "i32", "i4"
    I64 = "i64", "i8"
    U8 = "u8", "u1"
    U16 = "u16", "u2"
    U32 = "u32", "u4"
    U64 = "u64", "u8"
    F16 = "f16", "f2"
    F32 = "f32", "f4"
    F64 = "f64", "f8"

    def __new__(cls, name: str, code: str = "") -> "DType":
        member = str.__new__(cls, name)
        member._value_ = name
        member.numpy = np.dtype(code)
        member.itemsize = member.numpy.itemsize
        member.bits = 8 * member.itemsize
        member.is_float = member.numpy.kind == "f"
        member.is_integer = member.numpy.kind in "iu"
        member.is_signed = member.numpy.kind == "i"
        return member

    @staticmethod
    def of(dtype: "DTypeLike") -> "DType":
        """The member for a NumPy dtype, or a KeyError."""
        return _BY_NUMPY[np.dtype(dtype)]

    @property
    def signed(self) -> "DType":
        """The signed integer type of the same width."""
        return DType(f"i{self.bits}")

    @property
    def unsigned(self) -> "DType":
        """The unsigned integer type of the same width."""
        return DType(f"u{self.bits}")

    def to_bits(self, number: float) -> int:
        """A number's bit pattern, which unlike `==` tells 0.0 from -0.0 and finds NaN again."""
        if self.is_integer:
            return int(number) % (1 << self.bits)
        with np.errstate(over="ignore"):
            return int(np.array(number, self.numpy).view(f"u{self.itemsize}"))

    def from_bits(self, bits: int) -> Any:
        return np.array(bits, f"u{self.itemsize}").view(self.numpy)[()]


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType}
