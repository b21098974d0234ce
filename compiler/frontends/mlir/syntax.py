"""Parsed MLIR as plain data, so that only the parser needs the bindings."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.structured import Shape

# A signless integer is held as a signed one. Each op says how it reads the bits.
DTYPES = {
    "i1": DType.BOOL,
    "index": DType.I64,
    **{dtype.value: dtype for dtype in DType if dtype.is_signed or dtype.is_float},
    **{f"si{dtype.bits}": dtype for dtype in DType if dtype.is_signed},
    **{f"ui{dtype.bits}": dtype.unsigned for dtype in DType if dtype.is_signed},
}


class Type(NamedTuple):
    kind: Literal["scalar", "tensor", "memref"]
    element: str  # the whole text of a type that is none of these kinds
    shape: tuple[int | None, ...] = ()
    strides: tuple[int | None, ...] | None = None

    @property
    def dtype(self) -> DType:
        if self.element not in DTYPES:
            raise RefusalError(
                f"the type {self.element} is not supported; use ranked tensors or memrefs "
                "of i1, i8 to i64, index, f16, f32 or f64"
            )
        return DTYPES[self.element]


@dataclass(frozen=True, eq=False)
class Name:
    """An SSA value."""

    type: Type


class AffineMap(NamedTuple):
    variables: tuple[str, ...]  # the dimensions d0, d1, …, then the symbols s0, s1, …
    results: Shape


class BasicBlock(NamedTuple):
    arguments: tuple[Name, ...]
    ops: tuple["Op", ...]


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    place: str  # the file, the line, and the op's name as it is written there
    operands: tuple[Name, ...]
    results: tuple[Name, ...]
    written: frozenset[Name]  # the operands whose memory it may write to
    attributes: dict[str, Any]
    regions: tuple[tuple[BasicBlock, ...], ...]

    @property
    def type(self) -> Type:
        return self.results[0].type
