"""Runs one generic op: its body on whole arrays, a grid of loop points at a time."""

import itertools
import typing
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.scalar import MAY_CONTRACT, READS_LOOPS
from fusetune.compiler.ir.structured import (
    IN_ORDER,
    Generic,
    Output,
    loop,
    loop_name,
    neutral_element,
)
from fusetune.compiler.oracle.arithmetic import Arithmetic, T
from fusetune.compiler.oracle.grid import Grid

# The most elements of a temporary. Small ones stay in cache; BLAS and Python loops like them large.
_SMALL_GRID, _LARGE_GRID = 1 << 16, 1 << 22


class OpInterpreter(typing.Generic[T]):
    def __init__(self, op: Generic, inputs: Sequence[T], arithmetic: Arithmetic[T]) -> None:
        self.op, self.inputs, self.arithmetic = op, inputs, arithmetic
        instructions = op.body.instructions
        self.uses = Counter([*(arg for each in instructions for arg in each.args), *op.body.yields])
        self.loops_of = _loops_of_instructions(op)
        self.contracted = {
            position
            for output, position in zip(op.outputs, op.body.yields, strict=True)
            if output.combiner == "add" and not op.is_ordered and self._is_contraction(position)
        }
        self.is_stepped = any(output.combiner == IN_ORDER for output in op.outputs)

    def run(self, sizes: Mapping[str, int]) -> list[T]:
        grid = Grid(tuple(range(ix.evaluate(bound, sizes)) for bound in self.op.bounds), sizes)
        if 0 in grid.shape:
            return [self.arithmetic.lift(_untouched(output, sizes)) for output in self.op.outputs]
        return [
            self.arithmetic.move(partial(_store, grid, output), value)
            for output, value in zip(self.op.outputs, self._in_pieces(grid), strict=True)
        ]

    def _is_contraction(self, position: int) -> bool:
        """Whether this is a product that is only summed, and is larger than both its factors."""
        name, _, factors, _ = self.op.body.instructions[position]
        loops = self.loops_of[position]
        return (
            name == "multiply"
            and self.uses[position] == 1
            and not loops.isdisjoint(self.op.reductions)
            and all(self.loops_of[factor] < loops for factor in factors)
        )

    def _kept_loops(self, output: Output) -> list[int]:
        return [number for number in range(len(self.op.bounds)) if loop(number) in output.map]

    def _choose_cut(self, grid: Grid) -> tuple[int, int] | None:
        """A loop to cut, and the length of its pieces, if the grid needs too large an array."""
        op = self.op
        arrays: list[set[int]] = [set(range(len(op.bounds)))]
        if self.contracted.issuperset(op.body.yields):
            arrays = [
                {*loops, *op.reductions}
                for position, loops in enumerate(self.loops_of)
                if position not in self.contracted
            ]
        largest = max(arrays, key=grid.count)
        limit = _LARGE_GRID if self.contracted or self.is_stepped else _SMALL_GRID
        if grid.count(largest) <= limit:
            return None
        order = list(op.parallel_loops)
        if grid.count(op.reductions) > _LARGE_GRID and not op.is_ordered:
            order += op.reductions
        for number in order:
            if number in largest and grid.shape[number] > 1:
                length = grid.shape[number] * limit // grid.count(largest)
                if number in op.reductions:
                    length = grid.shape[number] * _LARGE_GRID // grid.count(op.reductions)
                return number, max(length, 1)
        return None

    def _in_pieces(self, grid: Grid) -> list[T]:
        """Each output over the grid, with size 1 along the loops that it does not keep."""
        if (cut := self._choose_cut(grid)) is None:
            return self._point_by_point(grid) if self.is_stepped else self._at_once(grid)
        number, length = cut
        whole = grid.loops[number]
        parts = (whole[start : start + length] for start in range(0, len(whole), length))
        pieces = zip(*(self._in_pieces(grid.narrowed(number, part)) for part in parts), strict=True)
        results = []
        for output, values in zip(self.op.outputs, pieces, strict=True):
            if output.combiner and loop(number) not in output.map:
                stacked = self.arithmetic.move(lambda *each: np.stack(each, -1), *values)
                results.append(self.arithmetic.fold(output.combiner, stacked))
            else:
                results.append(self.arithmetic.move(lambda *x: np.concatenate(x, number), *values))
        return results

    def _at_once(self, grid: Grid) -> list[T]:
        values = self._body(grid, {})
        return [
            self._contract(grid, position, values)
            if position in self.contracted
            else self._combine(grid, output, values[position])
            for output, position in zip(self.op.outputs, self.op.body.yields, strict=True)
        ]

    def _point_by_point(self, grid: Grid) -> list[T]:
        op, move = self.op, self.arithmetic.move
        carried = {
            number: self.arithmetic.lift(np.zeros((), output.value.dtype.numpy))
            for number, output in enumerate(op.outputs)
        }
        histories: list[list[T]] = [[] for _ in op.outputs]
        for point in itertools.product(*(grid.loops[number] for number in op.reductions)):
            step = grid
            for number, at in zip(op.reductions, point, strict=True):
                step = step.narrowed(number, range(at, at + 1))
            values = self._body(step, carried)
            for number, (output, history) in enumerate(zip(op.outputs, histories, strict=True)):
                carried[number] = values[op.body.yields[number]]
                if output.combiner == IN_ORDER and not self._is_running(output):
                    history.clear()
                history.append(carried[number])

        def join(*steps: Array) -> Array:
            rows = np.stack([grid.flatten([op.parallel_loops], each) for each in steps], -1)
            loops = [op.parallel_loops, op.reductions if len(steps) > 1 else ()]
            return grid.unflatten(loops, rows)

        return [
            self._combine(grid, output, move(join, *history))
            for output, history in zip(op.outputs, histories, strict=True)
        ]

    def _is_running(self, output: Output) -> bool:
        return any(loop(number) in output.map for number in self.op.reductions)

    def _body(self, grid: Grid, carried: Mapping[int, T]) -> dict[int, T]:
        """What the body yields, and the factors of its contractions, by position."""
        arithmetic = self.arithmetic
        values: dict[int, T] = {}
        uses_left = self.uses.copy()
        for position, (name, dtype, positions, attribute) in enumerate(self.op.body.instructions):
            if position in self.contracted:
                continue
            args = [values[each] for each in positions]
            match name:
                case "input":
                    read = partial(grid.read, self.op.inputs[attribute].map or ())
                    value = arithmetic.move(read, self.inputs[attribute])
                case "constant":
                    value = arithmetic.lift(np.asarray(dtype.from_bits(attribute)))
                case "index":
                    value = arithmetic.lift(grid.index(attribute))
                case "nonnegative":
                    value = arithmetic.lift(np.asarray(grid.index(attribute) >= 0))
                case "carried":
                    value = carried[attribute]
                case "gather":
                    value = arithmetic.gather(self.inputs[attribute], args)
                case "check":
                    arithmetic.check(args[0], attribute)
                    value = args[1]
                case "add" | "subtract" if attribute == MAY_CONTRACT:
                    value = arithmetic.apply(name, dtype, [*map(arithmetic.unrounded, args)])
                case _:
                    value = arithmetic.apply(name, dtype, args)
            values[position] = value
            for each in positions:
                uses_left[each] -= 1
                if not uses_left[each]:
                    del values[each]
        return values

    def _combine(self, grid: Grid, output: Output, terms: T) -> T:
        arithmetic, kept = self.arithmetic, self._kept_loops(output)
        if output.combiner is None or output.combiner == IN_ORDER:
            shape = [length if number in kept else 1 for number, length in enumerate(grid.shape)]
            return arithmetic.move(lambda array: np.broadcast_to(array, shape), terms)
        groups = [self.op.parallel_loops, self.op.reductions]
        rows = arithmetic.move(partial(grid.flatten, groups), terms)
        if not self.op.is_ordered:
            rows = arithmetic.fold(output.combiner, rows)
        else:
            rows = arithmetic.scan(output.combiner, rows)
            if self._is_running(output):
                return arithmetic.move(partial(grid.unflatten, groups), rows)
            rows = arithmetic.move(lambda array: array[:, -1], rows)
        return arithmetic.move(partial(grid.unflatten, groups[:1]), rows)

    def _contract(self, grid: Grid, position: int, values: Mapping[int, T]) -> T:
        """A sum of products as a stack of matrix products."""
        move, summed = self.arithmetic.move, self.op.reductions
        left, right = self.op.body.instructions[position].args
        in_left, in_right = (self.loops_of[each].difference(summed) for each in (left, right))
        stack, rows, columns = map(
            sorted, (in_left & in_right, in_left - in_right, in_right - in_left)
        )
        product = self.arithmetic.matmul(
            move(partial(grid.flatten, [stack, rows, summed]), values[left]),
            move(partial(grid.flatten, [stack, summed, columns]), values[right]),
        )
        shape = [1 if number in summed else length for number, length in enumerate(grid.shape)]
        groups = [stack, rows, columns]
        return move(lambda array: np.broadcast_to(grid.unflatten(groups, array), shape), product)


def _loops_of_instructions(op: Generic) -> list[frozenset[int]]:
    """For each instruction, the loops along which its value can vary."""
    numbers = {loop_name(number): number for number in range(len(op.bounds))}
    loops: list[frozenset[int]] = []
    for name, _, args, attribute in op.body.instructions:
        names: frozenset[str] = frozenset()
        if name == "input":
            names = op.inputs[attribute].variables
        elif name in READS_LOOPS:
            names = ix.variables(attribute)
        own = frozenset(numbers[each] for each in names if each in numbers)
        loops.append(own.union(*(loops[arg] for arg in args)))
    return loops


def _untouched(output: Output, sizes: Mapping[str, int]) -> Array:
    """The result of an op whose loops have no points."""
    value, _, combiner = output
    start = np.array(neutral_element(combiner or "add", value.dtype)).astype(value.dtype.numpy)
    return np.full([max(ix.evaluate(size, sizes), 0) for size in value.shape], start)


def _store(grid: Grid, output: Output, array: Array) -> Array:
    """From an axis for each loop to the axes of the result."""
    numbers = {loop(number): number for number in range(len(grid.loops))}
    return grid.flatten([() if isinstance(i, int) else (numbers[i],) for i in output.map], array)
