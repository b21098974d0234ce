"""The loop level: buffers, loops and conditions, around ops on tiles or vector instructions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape, row_major
from fusetune.compiler.ir.dtypes import DType
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import Ranges, Span, is_nonnegative
from fusetune.compiler.ir.structured import Generic, flat_index, loop_name
from fusetune.compiler.schedule import Tail

BufferKind: TypeAlias = Literal[
    "argument", "result", "constant", "weight", "kept", "shared", "private"
]


class Buffer(NamedTuple):
    """Memory. Scratch is either `shared`, or `private` with one copy for each thread.

    What is `kept` is made from the weights once, and read by every call.
    """

    name: str
    dtype: DType
    size: Index  # in elements
    kind: BufferKind


class View(NamedTuple):
    """Where a tensor's elements lie in a buffer, which may hold just a tile of them."""

    buffer: Buffer
    offset: Index
    strides: Shape
    ring: tuple[int, int] | None = None  # an axis, and after how many rows its places are reused

    @staticmethod
    def dense(buffer: Buffer, shape: Shape) -> View:
        return View(buffer, 0, row_major(shape))

    def address(self, indices: Shape) -> Index:
        if self.ring:
            axis, rows = self.ring
            indices = (*indices[:axis], indices[axis] % rows, *indices[axis + 1 :])
        return self.offset + flat_index(indices, self.strides)

    def substitute(self, values: Mapping[str, Index]) -> View:
        return self._replace(offset=ix.substitute(self.offset, values))


class Upcoming(NamedTuple):
    """Memory that is soon to be used, from `start` on. It may reach past the buffer's end."""

    buffer: Buffer
    start: Index
    # For each loop of the op that fetches it, the elements for one index. None is one for a point.
    pace: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Nest:
    """How an op's loops run over one tile: a register tile of `rows` × `unroll` vectors."""

    order: tuple[int, ...]  # outermost first; reduction loops come last
    vector_loop: int | None
    lanes: int = 1
    unroll: int = 1
    row_loop: int | None = None
    rows: int = 1
    tail: Tail = "overlap"
    single_iter: bool = False

    def step(self, loop: int) -> int:
        if loop == self.vector_loop:
            return self.lanes * self.unroll
        return self.rows if loop == self.row_loop else 1


@dataclass(frozen=True)
class Compute:
    """A generic op, run over a box of its loops."""

    op: Generic
    box: tuple[Span, ...]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    nest: Nest | None = None  # None until one is chosen
    # Whether reductions go on from what the outputs hold, and where long sums keep their error.
    resumes: bool = False
    errors: tuple[View | None, ...] = ()
    overwrites: bool = False  # whether an output may be the very memory of an input
    streams: bool = False  # whether its stores go past the caches
    stage: int | None = None  # which of the kernel's ops this is; None for copies and the like
    ahead: tuple[Upcoming, ...] = ()  # prefetched as the op runs
    epilogue: Compute | None = None  # takes the result from the registers, in place of its buffer

    @property
    def spans(self) -> dict[str, Span]:
        return {loop_name(number): span for number, span in enumerate(self.box)}

    @property
    def accesses(self) -> list[tuple[View, Index]]:
        """Each input with a map and then each output: its view, and its address at a point."""
        maps = [each.map for each in self.op.inputs] + [each.map for each in self.op.outputs]
        pairs = zip(self.inputs + self.outputs, maps, strict=True)
        return [(view, view.address(indices)) for view, indices in pairs if indices is not None]

    def substitute(self, values: Mapping[str, Index]) -> Compute:
        return replace(
            self,
            box=tuple(span.substitute(values) for span in self.box),
            inputs=tuple(view.substitute(values) for view in self.inputs),
            outputs=tuple(view.substitute(values) for view in self.outputs),
            errors=tuple(view and view.substitute(values) for view in self.errors),
            ahead=tuple(s._replace(start=ix.substitute(s.start, values)) for s in self.ahead),
        )


