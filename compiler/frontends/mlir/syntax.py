"""Parsed MLIR as plain data, so that only the parser needs the bindings."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from fusetune.compiler.frontends.mlir.errors import RefusalError
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.dtypes import DType

# A signless integer is held as a signed one. Each op says how it reads the bits.
DTYPES = {
    "i1": DType.BOOL,
    "index": DType.I64,
    "bf16": DType.F32,  # see `bfloat16.py`
    **{dtype.value: dtype for dtype in DType if dtype.is_signed or dtype.is_float},
    **{f"si{dtype.bits}": dtype for dtype in DType if dtype.is_signed},
    **{f"ui{dtype.bits}": dtype.unsigned for dtype in DType if dtype.is_signed},
}
BUFFER_VIEW = "!hal.buffer_view"
ENCODING = "iree.abi.encoding"  # the type that a caller sees, noted on an argument or a result


class Origin(StrEnum):
    """What a file was written in."""

    LINALG = "Linalg"
    IREE = "IREE's input"
    ONNX = "ONNX"
    STABLEHLO = "StableHLO"
    TORCH = "the torch dialect"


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
                "of i1, i8 to i64, index, bf16, f16, f32 or f64"
            )
        return DTYPES[self.element]

    @property
    def is_bfloat16(self) -> bool:
        return self.element == "bf16"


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
    layer: str = ""  # of the model

    @property
    def type(self) -> Type:
        return self.results[0].type

    def line(self) -> str:
        return self.place.rpartition(": ")[0]

    def inner_ops(self) -> Iterator["Op"]:
        """Those in its regions, at any depth."""
        for each in (op for region in self.regions for block in region for op in block.ops):
            yield each
            yield from each.inner_ops()


class Module(NamedTuple):
    symbols: dict[str, Op]  # the functions, globals and initializers
    origin: Origin
