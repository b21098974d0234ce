"""Builds vector code. Each instruction is made once, in the outermost loop where it can stand."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.loops import Let, Loop, Statement, When
from fusetune.compiler.ir.ranges import Ranges
from fusetune.compiler.ir.scalar import Body, Instruction

# Gives the same body in the instructions that the back end has.
Expand = Callable[[Body], Body]


class Vector(NamedTuple):
    """A value in registers. One that is the same in every lane has just one."""

    name: str
    dtype: DType
    lanes: int
    depth: int  # the loops around its instruction


class Code:
    def __init__(self, ranges: Ranges, numbers: Iterator[int], expand: Expand) -> None:
        self.ranges, self.expand = dict(ranges), expand
        self.scopes: list[list[Statement]] = [[]]
        self._known: list[dict[tuple[Any, ...], Vector]] = [{}]
        self.waiting: dict[object, list[Vector]] = {}  # rows that are to be stored together
        self._depths: dict[str, int] = {}
        self._numbers = numbers

    @property
    def depth(self) -> int:
        return len(self.scopes) - 1

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def append(self, statement: Statement) -> None:
        self.scopes[-1].append(statement)

    @contextmanager
    def inside(self, header: Loop | When) -> Iterator[Index]:
        """Build the body of a loop or a condition, given its variable."""
        assert header.variable
        self.scopes.append([])
        self._known.append({})
        self._depths[header.variable] = self.depth
        self.ranges |= header.ranges
        yield ix.variable(header.variable)
        del self.ranges[header.variable]
        self._known.pop()
        if body := tuple(self.scopes.pop()):
            self.append(replace(header, body=body))

    def emit(
        self,
        op: str,
        dtype: DType,
        lanes: int,
        args: Sequence[Vector] = (),
        attribute: Any = None,
        *indices: Index,
    ) -> Vector:
        """A pure instruction. It stays inside the loops whose variables `indices` name."""
        depth = max([arg.depth for arg in args], default=0)
        for name in (name for index in indices for name in ix.variables(index)):
            depth = max(depth, self._depths.get(name, 0))
        key = op, dtype, lanes, tuple(arg.name for arg in args), attribute
        known = self._known[depth].get(key)
        if known is None:
            known = self._known[depth][key] = Vector(self.name("v"), dtype, lanes, depth)
            self.scopes[depth].append(Let(known.name, *key))
        return known

    def emit_here(
        self, op: str, dtype: DType, lanes: int, args: Sequence[Vector], attribute: Any
    ) -> Vector:
        """An instruction that reads something which the loops change."""
        name = self.name("v")
        self.append(Let(name, op, dtype, lanes, tuple(arg.name for arg in args), attribute))
        return Vector(name, dtype, lanes, self.depth)

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Vector:
        return self.widen(self.emit("constant", dtype, 1, (), dtype.to_bits(number)), lanes)

    def index(self, index: Index) -> Vector:
        return self.emit("index", DType.I64, 1, (), index, index)

    def widen(self, value: Vector, lanes: int) -> Vector:
        return value if value.lanes == lanes else self.emit("splat", value.dtype, lanes, [value])

    def shuffle(self, sources: Sequence[Vector], picks: Sequence[int]) -> Vector:
        """The lanes with these numbers, counting through one or two sources."""
        return self.emit("shuffle", sources[0].dtype, len(picks), sources, tuple(picks))

    def apply(self, op: str, dtype: DType, args: Sequence[Vector], attribute: Any = None) -> Vector:
        lanes = max([arg.lanes for arg in args], default=1)
        return self.emit(op, dtype, lanes, [self.widen(arg, lanes) for arg in args], attribute)

    def run(self, body: Body, inputs: Sequence[Vector]) -> list[Vector]:
        """Emit a body of primitives that reads nothing but its inputs."""
        values: list[Vector] = []
        for each in body.instructions:
            values.append(inputs[each.attribute] if each.op == "input" else self.step(each, values))
        return [values[position] for position in body.yields]

    def step(self, instruction: Instruction, values: Sequence[Vector]) -> Vector:
        op, dtype, args, attribute = instruction
        return self.apply(op, dtype, [values[position] for position in args], attribute)
