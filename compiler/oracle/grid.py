"""A grid of an op's loop points. Arrays over it have an axis for each loop: of size 1 if unused."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fusetune.compiler.errors import InvalidProgramError
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Shape
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.index import Call, Index
from fusetune.compiler.ir.structured import loop_name

_CALLS = {"//": np.floor_divide, "%": np.remainder, "min": np.minimum, "max": np.maximum}


@dataclass(frozen=True)
class Grid:
    loops: tuple[range, ...]
    sizes: Mapping[str, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.loops))

    def count(self, loops: Collection[int]) -> int:
        return math.prod(len(self.loops[number]) for number in loops)

    def narrowed(self, number: int, part: range) -> "Grid":
        return replace(self, loops=(*self.loops[:number], part, *self.loops[number + 1 :]))

    def index(self, index: Index) -> Array:
        """The value of an index expression at each point."""
        total = np.zeros((1,) * len(self.loops), np.int64)
        for monomial, factor in ix.terms(index):
            total = total + math.prod(map(self._atom, monomial), start=factor)
        return np.asarray(total)

    def read(self, indices: Shape, array: Array) -> Array:
        """The element that each point reads: a view, if the map is affine."""
        if not array.size:  # a piece that is empty in this call, and so is never chosen
            return np.zeros((1,) * len(self.loops), array.dtype)
        corner = [0] * len(indices)
        steps = [0] * len(self.loops)
        for axis, index in enumerate(indices):
            if (line := self._line(index)) is None:
                return np.asarray(array[self.positions(indices, array.shape)])
            corner[axis], slopes = line
            reach = [slope * (len(self.loops[number]) - 1) for number, slope in slopes.items()]
            least = corner[axis] + sum(each for each in reach if each < 0)
            _check_range(least, least + sum(map(abs, reach)), array.shape[axis])
            for number, slope in slopes.items():
                steps[number] += slope * array.strides[axis]
        shape = [length if step else 1 for length, step in zip(self.shape, steps, strict=True)]
        first = np.asarray(array[tuple(slice(start, None) for start in corner)])
        return as_strided(first, shape, steps, writeable=False)

    def positions(self, indices: Shape, shape: Sequence[int]) -> tuple[Array, ...]:
        """Along each axis of an array, where each point is."""
        positions = tuple(map(self.index, indices))
        for position, size in zip(positions, shape, strict=True):
            _check_range(position.min(), position.max(), size)
        return positions

    def flatten(self, groups: Sequence[Sequence[int]], array: Array) -> Array:
        """One full-length axis for each group of loops. `array` must not vary along the others."""
        order = [number for group in groups for number in group]
        shape = [length if number in order else 1 for number, length in enumerate(self.shape)]
        moved = np.moveaxis(np.broadcast_to(array, shape), order, range(len(order)))
        return moved.reshape([self.count(group) for group in groups])

    def unflatten(self, groups: Sequence[Sequence[int]], array: Array) -> Array:
        order = [number for group in groups for number in group]
        shape = [len(self.loops[number]) for number in order]
        spread = array.reshape(shape + [1] * (len(self.loops) - len(order)))
        return np.moveaxis(spread, range(len(order)), order)

    def _atom(self, atom: str) -> Array | int:
        if isinstance(atom, Call):
            return np.asarray(_CALLS[atom.function](self.index(atom.left), self.index(atom.right)))
        if atom in self.sizes:
            return self.sizes[atom]
        number = self._number(atom)
        points = np.arange(self.loops[number].start, self.loops[number].stop)
        return points.reshape([-1 if each == number else 1 for each in range(len(self.loops))])

    def _number(self, name: str) -> int:
        return next(number for number in range(len(self.loops)) if loop_name(number) == name)

    def _line(self, index: Index) -> tuple[int, dict[int, int]] | None:
        """An affine index's value at the first point, and its slope along each loop."""
        start, slopes = 0, {}
        for monomial, factor in ix.terms(ix.substitute(index, self.sizes)):
            if len(monomial) > 1 or any(isinstance(atom, Call) for atom in monomial):
                return None
            if monomial:
                number = self._number(monomial[0])
                slopes[number] = factor
                factor *= self.loops[number].start
            start += factor
        return start, slopes


def _check_range(least: int, greatest: int, size: int) -> None:
    if least < 0 or greatest >= size:
        raise InvalidProgramError(f"an op reads from {least} to {greatest} of {size} elements")