@dataclass(frozen=True)
class Loop:
    """`for variable in range(start, stop, step)`. Parallel loops in a row share their threads."""

    variable: str
    start: Index
    stop: Index
    step: int
    body: Block
    parallel: bool = False
    size: str | None = None  # if named, the body sees min(step, stop - variable) under this name

    @property
    def ranges(self) -> dict[str, Span]:
        extent = self.stop - self.start
        if self.size is None:
            return {self.variable: Span(self.start, extent - self.step + 1)}
        left = ix.minimum(self.step, self.stop - ix.variable(self.variable))
        least = (extent - 1) % self.step + 1 if isinstance(extent, int) else 1
        return {
            self.variable: Span(self.start, extent - least + 1),
            self.size: Span.between(least, left),
        }


@dataclass(frozen=True)
class When:
    """Runs its body if every condition is at least 0, with `variable` set to `value`."""

    conditions: tuple[Index, ...]
    body: Block
    variable: str | None = None
    value: Index = 0

    @property
    def ranges(self) -> dict[str, Span]:
        return {self.variable: Span(self.value, 1)} if self.variable else {}


class Let(NamedTuple):
    """One instruction on scalars (one lane) or vectors: see `backend/{emit,instructions}.py`."""

    name: str
    op: str
    dtype: DType
    lanes: int
    args: tuple[str, ...] = ()
    attribute: Any = None


class Assign(NamedTuple):
    """Sets an accumulator, which the instruction `read` gives back."""

    variable: str
    value: str


class Write(NamedTuple):
    buffer: Buffer
    address: Index
    value: str
    mask: str | None = None
    streams: bool = False  # past the caches, if it starts a cache line


class Prefetch(NamedTuple):
    """A hint, which no address can make fail."""

    buffer: Buffer
    address: Index


class Fail(NamedTuple):
    """Makes the call raise, once it ends, if any lane of `condition` is true."""

    condition: str
    message: str


Statement: TypeAlias = Loop | When | Compute | Let | Assign | Write | Prefetch | Fail
Block: TypeAlias = tuple[Statement, ...]


def guarded(conditions: Sequence[Index], body: Block, ranges: Ranges) -> Block:
    """`body` under those conditions that are not known to hold."""
    open_ones = tuple(dict.fromkeys(c for c in conditions if not is_nonnegative(c, ranges)))
    if any(is_nonnegative(-condition - 1, ranges) for condition in open_ones):
        return ()
    return (When(open_ones, body),) if open_ones and body else body


def walk(block: Block) -> Iterator[Statement]:
    for statement in block:
        yield statement
        if isinstance(statement, Loop | When):
            yield from walk(statement.body)


def buffers(block: Block) -> list[Buffer]:
    """Each buffer that `block` reads or writes, in the order of first use."""
    found: list[Buffer] = []
    for each in walk(block):
        if isinstance(each, Compute):
            found += [view.buffer for view in each.inputs + each.outputs + each.errors if view]
        elif isinstance(each, Write):
            found.append(each.buffer)
        elif isinstance(each, Let) and each.op in ("load", "gather"):
            found.append(each.attribute[0] if each.op == "load" else each.attribute)
    return list(dict.fromkeys(found))


def map_computes(
    block: Block, change: Callable[[Compute, Ranges], Block], ranges: Ranges | None = None
) -> Block:
    """Replace each Compute. `change` is told the ranges of the loops around it."""
    changed: list[Statement] = []
    for statement in block:
        if isinstance(statement, Compute):
            changed += change(statement, ranges or {})
        elif isinstance(statement, Loop | When):
            body = map_computes(statement.body, change, {**(ranges or {}), **statement.ranges})
            changed += [replace(statement, body=body)] if body else []
        else:
            changed.append(statement)
    return tuple(changed)


def bind(block: Block, values: Mapping[str, Index]) -> Block:
    """Give values to variables of the tile loops around `block`."""
    return map_computes(block, lambda compute, _: (compute.substitute(values),))
