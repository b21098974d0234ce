"""Which earlier points of a `linalg.generic` wrote the element of a memref that a point reads.

The loops run in order, so where operands overlap, a read sees what those points wrote.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

from fusetune.compiler.frontends.mlir.memory import Memref
from fusetune.compiler.frontends.mlir.values import Values
from fusetune.compiler.ir.borders import Shape, row_major
from fusetune.compiler.ir.index import Index
from fusetune.compiler.ir.ranges import Span, simplify
from fusetune.compiler.ir.structured import flat_index, identity_map, loop_name


class MemrefAccess(NamedTuple):
    """The element of a memref that each point of the loops touches."""

    memory: Memref
    indices: Shape


class WritingPoint(NamedTuple):
    """A point that writes a given element through an output, if every margin is at least 0."""

    output: int
    point: Shape
    margins: tuple[Index, ...]


class Overlap:
    """For an op with these outputs. Use it in the scope of that op's loops."""

    def __init__(self, values: Values, bounds: Shape, outputs: dict[int, MemrefAccess]) -> None:
        self._values, self.bounds, self.outputs = values, bounds, outputs
        self.ranges = {loop_name(number): Span(0, bound) for number, bound in enumerate(bounds)}

    def last_writes(self, read: MemrefAccess) -> list[WritingPoint]:
        """For each output, the last of all the points that write the element."""
        found = (self._last_write(read, number) for number in self.outputs)
        return [write for write in found if write and self._is_possible(write.margins)]

    def earlier_writes(self, read: MemrefAccess) -> list[WritingPoint]:
        """The points that may be the last to write the element before this one reads it."""
        found = (each for last in self.last_writes(read) for each in self._before_now(last))
        return [write for write in found if self._is_possible(write.margins)]

    def lag(self, point: Shape, loops: Sequence[int]) -> Index:
        """How many steps of these loops ago that point was."""
        now = identity_map(len(self.bounds))
        strides = row_major(tuple(self.bounds[number] for number in loops))
        return flat_index(tuple(now[number] - point[number] for number in loops), strides)

    def _last_write(self, read: MemrefAccess, number: int) -> WritingPoint | None:
        memory, indices = self.outputs[number]
        if (found := memory.find(*read)) is None:
            return None
        element, margins = map(self._simplified, found)
        place = dict(zip(indices, element, strict=True))
        for index, at in zip(indices, element, strict=True):
            if isinstance(index, int):
                margins += (at - index, index - at)
        loops = zip(identity_map(len(self.bounds)), self.bounds, strict=True)
        return WritingPoint(
            number, tuple(place.get(each, bound - 1) for each, bound in loops), margins
        )

    def _before_now(self, last: WritingPoint) -> Iterator[WritingPoint]:
        """An earlier point agrees with this one up to some loop, and is behind it in that."""
        now, margins = identity_map(len(self.bounds)), last.margins
        for number, (index, at) in enumerate(zip(now, last.point, strict=True)):
            is_fixed = index in self.outputs[last.output].indices
            behind = at if is_fixed else index - 1
            point = (*now[:number], behind, *last.point[number + 1 :])
            yield WritingPoint(last.output, point, (*margins, behind, index - 1 - behind))
            if is_fixed:
                margins += (at - index, index - at)

    def _simplified(self, indices: Shape) -> Shape:
        values = self._values
        return tuple(simplify(index, values.ranges) for index in values.resolved(indices))

    def _is_possible(self, margins: Sequence[Index]) -> bool:
        pairs = combinations_with_replacement(dict.fromkeys([0, *margins]), 2)
        return not any(self._values.proves(-1 - one - other) for one, other in pairs)
