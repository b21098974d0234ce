"""Scalar bodies: what a generic op computes at one point of its loops.

An instruction is named after the NumPy ufunc that it stands for, and means exactly what that ufunc
means for arguments of one dtype: nothing is promoted. `ops.py` has a row for each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ops import OPS

# The instructions whose attribute is an index expression, and those where it numbers an input.
READS_LOOPS = ("index", "nonnegative")
READS_INPUT = ("input", "gather")
# The attribute of a product, a sum or a difference that may be part of an FMA.
MAY_CONTRACT = "contract"


class Instruction(NamedTuple):
    op: str
    dtype: DType
    args: tuple[int, ...] = ()  # positions of earlier instructions
    attribute: Any = None


@dataclass(frozen=True)
class Body:
    instructions: tuple[Instruction, ...]
    yields: tuple[int, ...]

    def uses(self, *ops: str) -> bool:
        return any(instruction.op in ops for instruction in self.instructions)


ScalarLike: TypeAlias = "Scalar | float"
# Gives the value that stands for an instruction, from its new arguments; None copies it.
Rewrite: TypeAlias = Callable[[Instruction, "list[Scalar]"], "Scalar | None"]


class BodyBuilder:
    """Collects instructions, each distinct one once."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._positions: dict[Instruction, int] = {}

    def emit(self, op: str, dtype: DType, *args: Scalar, attribute: Any = None) -> Scalar:
        if op == "select" and args[0].constant is not None:
            return args[1] if args[0].constant else args[2]
        if op in READS_LOOPS and isinstance(attribute, int):
            return self.constant(attribute if op == "index" else attribute >= 0, dtype)
        instruction = Instruction(op, dtype, tuple(arg.position for arg in args), attribute)
        position = self._positions.setdefault(instruction, len(self.instructions))
        if position == len(self.instructions):
            self.instructions.append(instruction)
        return Scalar(self, position)

    def constant(self, number: float, dtype: DType) -> Scalar:
        return self.emit("constant", dtype, attribute=dtype.to_bits(number))

    def input(self, number: int, dtype: DType) -> Scalar:
        return self.emit("input", dtype, attribute=number)

    def index(self, index: Index) -> Scalar:
        """The value of an expression of the loop indices and the symbolic sizes."""
        return self.emit("index", DType.I64, attribute=index)

    def nonnegative(self, index: Index) -> Scalar:
        """`index >= 0`, in a form that lets a loop be split where the answer changes."""
        return self.emit("nonnegative", DType.BOOL, attribute=index)

    def inline(self, body: Body, rewrite: Rewrite = lambda *_: None) -> list[Scalar]:
        """Copy `body` in, through `rewrite`, and give what it yields."""
        values: list[Scalar] = []
        for instruction in body.instructions:
            op, dtype, positions, attribute = instruction
            args = [values[position] for position in positions]
            value = rewrite(instruction, args)
            values.append(value or self.emit(op, dtype, *args, attribute=attribute))
        return [values[position] for position in body.yields]

    def finish(self, yields: Iterable[Scalar]) -> Body:
        """The body of just what these values need, in a time that follows its own length."""
        roots = [value.position for value in yields]
        live, pending = set[int](), list(roots)
        while pending:
            if (position := pending.pop()) not in live:
                live.add(position)
                pending += self.instructions[position].args
        renumbered = {old: new for new, old in enumerate(sorted(live))}
        kept = (self.instructions[old] for old in renumbered)
        return Body(
            tuple(each._replace(args=tuple(renumbered[a] for a in each.args)) for each in kept),
            tuple(renumbered[root] for root in roots),
        )


def _operator(op: str, reflected: bool = False) -> Callable[[Scalar, ScalarLike], Scalar]:
    return lambda self, other: apply(op, other, self) if reflected else apply(op, self, other)


@dataclass(frozen=True, slots=True, eq=False)
class Scalar:
    """A value in a body that is being built. A Python number beside it takes its dtype."""

    builder: BodyBuilder
    position: int

    @property
    def instruction(self) -> Instruction:
        return self.builder.instructions[self.position]

    @property
    def dtype(self) -> DType:
        return self.instruction.dtype

    @property
    def args(self) -> list[Scalar]:
        return [Scalar(self.builder, position) for position in self.instruction.args]

    @property
    def constant(self) -> Any:
        """The value as a NumPy scalar if it is a constant, else None."""
        op, dtype, _, bits = self.instruction
        return dtype.from_bits(bits) if op == "constant" else None

    def like(self, value: ScalarLike) -> Scalar:
        return value if isinstance(value, Scalar) else self.builder.constant(value, self.dtype)

    def cast(self, dtype: DType) -> Scalar:
        """Convert the value, as `astype` does."""
        return self if dtype == self.dtype else self.builder.emit("cast", dtype, self)

    def bitcast(self, dtype: DType) -> Scalar:
        """Read the same bits as another type of the same width."""
        return self if dtype == self.dtype else self.builder.emit("bitcast", dtype, self)

    def equals(self, other: ScalarLike) -> Scalar:
        return apply("equal", self, other)

    def differs(self, other: ScalarLike) -> Scalar:
        return apply("not_equal", self, other)

    def __neg__(self) -> Scalar:
        return apply("negative", self)

    def __abs__(self) -> Scalar:
        return apply("absolute", self)

    def __invert__(self) -> Scalar:
        return apply("invert", self)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__ = _operator("bitwise_xor")
    __lshift__, __rshift__ = _operator("left_shift"), _operator("right_shift")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")


def apply(op: str, *args: ScalarLike) -> Scalar:
    """An instruction whose arguments share one dtype."""
    first = next(arg for arg in args if isinstance(arg, Scalar))
    return first.builder.emit(op, OPS[op].result or first.dtype, *map(first.like, args))


def select(condition: Scalar, chosen: ScalarLike, otherwise: ScalarLike) -> Scalar:
    typed = next(side for side in (chosen, otherwise) if isinstance(side, Scalar))
    sides = typed.like(chosen), typed.like(otherwise)
    return condition.builder.emit("select", typed.dtype, condition, *sides)


def checked(condition: Scalar, value: Scalar, message: str) -> Scalar:
    return value.builder.emit("check", value.dtype, condition, value, attribute=message)


def relocate(
    builder: BodyBuilder, loops: dict[str, Index], inputs: Sequence[Scalar | int]
) -> Rewrite:
    """The rewrite that moves a body into other loops.

    `inputs` holds, for each old input, the value that replaces it or its new number.
    """

    def rewrite(instruction: Instruction, args: list[Scalar]) -> Scalar | None:
        op, dtype, _, attribute = instruction
        if op in READS_LOOPS:
            return builder.emit(op, dtype, attribute=ix.substitute(attribute, loops))
        if op in READS_INPUT:
            new = inputs[attribute]
            return new if isinstance(new, Scalar) else builder.emit(op, dtype, *args, attribute=new)
        return None

    return rewrite
