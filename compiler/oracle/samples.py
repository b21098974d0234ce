"""Realistic random arguments, for a program that came without any."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fusetune.compiler.errors import ArgumentError, CheckError
from fusetune.compiler.flow.rewriting import Rewriter, rewrite_loops
from fusetune.compiler.ir import index as ix
from fusetune.compiler.ir.borders import Argument, row_major
from fusetune.compiler.ir.dtypes import Array
from fusetune.compiler.ir.flow import Define, Repeat, Require
from fusetune.compiler.ir.program import Program
from fusetune.compiler.ir.structured import ANY_LENGTH, FOREVER, Node, all_nodes
from fusetune.compiler.oracle.interpreter import interpret
from fusetune.compiler.oracle.memory import interpreter_bytes, require_memory

ValueRanges = Sequence[tuple[float, float] | None]  # the least and the greatest value; None for any

_INTERPRETED_STEPS = 1000
_DRAWN_BYTES = 8  # of each random number, before it takes its argument's type
_FLOAT_RANGES = ((-1.5, 1.5), (0.5, 1.5), (0.05, 0.95), (0.001, 0.02), (1.5, 2.5))


def sample_arguments(
    program: Program,
    sizes: Mapping[str, int] | None = None,
    ranges: ValueRanges = (),
    run: Callable[[list[Array]], list[Array]] | None = None,
) -> list[Array]:
    """The first data that passes the program's checks and gives finite results.

    If no data gives only finite results, as with a mask of -inf, the one that gives the most.
    `ranges` has an entry for each array among the arguments, or one for them all.
    `run` gives the results in place of the interpreter, and must end on any data.
    """
    known = dict(program.typical_sizes)
    if unknown := (sizes or {}).keys() - known.keys():
        raise ArgumentError(f"{program.name} has no size called {min(unknown)}")
    known.update(sizes or {})
    largest = max((ix.evaluate(each.value.size, known) for each in program.arguments), default=0)
    needed = max(_DRAWN_BYTES * largest, 0 if run else interpreter_bytes(program, known))
    require_memory("trying random data", program, known, needed)
    given = _for_each_argument(ranges, program)
    run = run or partial(interpret, failing_after(program, _INTERPRETED_STEPS))
    best: tuple[int, list[Array]] | None = None
    failure = None
    for integers in _integer_ranges(program, known):
        for floats in _FLOAT_RANGES:
            rng = np.random.default_rng(0)
            arrays = [
                _sample(each, known, own or floats, _whole(own) if own else integers, rng)
                for each, own in zip(program.arguments, given, strict=True)
            ]
            try:
                flaws = sum(map(_not_finite, run(arrays)))
            except CheckError as error:
                failure = error
                continue
            if not flaws:
                return arrays
            if best is None or flaws < best[0]:
                best = flaws, arrays
    if best is None:
        raise ArgumentError(f"{program.name} needs example arrays: on random data, {failure}")
    return best[1]


def failing_after(program: Program, steps: int) -> Program:
    """The same, but a loop that only data ends fails once it has run this many steps."""

    def guarded(loop: Repeat, _: Rewriter) -> list[Node] | None:
        guard = Require(steps - 1 - ix.variable(loop.step), f"a loop takes over {steps:,} steps")
        body = replace(loop.body, nodes=(guard, *loop.body.nodes))
        return [replace(loop, body=body)] if loop.count == FOREVER else None

    return rewrite_loops(program, guarded) if program.has_flow else program


def _not_finite(array: Array) -> int:
    return array.size - int(np.count_nonzero(np.isfinite(array)))


def _for_each_argument(ranges: ValueRanges, program: Program) -> list[tuple[float, float] | None]:
    count = sum(bool(each.value.shape) for each in program.arguments)
    if len(ranges) not in (0, 1, count):
        raise ArgumentError(
            f"there are {len(ranges)} ranges for the {count} arrays of {program.name}"
        )
    remaining = itertools.cycle(ranges or [None])
    return [next(remaining) if each.value.shape else None for each in program.arguments]


def _whole(limits: tuple[float, float]) -> tuple[int, int]:
    return math.ceil(limits[0]), math.floor(limits[1]) + 1


def _integer_ranges(program: Program, sizes: Mapping[str, int]) -> list[tuple[int, int]]:
    """Half-open, and in the order in which to try them."""
    if not any(argument.value.dtype.is_integer for argument in program.arguments):
        return [(0, 1)]
    sizes = {**program.typical_values, **sizes}
    tables = (each.value for op in program.ops for each in op.inputs if each.map is None)
    lengths = {ix.evaluate(size, sizes) for table in tables for size in table.shape}
    symbols = (node for node in all_nodes(program.nodes) if isinstance(node, Define))
    lengths |= {n + 1 for each in symbols if (n := ix.evaluate(each.most, sizes)) < ANY_LENGTH // 2}
    indices = [(0, length) for length in sorted(lengths - {0}, reverse=True)]
    return [*(indices or [(-100, 100)]), (1, 10), (0, 2), (0, 1)]


def _sample(
    argument: Argument,
    sizes: Mapping[str, int],
    floats: tuple[float, float],
    integers: tuple[int, int],
    rng: np.random.Generator,
) -> Array:
    dtype = argument.value.dtype
    shape = [ix.evaluate(size, sizes) for size in argument.value.shape]
    if min(shape, default=0) < 0:
        raise ArgumentError(f"an argument cannot have the shape {tuple(shape)}")
    strides = [ix.evaluate(each, sizes) for each in argument.strides or row_major(tuple(shape))]
    reach = [stride * max(length - 1, 0) for stride, length in zip(strides, shape, strict=True)]
    count = sum(map(abs, reach)) + 1
    memory: Array
    if dtype.is_float:
        memory = rng.uniform(*floats, count)
    elif dtype.is_integer:
        info = np.iinfo(dtype.numpy)
        low, high = max(integers[0], info.min), min(integers[1], info.max + 1)
        if low >= high:
            raise ArgumentError(f"a range holds no value of the type {dtype}")
        memory = rng.integers(low, high, count, np.uint64 if high > 1 << 63 else np.int64)
    else:
        memory = rng.integers(0, 2, count)
    offset = -sum(each for each in reach if each < 0) * dtype.itemsize
    steps = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype.numpy, memory.astype(dtype.numpy), offset, steps)
